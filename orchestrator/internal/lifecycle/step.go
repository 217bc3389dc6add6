package lifecycle

import (
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"strings"
	"time"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/orchestrator/internal/placement"
	"github.com/stint-run/stint/shared/task"
)

// Input is something that happened. Any input may come again, late or out of order.
type Input interface {
	// apply returns an error if the input is refused, which the sender is told.
	apply(*step) error
}

// These are inputs only in the engine's hands.
var _ = []Input{Tended{}, Deleted(0), Checked{}, Keep{}}

// Why an input is refused.
var (
	ErrOver      = errors.New("this attempt is over")
	ErrOutOfTurn = errors.New("this does not follow the task's last checkpoint")
	ErrNoMachine = errors.New("it has no machine to take away")
)

// Outcome is the result of a Step.
type Outcome struct {
	Task Task
	// Events are committed together with Task.
	Events []task.Event
	// Members are those that an array has made. They are committed together with it too.
	Members []Outcome
	// Refusal is for the input's sender. Task is committed all the same.
	Refusal error

	// Reports are for other tasks, and Nudge holds machines with new orders. Both are
	// hints: losing them costs only time.
	Reports []placement.Report
	Nudge   []port.Ref
}

// Step returns the state after an input. It does not change t.
func Step(t Task, in Input, now time.Time, timing port.Timing) Outcome {
	t.Machines, t.Array = slices.Clone(t.Machines), t.Array.clone()
	s := &step{Task: t, now: now, timing: timing}
	s.out.Refusal = in.apply(s)
	s.passDeadlines()
	s.watchBudget()
	s.watchDeadline()
	s.watchMissing()
	s.resumeSearch()
	s.watchHolder()
	s.Status.LiveMachines = len(s.Machines)
	s.sumCosts()
	s.watchShares()
	s.countMembers()
	s.setTimer()
	s.out.Task = s.Task
	return s.out
}

// step is a Task while one input is applied. All that it points to, but Machines and Array, is
// shared with the caller, so it is replaced, never written to.
type step struct {
	Task
	now    time.Time
	timing port.Timing
	out    Outcome
}

// Tick is the passing of time.
type Tick struct{}

func (Tick) apply(*step) error { return nil }

// clip bounds text that came from outside.
func clip(text string) string { return clipTo(text, 2000) }

func clipTo(text string, maxBytes int) string {
	if len(text) > maxBytes {
		text = text[:maxBytes] + "…"
	}
	return strings.ToValidUTF8(text, "")
}

// emit adds an event, about a machine unless m is nil. The pointer is for adding
// details, and is good until the next emit.
func (s *step) emit(kind task.EventType, m *Machine, format string, args ...any) *task.Event {
	// Functions' clocks differ a little; a history should still read forwards.
	s.LastEventAt = latest(s.LastEventAt, s.now)
	s.Status.Seq++
	e := task.Event{Seq: s.Status.Seq, Time: s.LastEventAt, Type: kind, Message: clip(fmt.Sprintf(format, args...))}
	if m != nil {
		e.Attempt, e.MachineID = m.Attempt, m.ID
		e.Zone, e.Machine, e.Provisioning, e.Flavor = m.Pool.Zone, m.Pool.Type, m.Pool.Provisioning, m.Pool.Flavor
	}
	s.out.Events = append(s.out.Events, e)
	return &s.out.Events[len(s.out.Events)-1]
}

// enter is the only way to change the state, so an event explains every change.
func (s *step) enter(state task.State, reason task.Reason, e *task.Event) {
	e.Reason = reason
	if !s.Status.State.Final() {
		s.Status.State, s.Status.Reason, s.Status.Message = state, reason, e.Message
	}
}

func (s *step) nudge(m *Machine) { s.out.Nudge = append(s.out.Nudge, s.Ref(m)) }

// maxBackoff is in units of Timing.Retry.
const maxBackoff = 12

// backoff doubles with each try. Its jitter comes from the task's UID, and spreads
// the tasks of a lost zone over the time that the cloud's rate limit needs.
func (s *step) backoff(tries int) time.Time { return s.now.Add(s.Pause(tries, s.timing)) }

// Pause is the length of a backoff.
func (t *Task) Pause(tries int, timing port.Timing) time.Duration {
	pause := timing.Retry * time.Duration(min(1<<min(tries, 8), maxBackoff))
	hash := fnv.New32a()
	_, _ = fmt.Fprint(hash, tries, t.UID)
	return pause/2 + pause*time.Duration(hash.Sum32()%512)/1024
}

func (s *step) callLater(m *Machine) {
	m.CallAt = s.backoff(m.Tries)
	m.Tries++
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// earliest takes the zero time as never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func describe(d time.Duration) string { return task.Duration(d.Round(time.Millisecond)).String() }
