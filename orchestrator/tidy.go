package orchestrator

import (
	"context"
	"errors"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/storage/checkpoint"
	"github.com/stint-run/stint/orchestrator/internal/lifecycle"
)

// tidy prunes checkpoints, and deletes the secrets of a task that has ended.
func (v *visit) tidy(ctx context.Context) lifecycle.Input {
	done := lifecycle.Tidied{Made: v.task.Chores.Garbage.Made}
	var err error
	if v.task.HasSecretsToDelete() {
		err = v.d.Secrets.Delete(ctx, v.task.Origin.Upload)
		done.SecretsDeleted = err == nil
	}
	if err == nil && v.task.Chores.Garbage.NeedsPruning() {
		err = v.prune(ctx)
	}
	v.logFailure("tidy", err)
	done.Failed = err != nil
	return done
}

// prune deletes the objects that no kept checkpoint names, and no future one can.
// It is safe however old the visit's state is: see lifecycle.Task.IsSettled.
func (v *visit) prune(ctx context.Context) error {
	needed := map[string]bool{}
	for _, kept := range v.task.Checkpoints.Kept {
		packs, err := v.packsOf(ctx, kept)
		if errors.Is(err, port.ErrNotFound) || errors.Is(err, checkpoint.ErrDamaged) {
			// What this checkpoint needs is unknown, so nothing is deleted until it is no longer kept.
			v.logFailure("read manifest", err)
			return nil
		} else if err != nil {
			return err
		}
		for _, key := range append(packs, kept.Key) {
			needed[key] = true
		}
	}
	var garbage []string
	for _, prefix := range v.task.OwnPrefixes() {
		keys, err := v.d.Bucket.List(ctx, prefix)
		if err != nil {
			return err
		}
		for _, key := range keys {
			if !needed[key] && v.task.IsSettled(key) {
				garbage = append(garbage, key)
			}
		}
	}
	return v.d.Bucket.Delete(ctx, garbage)
}

func (e *Engine) packsOf(ctx context.Context, c lifecycle.Checkpoint) ([]string, error) {
	manifest, err := e.d.Bucket.Open(ctx, c.Key)
	if err != nil {
		return nil, err
	}
	defer manifest.Close()
	return checkpoint.PackKeys(manifest, c.SHA256)
}

func (e *Engine) deletePrefix(ctx context.Context, prefix string) error {
	keys, err := e.d.Bucket.List(ctx, prefix)
	if err != nil {
		return err
	}
	return e.d.Bucket.Delete(ctx, keys)
}
