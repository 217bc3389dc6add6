package orchestrator

import (
	"context"
	"errors"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/orchestrator/internal/lifecycle"
)

// expiredTask deletes a task that is past its retention, unless another still needs its data.
func (s *sweep) expiredTask(ctx context.Context, v *visit) error {
	needed, err := v.needed(ctx)
	if err == nil && !needed && !s.dryRun && v.task.Array != nil {
		needed, err = s.expireMembers(ctx, v)
	}
	switch {
	case err != nil, !needed && s.outOfTime():
	case needed:
		s.do(new(0), func() error { return v.step(ctx, lifecycle.Keep{}) })
	default:
		s.do(&s.report.TasksDeleted, func() error { return v.expire(ctx) })
	}
	return err
}

// expireMembers stops at one that is needed, whose workdir is its parent's. It notes how far it has come, since it may take many sweeps.
func (s *sweep) expireMembers(ctx context.Context, v *visit) (needed bool, err error) {
	const notesEvery = 500
	index := v.task.Array.Deleted
	err = v.step(ctx, lifecycle.Deleted(index)) // so that nobody takes a part of the results for all
	for index < v.task.Array.Made && !needed && err == nil && !s.outOfTime() {
		var m *visit
		if m, err = v.member(ctx, index); err == nil {
			needed, err = m.needed(ctx)
		}
		if err == nil && !needed {
			s.report.TasksDeleted++
			err = m.expire(ctx)
		}
		if err == nil && !needed || absent(err) {
			if index, err = index+1, nil; index%notesEvery == 0 {
				err = v.step(ctx, lifecycle.Deleted(index))
			}
		}
	}
	return needed, errors.Join(err, v.step(ctx, lifecycle.Deleted(index)))
}

// needed reports whether a task was resumed from this one and is still there, or waited for it and has not ended.
func (v *visit) needed(ctx context.Context) (bool, error) {
	if !v.task.Done() {
		return true, nil
	}
	for _, link := range v.task.Borrowers {
		borrower, err := v.visit(ctx, link.ID)
		if ignoreNotFound(err) != nil || err == nil && borrower.task.UID == link.UID {
			return err == nil, err
		}
	}
	gate, _, err := get[storedGate](ctx, v.d.Store, gateKey(v.task.Status.ID))
	if err != nil {
		return false, ignoreNotFound(err)
	}
	return v.awaited(ctx, gate)
}

// expire deletes a task. Its record goes last, so that a later sweep finishes the job.
func (v *visit) expire(ctx context.Context) error {
	err := errors.Join(v.deletePrefix(ctx, v.task.Prefix()), v.d.Store.DeleteEvents(ctx, v.task.UID))
	if key := v.task.Origin.RejectedBody; key != "" {
		err = errors.Join(err, v.d.Bucket.Delete(ctx, []string{key}))
	}
	keys := []port.Key{{Kind: kindSpec, ID: v.task.UID}}
	if upload := v.task.Origin.Upload; upload != "" {
		stored, _, getErr := get[storedUpload](ctx, v.d.Store, uploadKey(upload))
		err = errors.Join(err, ignoreNotFound(getErr), v.deleteUploaded(ctx, upload, stored))
		keys = append(keys, uploadKey(upload))
	}
	writes := []port.Write{{Record: v.record, Delete: true}}
	if shared := v.task.Origin.SharedUpload; shared != "" {
		leave, leaveErr := v.leaveUpload(ctx, shared)
		if leaveErr == nil {
			writes = append(writes, leave)
		}
		err = errors.Join(err, ignoreNotFound(leaveErr))
	}
	for _, key := range keys {
		record, getErr := v.d.Store.Get(ctx, key)
		if getErr == nil {
			writes = append(writes, port.Write{Record: record, Delete: true})
		}
		err = errors.Join(err, ignoreNotFound(getErr))
	}
	if err != nil {
		return err
	}
	return v.d.Store.Commit(ctx, port.Commit{Writes: writes})
}
