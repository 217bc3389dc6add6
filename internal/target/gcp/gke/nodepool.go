package gke

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"google.golang.org/api/container/v1"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/target/gcp/gerr"
	"github.com/stint-run/stint/internal/target/kube"
	"github.com/stint-run/stint/internal/target/kube/flavor"
	"github.com/stint-run/stint/shared/task"
)

const defaultNodeCount = 100

func nodeCount(needs port.Needs) int {
	return cmp.Or(needs.Kubernetes.NodePool.NodeCount, defaultNodeCount)
}

// claim returns the name of the node pool that a launch is to run on, and keeps the sweep
// off it. The first launch of those with the same needs decides the pool's type and zones.
func (c *Compute) claim(ctx context.Context, n *kube.Namespace, key string, launch port.Launch) (string, error) {
	s, record, err := c.readShared(ctx, key)
	if err != nil {
		return "", err
	}
	wanted := livePool{
		"stint-" + digest([]string{c.Deployment, launch.Owner.Name()}), launch.Pool.Type, launch.Pool.Cluster.Zones,
	}
	if live := s.Live; live != nil && (live.Type != wanted.Type || live.Zones != wanted.Zones) {
		return "", fmt.Errorf("%w: tasks with these needs share the node pool %s, of %s",
			port.ErrNoCapacity, live.Name, live.Type)
	}
	if limit := nodeCount(launch.Needs); s.Replaced { // the new pool's own ceiling leaves out the old one's nodes
		if jobs, err := n.Jobs(ctx, needsLabel, key, limit); err != nil || len(jobs) >= limit {
			return "", cmp.Or(err,
				fmt.Errorf("%w: tasks with these needs have their node_count of %d", port.ErrNoCapacity, limit))
		}
	}
	if s.Live != nil && c.Now().Sub(s.UsedAt) < c.Timing.Boot/4 {
		return s.Live.Name, nil
	}
	s.Live, s.UsedAt = cmp.Or(s.Live, &wanted), c.Now()
	return s.Live.Name, write(ctx, c, record, s)
}

// retire lets no more tasks onto a pool. Those that run there go on.
func (c *Compute) retire(ctx context.Context, key, name string) error {
	s, record, err := c.readShared(ctx, key)
	if err != nil || !s.has(name) {
		return err
	}
	s.Live, s.Replaced = nil, true
	return write(ctx, c, record, s)
}

func (c *Compute) getPool(ctx context.Context, cluster port.Cluster, name string) (*container.NodePool, error) {
	pool, err := c.API.Projects.Locations.Clusters.NodePools.Get(c.path(cluster) + "/nodePools/" +
		name).Context(ctx).Do()
	return pool, typed(err)
}

// provide asks for the pool unless it is there, and returns the operation if it made one.
// The name is what makes that idempotent: the call has no request id.
func (c *Compute) provide(
	ctx context.Context, cluster port.Cluster, wanted *container.NodePool,
) (operation string, err error) {
	pool, err := c.getPool(ctx, cluster, wanted.Name)
	if err == nil {
		return "", failureOf(pool)
	} else if !errors.Is(err, port.ErrNotFound) {
		return "", err
	}
	begun, err := c.API.Projects.Locations.Clusters.NodePools.Create(c.path(cluster),
		&container.CreateNodePoolRequest{NodePool: wanted}).Context(ctx).Do()
	if err != nil {
		return "", typed(err) // if another launch was first, this one finds the pool at its next try
	}
	return begun.Name, nil
}

var effects = map[string]string{
	"NoSchedule": "NO_SCHEDULE", "PreferNoSchedule": "PREFER_NO_SCHEDULE", "NoExecute": "NO_EXECUTE",
}

// nodePool starts at no nodes and grows by its total, since GKE's plain counts are for each zone.
func (c *Compute) nodePool(name, key string, launch port.Launch, f flavor.Flavor, s shape) *container.NodePool {
	marks := map[string]string{
		deploymentLabel: c.Deployment, needsLabel: key, poolLabel: name, namespaceLabel: launch.Pool.Cluster.Namespace,
	}
	node := &container.NodeConfig{
		MachineType: s.node.MachineType, Spot: f.Bought() == task.Spot, DiskType: s.node.DiskType,
		DiskSizeGb:     bootDiskGiB(launch.Needs.Disk),
		ServiceAccount: c.NodeAccount, OauthScopes: []string{container.CloudPlatformScope},
		Labels: ownLabels(f, launch.Needs.Kubernetes), ResourceLabels: map[string]string{"stint-pool-of": c.Deployment},
	}
	maps.Copy(node.Labels, marks)
	for _, taint := range append(slices.Clone(f.Taints), poolTaint(name)) {
		if taint.Key != kube.GPU && taint.Key != archLabel { // GKE adds those by itself
			node.Taints = append(node.Taints, &container.NodeTaint{
				Key: taint.Key, Value: taint.Value, Effect: effects[taint.Effect],
			})
		}
	}
	if s.node.GPUs > 0 {
		node.Accelerators = []*container.AcceleratorConfig{{
			AcceleratorType: s.node.Card, AcceleratorCount: int64(s.node.GPUs),
			GpuDriverInstallationConfig: &container.GPUDriverInstallationConfig{GpuDriverVersion: "DEFAULT"},
		}}
	}
	return &container.NodePool{
		Name: name, Config: node, Locations: zonesOf(launch.Pool), ForceSendFields: []string{"InitialNodeCount"},
		Autoscaling: &container.NodePoolAutoscaling{
			Enabled: true, TotalMaxNodeCount: int64(nodeCount(launch.Needs)), LocationPolicy: "ANY",
		},
		// A cluster in a release channel takes no pool without these.
		Management: &container.NodeManagement{AutoRepair: true, AutoUpgrade: true},
	}
}

func poolTaint(name string) flavor.Taint {
	return flavor.Taint{Key: poolLabel, Value: name, Effect: "NoSchedule"}
}

// listPools returns those that this deployment made.
func (c *Compute) listPools(ctx context.Context, cluster port.Cluster) ([]*container.NodePool, error) {
	list, err := c.API.Projects.Locations.Clusters.NodePools.List(c.path(cluster)).Context(ctx).Do()
	if err != nil {
		return nil, typed(err)
	}
	return slices.DeleteFunc(list.NodePools, func(pool *container.NodePool) bool {
		// Someone's copy of a pool has its labels, but another name.
		return pool.Config == nil || pool.Config.Labels[deploymentLabel] != c.Deployment ||
			pool.Config.Labels[poolLabel] != pool.Name
	}), nil
}

// SweepNodePools deletes the pools that have been idle a while, and those that no record names.
// It lists first, and a pool is recorded before it is asked for.
func (c *Compute) SweepNodePools(ctx context.Context, dryRun bool) (deleted int, failures error) {
	for _, cluster := range c.Config.Clusters {
		target := site{Cluster: cluster}.target()
		pools, err := c.listPools(ctx, target)
		if !errors.Is(err, port.ErrNotFound) {
			failures = errors.Join(failures, err)
		}
		for _, pool := range slices.DeleteFunc(pools, func(pool *container.NodePool) bool {
			return pool.Status == "STOPPING"
		}) {
			target.Namespace = pool.Config.Labels[namespaceLabel]
			unwanted, err := c.sweepPool(ctx, target, pool.Config.Labels[needsLabel], pool.Name, dryRun)
			if unwanted && err == nil {
				deleted++
			} else if !errors.Is(err, port.ErrThrottled) && !errors.Is(err, port.ErrConflict) { // the next sweep comes soon
				failures = errors.Join(failures, err)
			}
		}
	}
	return deleted, failures
}

// sweepPool deletes one pool if no task wants it, and reports whether that is so.
func (c *Compute) sweepPool(ctx context.Context, target port.Cluster, key, name string, dryRun bool) (bool, error) {
	s, record, err := c.readShared(ctx, key)
	if err != nil {
		return false, err
	}
	n, err := c.connect(ctx, target)
	if err != nil {
		return false, err
	}
	jobs, err := n.Jobs(ctx, poolLabel, name, 1)
	used := len(jobs) > 0
	if err != nil || !used && s.has(name) && c.Now().Sub(s.UsedAt) < c.Timing.Boot {
		return false, err
	}
	if s.has(name) && !dryRun {
		// If a launch has claimed the pool since the read, this write fails.
		s.UsedAt = c.Now()
		if !used {
			s.Live = nil
		}
		err = write(ctx, c, record, s)
	}
	if err != nil || used || dryRun {
		return !used, err
	}
	_, err = c.API.Projects.Locations.Clusters.NodePools.Delete(c.path(target) + "/nodePools/" + name).Context(ctx).Do()
	if gerr.Status(err) == http.StatusNotFound {
		return false, nil
	}
	return true, typed(err)
}
