package gke

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/target/kube/flavor"
	"github.com/stint-run/stint/shared/task"
)

// The kinds of record, and their format.
const (
	kindShared = "node_pool" // by a needsKey
	kindJobEnd = "job_end"   // by the Job's name
	format     = 1
	// recordLife is how long a record is kept after its last write.
	// The sweep rewrites the record of a pool that is in use.
	recordLife = 30 * 24 * time.Hour
)

type stored[T any] struct {
	Format int `json:"format"`
	Value  T   `json:"value"`
}

// read returns the value in a record. If there is no such record, it returns the zero value and a record of version 0.
func read[T any](ctx context.Context, c *Compute, kind, id string) (T, port.Record, error) {
	var s stored[T]
	key := port.Key{Kind: kind, ID: id}
	record, err := c.Store.Get(ctx, key)
	if errors.Is(err, port.ErrNotFound) {
		return s.Value, port.Record{Key: key}, nil
	}
	if err == nil {
		err = json.Unmarshal(record.Data, &s)
	}
	if s.Format > format {
		err = fmt.Errorf("%s %s is stored in format %d by a newer version of Stint", kind, id, s.Format)
	}
	return s.Value, record, err
}

func write[T any](ctx context.Context, c *Compute, record port.Record, value T) (err error) {
	if record.Data, err = json.Marshal(stored[T]{format, value}); err != nil {
		return err
	}
	return c.Store.Commit(ctx, port.Commit{Writes: []port.Write{{Record: record, DropAfter: c.Now().Add(recordLife)}}})
}

// shared is the record of the node pool that tasks with the same needs share.
// A pool is recorded here before it is created, and a pool that is not Live takes no more tasks.
type shared struct {
	Live   *livePool `json:"live,omitempty"`
	UsedAt time.Time `json:"used_at"`
	// Replaced means that tasks may still run on an earlier pool.
	Replaced bool `json:"replaced,omitempty"`
}

type livePool struct {
	// Name is never used again.
	Name  string `json:"name"`
	Type  string `json:"type"`
	Zones string `json:"zones"`
}

func (s shared) has(name string) bool { return s.Live != nil && s.Live.Name == name }

func (c *Compute) readShared(ctx context.Context, key string) (shared, port.Record, error) {
	return read[shared](ctx, c, kindShared, key)
}

func digest[T any](value T) string {
	data, _ := json.Marshal(value) // it holds only numbers and text
	sum := sha256.Sum256(data)
	return fmt.Sprintf("%x", sum[:10])
}

// needsKey is the same for tasks that can share a node pool.
func (c *Compute) needsKey(pool port.Pool, f flavor.Flavor, needs port.Needs) string {
	s, _ := c.siteOf(needs) // every caller has already checked the site
	f.Price, pool.Cluster.Zones = nil, ""
	return digest(struct {
		Cluster   port.Cluster
		Flavor    flavor.Flavor
		Machine   task.Machine
		Disk      task.Size
		MaxPrice  *float64
		Zones     []string
		NodeCount int
		Selector  map[string]string
		Required  task.NodeSelector
	}{
		pool.Cluster, f, needs.Machine, needs.Disk, needs.Scheduling.MaxPrice, s.zones,
		nodeCount(needs), needs.Kubernetes.NodeSelector, needs.Kubernetes.Affinity.NodeAffinity.Required,
	})
}

// jobEnd is how a Job ended. It is written before the Job is deleted, so that a late
// launch does not make it again, and a repeated Describe says the same.
type jobEnd struct {
	Zone       string      `json:"zone,omitempty"`
	LaunchedAt time.Time   `json:"launched_at,omitzero"`
	EndedAt    time.Time   `json:"ended_at,omitzero"`
	Preempted  bool        `json:"preempted,omitempty"`
	Failure    task.Reason `json:"failure,omitempty"`
	Detail     string      `json:"detail,omitempty"`
	// Refused is the text of one of the errors in refusals. If it is set, Detail holds the rest of the error's message.
	Refused string `json:"refused,omitempty"`
}

var refusals = []error{port.ErrNoCapacity, port.ErrQuota, port.ErrDenied, port.ErrInvalid}
