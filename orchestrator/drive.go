package orchestrator

import (
	"context"
	"errors"
	"time"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/protocol/agentapi"
	"github.com/stint-run/stint/orchestrator/internal/lifecycle"
)

// Signal handles a message of the signal queue. After an error it must be delivered again.
func (e *Engine) Signal(ctx context.Context, message port.Message) error {
	timer, err := decode[signal](message.Body)
	if timer.Format > current.Format {
		return err
	}
	if err == nil && timer.Quota != "" {
		return e.admitNext(ctx, timer.Quota)
	}
	if err != nil || timer.Task == "" {
		e.d.Log.Warn("dropping a signal that is no timer", "message", message.ID, "error", err)
		return nil
	}
	v, err := e.visit(ctx, timer.Task)
	if err != nil {
		return ignoreNotFound(err)
	}
	if timer.Member != nil && v.task.IsLive(*timer.Member) {
		tended, err := v.tend(ctx, *timer.Member)
		if err != nil {
			return err
		}
		return v.drive(ctx, tended, message.Redelivered)
	}
	// The task's own timer is sent on if it came early. A redelivery may stand for a
	// function that committed a timer and died before it sent it.
	early := timer.At.Equal(v.task.WakeAt) && timer.At.After(e.now())
	return ignoreNotFound(v.drive(ctx, lifecycle.Tick{}, early || message.Redelivered || timer.PutOff))
}

// Notice handles the cloud's news of a machine. After an error it should be
// delivered again; if it is not, the machine's silence tells the same later.
func (e *Engine) Notice(ctx context.Context, notice port.Notice) error {
	if owner := &notice.Machine.Owner; owner.Task == "" {
		stored, err := e.readSpec(ctx, owner.UID)
		if owner.Task = stored.Spec.ID; err != nil {
			return ignoreNotFound(err)
		}
	}
	v, err := e.visit(ctx, notice.Machine.Owner.Task)
	if err != nil || v.task.UID != notice.Machine.Owner.UID {
		return ignoreNotFound(err)
	}
	// This may be a redelivery too, so a live task's timer is sent once more.
	return ignoreNotFound(v.drive(ctx, lifecycle.Noticed(notice), true))
}

func ignoreNotFound(err error) error {
	if errors.Is(err, port.ErrNotFound) {
		return nil
	}
	return err
}

func (e *Engine) wake(ctx context.Context, id string, at time.Time) error {
	return e.d.Signals.Send(ctx, encode(signal{versioned: current, Task: id, At: at}), max(at.Sub(e.now()), 0))
}

// maxActions keeps one message within a function's time. The rest goes to the next.
const maxActions = 64

// drive applies an input, then does what is owed and feeds the answers back.
func (v *visit) drive(ctx context.Context, in lifecycle.Input, rearm bool) error {
	for done := 0; ; done++ {
		if err := v.step(ctx, in); done > 0 && errors.Is(err, port.ErrConflict) {
			// Many want one quota's ledger. The work is still owed, and a timer comes back sooner than a redelivery.
			v.hint(ctx)
			return v.d.Signals.Send(ctx, encode(signal{versioned: current, Task: v.task.Status.ID, PutOff: true}), v.task.Pause(0, v.d.Timing))
		} else if err != nil {
			return err
		}
		action, owed := v.task.Owed(v.now(), v.d.Timing)
		if !owed || done == maxActions {
			return v.leave(ctx, rearm)
		}
		var err error
		if in, err = v.perform(ctx, action); err != nil {
			return err
		}
	}
}

// perform carries out an action. The cloud's errors are answers; only the store's are errors.
func (v *visit) perform(ctx context.Context, action lifecycle.Action) (lifecycle.Input, error) {
	switch action.Kind {
	case lifecycle.Place:
		return v.offer(ctx)
	case lifecycle.Launch:
		return v.launch(ctx, action.Machine)
	case lifecycle.Release:
		v.logFailure("release", v.d.Compute.Release(ctx, v.task.Ref(action.Machine)))
		return v.inspect(ctx, action.Machine), nil
	case lifecycle.Inspect:
		return v.inspect(ctx, action.Machine), nil
	case lifecycle.Check:
		return v.check(ctx)
	case lifecycle.Tend:
		return v.tend(ctx)
	default:
		return v.chores(ctx)
	}
}

// chores passes on, announces and tidies, as far as each is due, since one commit then does for all.
func (v *visit) chores(ctx context.Context) (lifecycle.Input, error) {
	var done lifecycle.Together
	if v.task.Waiters.Owed {
		passed, err := v.pass(ctx)
		if err != nil {
			return nil, err
		}
		done = append(done, passed)
	}
	if v.task.News() != "" && !v.task.Told.NextAt.After(v.now()) {
		done = append(done, v.announce(ctx))
	}
	if v.task.TidyDue(v.now()) {
		done = append(done, v.tidy(ctx))
	}
	return done, nil
}

func (v *visit) announce(ctx context.Context) lifecycle.Input {
	err := v.d.Announcer.Announce(ctx, v.task.News(), v.task.Status)
	v.logFailure("announce", err)
	return lifecycle.Announced{News: v.task.News(), Told: v.task.Told, Failed: err != nil}
}

func (v *visit) logFailure(call string, err error) {
	if err != nil {
		v.d.Log.Warn("a call failed", "call", call, "task", v.task.Status.ID, "error", err)
	}
}

func (v *visit) launch(ctx context.Context, m *lifecycle.Machine) (lifecycle.Input, error) {
	if !m.Unsure && v.calls != m.Launch {
		return lifecycle.Calling{Launch: m.Launch}, nil
	}
	spec, err := v.spec(ctx)
	if err != nil {
		return nil, err
	}
	v.calls = 0
	ref := v.task.Ref(m)
	machine, err := v.d.Compute.Launch(ctx, port.Launch{
		Owner: ref.Owner,
		Pool:  m.Pool,
		Needs: port.NeedsOf(spec),
		Boot:  port.Boot{GatewayURL: v.d.GatewayURL, Token: agentapi.Token(v.d.Key, ref.Owner), StopAt: m.StopAt},

		AskedAt: m.AskedAt,
	})
	if !errors.Is(err, port.ErrNoCapacity) {
		v.logFailure("launch", err)
	}
	launched := lifecycle.Launched{Ref: ref, Machine: machine, Err: err}
	if errors.Is(err, port.ErrNoCapacity) && v.offered != nil {
		return lifecycle.Together{launched, *v.offered}, nil // one commit then also records the next pool's launch
	}
	return launched, nil
}

func (v *visit) inspect(ctx context.Context, m *lifecycle.Machine) lifecycle.Input {
	seen := lifecycle.Observed{Launch: m.Launch, AskedAt: v.now()}
	seen.Machine, seen.Err = v.d.Compute.Describe(ctx, v.task.Ref(m))
	v.logFailure("describe", ignoreNotFound(seen.Err))
	if seen.Machine.State != port.Ended && m.Silent(v.now(), v.d.Timing) {
		seen.GatewayWorks = v.d.ProbeGateway(ctx) == nil
	}
	return seen
}
