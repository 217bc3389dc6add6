package orchestrator

import (
	"context"
	"errors"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/orchestrator/internal/lifecycle"
)

// offer reads the pools that could serve the task, and their health.
func (v *visit) offer(ctx context.Context) (lifecycle.Input, error) {
	spec, err := v.spec(ctx)
	if err != nil {
		return nil, err
	}
	var offered lifecycle.Offered
	offered.Market.Pools, offered.Err = v.d.Compute.Pools(ctx, port.NeedsOf(spec))
	v.logFailure("pools", offered.Err)
	read := map[string]bool{}
	for _, pool := range offered.Market.Pools {
		if !read[pool.Region] {
			read[pool.Region] = true
			// Health only orders the pools, so a launch does not wait for it.
			health, _, err := get[storedHealth](ctx, v.d.Store, healthKey(pool))
			v.logFailure("read health", ignoreNotFound(err))
			offered.Market.Merge(health.Pools)
		}
	}
	return offered, nil
}

func healthKey(pool port.Pool) port.Key { return port.Key{Kind: kindHealth, ID: pool.Region} }

// reportTrouble tells other tasks of pools that refused or preempted. It is apart
// from the task's commit, or a lost zone would make all its tasks conflict.
func (v *visit) reportTrouble(ctx context.Context, pools []port.Pool) {
	for _, pool := range pools {
		err := port.ErrConflict
		for try := 0; try < 3 && errors.Is(err, port.ErrConflict); try++ {
			err = v.markTroubled(ctx, pool)
		}
		v.logFailure("write health", err)
	}
}

func (e *Engine) markTroubled(ctx context.Context, pool port.Pool) error {
	stored, record, err := get[storedHealth](ctx, e.d.Store, healthKey(pool))
	if ignoreNotFound(err) != nil {
		return err
	}
	health, news := stored.Pools.With(pool.Name(), e.now(), e.d.Timing.Retry)
	if !news {
		return nil
	}
	record.Key, record.Data = healthKey(pool), encode(storedHealth{current, health})
	return e.d.Store.Commit(ctx, port.Commit{Writes: []port.Write{{Record: record}}})
}
