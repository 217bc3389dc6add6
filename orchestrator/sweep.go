package orchestrator

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/protocol/userapi"
	"github.com/stint-run/stint/orchestrator/internal/record"
)

// Sweep finishes what lost messages and dead functions left. A target runs it
// every five minutes. Its work grows with what is live or due, not with what is stored.
func (e *Engine) Sweep(ctx context.Context) error {
	_, err := users{e}.Sweep(ctx, false)
	return err
}

func (u users) Sweep(ctx context.Context, dryRun bool) (userapi.SweepReport, error) {
	s := &sweep{Engine: u.Engine, dryRun: dryRun}
	if deadline, ok := ctx.Deadline(); ok {
		s.deleteBy = s.now().Add(time.Until(deadline) / 2)
	}
	if err := s.due(ctx); err != nil {
		return s.report, fmt.Errorf("the store can't be read, so the sweep stops: %w", err)
	}
	s.orphans(ctx)
	s.nodePools(ctx)
	s.deadLetters(ctx, u.d.Intake, u.Intake)
	s.deadLetters(ctx, u.d.Signals, u.Signal)
	if s.failures > 0 {
		return s.report, fmt.Errorf("%d of the sweep's steps failed; the first: %w", s.failures, s.firstFailure)
	}
	return s.report, nil
}

type sweep struct {
	*Engine
	dryRun bool
	// deleteBy, unless zero, keeps many expired tasks from taking the time of live ones.
	deleteBy     time.Time
	report       userapi.SweepReport
	failures     int
	firstFailure error
}

// note lets the sweep go on past one item's failure.
func (s *sweep) note(err error) {
	if err != nil {
		if s.failures++; s.failures == 1 {
			s.firstFailure = err
		}
	}
}

// do counts a deed, and does it unless this is a dry run.
func (s *sweep) do(counter *int, deed func() error) {
	*counter++
	if !s.dryRun {
		s.note(deed())
	}
}

func (s *sweep) due(ctx context.Context) error {
	for key, err := range s.dueKeys(ctx, s.now()) {
		switch {
		case err != nil:
			return err
		case key.Kind == record.Tasks.Name:
			s.dueTask(ctx, key.ID)
		case key.Kind == record.Ledgers.Name:
			s.do(new(0), func() error { return s.triggerAdmission(ctx, key.ID, 0) })
		case key.Kind == record.Gates.Name && !s.outOfTime():
			s.do(new(0), func() error { return s.dropGate(ctx, key.ID) })
		case key.Kind == record.Uploads.Name:
			s.do(&s.report.UploadsDeleted, func() error { return s.dropUpload(ctx, key.ID) })
		}
	}
	return nil
}

// dueKeys pages through the due index. An error is its last item.
func (e *Engine) dueKeys(ctx context.Context, until time.Time) iter.Seq2[port.Key, error] {
	const pageSize = 256
	return func(yield func(port.Key, error) bool) {
		for after := (port.DueKey{}); ; {
			page, err := e.d.Store.Due(ctx, until, after, pageSize)
			if err != nil {
				yield(port.Key{}, err)
				return
			}
			for _, after = range page {
				if !yield(after.Key, nil) {
					return
				}
			}
			if len(page) < pageSize {
				return
			}
		}
	}
}

// Busy reports whether any task is live, or has a machine or tidying left.
func (e *Engine) Busy(ctx context.Context) (bool, error) {
	// No live task's timer is further off than this.
	for key, err := range e.dueKeys(ctx, e.now().Add(e.d.Timing.Boot+e.d.Timing.Prune+e.d.Timing.Missing)) {
		if err != nil {
			return false, err
		}
		if key.Kind == record.Ledgers.Name { // tasks in its queue have no timers
			return true, nil
		} else if key.Kind != record.Tasks.Name {
			continue
		}
		v, err := e.visit(ctx, key.ID)
		if ignoreNotFound(err) != nil || err == nil && !v.task.IsDone() {
			return err == nil, err
		}
	}
	return false, nil
}

func (s *sweep) outOfTime() bool { return !s.deleteBy.IsZero() && s.now().After(s.deleteBy) }

func (s *sweep) dueTask(ctx context.Context, id string) {
	v, err := s.visit(ctx, id)
	switch {
	case err != nil:
		s.note(ignoreNotFound(err))
	case v.task.WakeAt.After(s.now()), v.task.WakeAt.IsZero(): // the index was stale
	case v.task.IsDone() && s.outOfTime(): // it is left to the next sweep
	case v.task.IsDone():
		s.note(s.expireTask(ctx, v))
	default:
		s.do(&s.report.TasksWoken, func() error { return s.sendTimer(ctx, id, v.task.WakeAt) })
	}
}

// orphans lists first and reads each owner afterwards. A machine is recorded before
// it is asked for, so one that its owner does not know by then is not wanted.
func (s *sweep) orphans(ctx context.Context) {
	machines, err := s.d.Compute.List(ctx)
	s.note(err)
	var unwanted []port.Ref
	for _, machine := range machines {
		v, err := s.visit(ctx, machine.Owner.Task)
		if ignoreNotFound(err) != nil {
			s.note(err)
		} else if err != nil || v.task.UID != machine.Owner.UID || v.task.Machine(machine.Owner.Launch) == nil {
			unwanted = append(unwanted, machine.Ref)
		}
	}
	if s.report.MachinesReleased = len(unwanted); len(unwanted) > 0 && !s.dryRun {
		s.note(s.d.Compute.Release(ctx, unwanted...))
	}
}

func (s *sweep) nodePools(ctx context.Context) {
	if s.d.SweepNodePools != nil {
		var err error
		s.report.NodePoolsDeleted, err = s.d.SweepNodePools(ctx, s.dryRun)
		s.note(err)
	}
}

var errDryRun = errors.New("dry run")

func (s *sweep) deadLetters(ctx context.Context, queue port.Queue, handle port.Handler) {
	s.note(queue.Redrive(ctx, func(ctx context.Context, message port.Message) error {
		err := errDryRun
		message.Redelivered = true
		s.do(&s.report.DeadLetters, func() error {
			err = handle(ctx, message)
			return err
		})
		return err
	}))
}
