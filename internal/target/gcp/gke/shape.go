package gke

import (
	"cmp"
	"context"
	"fmt"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/target/catalog"
	"github.com/stint-run/stint/internal/target/gcp/gce"
	"github.com/stint-run/stint/internal/target/kube"
	"github.com/stint-run/stint/internal/target/kube/flavor"
	"github.com/stint-run/stint/shared/task"
)

// anyNode is the machine type of a pod that states only minimum needs, and runs on existing nodes.
const anyNode = "pod"

const mib, gib = 1 << 20, 1 << 30

// shape is what a pod asks of its node.
type shape struct {
	kube.Resources
	required []task.Requirement
	arch     string
	// node is zero unless the pod takes a whole node of one type.
	node gce.NodeType
}

func (c *Compute) shapeOf(ctx context.Context, pool port.Pool, needs port.Needs) (shape, error) {
	least, isSize := catalog.Size(pool.Type)
	if pool.Type == anyNode {
		least = needs.Machine
	} else if !isSize {
		types, err := c.VMs.NodeTypes(ctx, pool.Region)
		if err == nil && types[pool.Type].Name == "" {
			err = fmt.Errorf("%w: machine: %s is no type in %s; the sizes are s, m, l and xl",
				port.ErrInvalid, pool.Type, pool.Region)
		}
		if err == nil && tooSmall(types[pool.Type]) {
			err = errTooSmall(pool.Type)
		}
		return wholeNode(types[pool.Type]), err
	}
	// With no needs stated, it fits on the smallest nodes that GKE makes by default.
	s := shape{arch: catalog.Arch(least), Resources: kube.Resources{
		MilliCPUs: cmp.Or(int64(least.CPUs)*1000, 500), Memory: cmp.Or(int64(least.Memory), gib),
		MemoryLimit: int64(least.Memory), GPUs: int64(least.GPUs),
	}}
	if s.arch != "" {
		s.required = append(s.required, flavor.In(archLabel, s.arch))
	}
	if least.GPU == "" && least.GPUMemory == 0 {
		return s, nil
	}
	cards, err := gce.Cards(least)
	s.GPUs = max(s.GPUs, 1)
	s.required = append(s.required, flavor.In(cardLabel, cards...))
	return s, err
}

// wholeNode asks for more than half of a node's CPUs, so that no other task shares it,
// and leaves room for the cluster's own pods.
func wholeNode(t gce.NodeType) shape {
	memory := usableMemory(t.Memory)
	s := shape{
		Resources: kube.Resources{
			MilliCPUs: int64(t.CPUs) * 550, Memory: memory, MemoryLimit: memory, GPUs: int64(t.GPUs),
		},
		required: []task.Requirement{flavor.In(typeLabel, t.MachineType)}, arch: t.Arch, node: t,
	}
	if t.Card != "" {
		s.required = append(s.required, flavor.In(cardLabel, t.Card))
	}
	return s
}

// tooSmall reports whether a node has no room for a task.
// That includes e2-medium, since GKE reserves over half of its shared cores.
func tooSmall(t gce.NodeType) bool {
	return t.CPUs < 2 || usableMemory(t.Memory) < gib || t.MachineType == "e2-medium"
}

func errTooSmall(name string) error {
	return fmt.Errorf("%w: machine: a node of %s has no room for a task beside GKE's own pods", port.ErrInvalid, name)
}

// bootDiskGiB returns a boot disk size that leaves a task the space it asked for, after GKE's reservation and the
// eviction threshold.
func bootDiskGiB(disk task.Size) int64 {
	const usual, mostReserved = 100, 100
	asked := (int64(disk) + gib - 1) / gib
	return max(min(asked*5/2, (asked+mostReserved)*10/9+1), usual)
}

// usableMemory returns a machine's memory, less what the kernel keeps, what GKE reserves, the eviction threshold and
// room for the cluster's own pods.
func usableMemory(memory int64) int64 {
	usable, left := memory*97/100-100*mib-gib, memory
	for _, tier := range []struct{ size, percent int64 }{
		{4 * gib, 25}, {4 * gib, 20}, {8 * gib, 10}, {112 * gib, 6}, {memory, 2},
	} {
		part := min(left, tier.size)
		usable, left = usable-part*tier.percent/100, left-part
	}
	return usable / mib * mib
}

// tolerated returns the taints that GKE may put on such nodes, and the flavor's.
func (s shape) tolerated(f flavor.Flavor) (taints []flavor.Taint) {
	if f.Bought() == task.Spot {
		taints = append(taints, flavor.Taint{Key: flavor.SpotLabel, Value: "true", Effect: "NoSchedule"})
	}
	if s.arch == catalog.ARM64 {
		taints = append(taints, flavor.Taint{Key: archLabel, Value: catalog.ARM64, Effect: "NoSchedule"})
	}
	return append(taints, f.Taints...)
}
