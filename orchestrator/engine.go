// Package orchestrator is Stint's engine: it loads a task, steps its state
// machine, commits, and does what is then owed. It keeps nothing in memory, so any
// number of engines may run at once and any may die at any point.
//
// It is wired up by Stint's own functions and worker. Programs use shared/client.
package orchestrator

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/protocol/agentapi"
	"github.com/stint-run/stint/internal/protocol/userapi"
	"github.com/stint-run/stint/orchestrator/internal/lifecycle"
	"github.com/stint-run/stint/orchestrator/internal/placement"
)

// Engine runs the tasks of one deployment.
type Engine struct {
	d port.Deployment
}

// New returns an engine over a deployment's ports.
func New(deployment port.Deployment) *Engine { return &Engine{deployment} }

// Users returns the service behind the API.
func (e *Engine) Users() userapi.Users { return users{e} }

// Agents returns the service behind the gateway.
func (e *Engine) Agents() agentapi.Agents { return agents{e} }

// now is as precise as the least precise store.
func (e *Engine) now() time.Time { return e.d.Now().UTC().Truncate(time.Millisecond) }

// visit is one call's work on one task.
type visit struct {
	*Engine
	task   lifecycle.Task
	record port.Record
	// movedTimer is true if a commit of this visit did. Only that visit sends the new
	// timer: if all who saw it did, copies of a timer would multiply.
	movedTimer bool
	reports    []placement.Report
	cachedSpec *storedSpec
	// offered serves a round of refusals, in which the market is as good as unchanged.
	offered *lifecycle.Offered
	// calls is the launch whose call this visit has taken on, or 0.
	calls int
	// parent is nil but for a member that is not made.
	parent *lifecycle.Task

	book *book
	// queueMayMove and pokes are the hints that commits of this visit have called for.
	queueMayMove, pokes bool
}

func (e *Engine) visit(ctx context.Context, id string) (*visit, error) {
	v := &visit{Engine: e}
	if err := v.load(ctx, id); err != nil {
		return nil, err
	}
	return v, nil
}

func (v *visit) load(ctx context.Context, id string) error {
	stored, record, err := get[storedTask](ctx, v.d.Store, port.Key{Kind: kindTask, ID: id})
	if err != nil {
		return err
	}
	if v.task.UID != "" && v.task.UID != stored.UID {
		return port.ErrNotFound // it expired, and its id was used again
	}
	v.task, v.record = stored.Task, record
	return nil
}

// maxConflicts bounds how often one input is tried against other writers.
const maxConflicts = 16

// step applies an input and commits the result. It returns the input's refusal, if any.
func (v *visit) step(ctx context.Context, in lifecycle.Input) error {
	turn := v.d.Ledgers
	for range maxConflicts {
		out := lifecycle.Step(v.task, in, v.now(), v.d.Timing)
		if turn != nil && v.changesLedger(&out.Task) {
			turn.Lock()
			defer turn.Unlock()
			if err := v.rereadBook(ctx); err != nil {
				return err
			}
			turn, out = nil, lifecycle.Step(v.task, in, v.now(), v.d.Timing)
		}
		err := v.commit(ctx, out)
		if err == nil {
			return out.Refusal
		}
		if !errors.Is(err, port.ErrConflict) {
			return err
		}
		if err := cmp.Or(v.load(ctx, v.task.Status.ID), v.rereadBook(ctx)); err != nil {
			return err
		}
	}
	return fmt.Errorf("task %s is busy: %w", v.task.Status.ID, port.ErrConflict)
}

// commit stores an outcome, if it changed anything, together with other writes.
func (v *visit) commit(ctx context.Context, out lifecycle.Outcome, with ...port.Write) error {
	record := taskRecord(out.Task, v.record.Version)
	if bytes.Equal(record.Data, v.record.Data) {
		return nil
	}
	accounts, accounted, err := v.account(ctx, &out.Task)
	if err != nil {
		return err
	}
	commit := port.Commit{Writes: slices.Concat([]port.Write{{Record: record}}, with, accounts), Events: eventsOf(out)}
	for _, member := range out.Members {
		commit.Writes = append(commit.Writes, port.Write{Record: taskRecord(member.Task, 0)})
		commit.Events = append(commit.Events, eventsOf(member)...)
	}
	if err := v.d.Store.Commit(ctx, commit); err != nil {
		return err
	}
	accounted()
	v.noteChanges(&out.Task)
	record.Version++
	v.task, v.record = out.Task, record
	v.reports = append(v.reports, out.Reports...)
	for _, ref := range out.Nudge {
		v.d.Compute.Nudge(ctx, ref)
	}
	for _, member := range out.Members {
		v.logFailure("wake", (&visit{Engine: v.Engine, task: member.Task}).leave(ctx, true))
	}
	return nil
}

func eventsOf(out lifecycle.Outcome) (events []port.Event) {
	for _, event := range out.Events {
		events = append(events, port.Event{Stream: out.Task.UID, Seq: event.Seq, Data: encode(storedEvent{current, event})})
	}
	return events
}

// noteChanges finds what falls to this visit, since its commit was the one that made a change.
func (v *visit) noteChanges(after *lifecycle.Task) {
	v.movedTimer = v.movedTimer || !after.WakeAt.Equal(v.task.WakeAt)
	v.pokes = v.pokes || after.Member != nil && (after.Over() && !v.task.Over() || after.Hungry() && !v.task.Hungry())
	for _, m := range after.Machines {
		if before := v.task.Machine(m.Launch); !m.CalledAt.IsZero() && (before == nil || before.CalledAt.IsZero()) {
			v.calls = m.Launch
		}
	}
}

// leave ends a visit: it sends the task's timer if that is new or due, or if asked
// to, and then its hints.
func (v *visit) leave(ctx context.Context, rearm bool) error {
	var err error
	if !v.task.Done() && !v.task.WakeAt.IsZero() && (rearm || v.movedTimer || !v.task.WakeAt.After(v.now())) {
		// A second try is cheap, beside waiting for the sweep.
		if v.wake(ctx, v.task.Status.ID, v.task.WakeAt) != nil {
			err = v.wake(ctx, v.task.Status.ID, v.task.WakeAt)
		}
	}
	v.hint(ctx)
	return err
}

// hint sends what timers and the sweep would make up for.
func (v *visit) hint(ctx context.Context) {
	if v.queueMayMove {
		v.logFailure("stir the queue", v.stirQueue(ctx, v.task.Status.Quota, 0))
	}
	if v.pokes {
		v.logFailure("poke", v.poke(ctx))
	}
	v.report(ctx)
}

// answer is a whole visit for a caller who waits: it commits, and leaves slow work to the queue.
func (v *visit) answer(ctx context.Context, in lifecycle.Input) error {
	refusal := v.step(ctx, in)
	if err := v.leave(ctx, false); err != nil {
		return err // the caller's retry sends a timer that is due, and the sweep any other
	}
	return refusal
}
