package lifecycle

import (
	"cmp"
	"time"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/protocol/agentapi"
	"github.com/stint-run/stint/orchestrator/internal/placement"
	"github.com/stint-run/stint/shared/task"
)

// Measures are what the task has seen of itself.
type Measures struct {
	// Boot is the longest that a machine took to call.
	Boot time.Duration `json:"boot,omitempty"`
	// Setup is the longest from the lease to a first checkpoint, less the script's own time.
	Setup time.Duration `json:"setup,omitempty"`
	// Unsaved is the most work that had gone without a checkpoint when that forced a move.
	Unsaved time.Duration `json:"unsaved,omitempty"`
	// Uploaded sums the checkpoints but each attempt's first, and Over the work that they saved.
	Uploaded int64         `json:"uploaded,omitempty"`
	Over     time.Duration `json:"over,omitempty"`
}

// measure notes a checkpoint of m, and returns the work that it holds.
func (s *step) measure(m *Machine, saved agentapi.Saved) time.Duration {
	held := s.now.Sub(m.LeasedAt)
	worked := min(max(time.Duration(saved.Worked), m.Worked), max(held, 0))
	work := s.saved().Work + worked - m.Worked
	if m.Worked > 0 {
		s.Measures.Uploaded, s.Measures.Over = s.Measures.Uploaded+max(saved.Uploaded, 0), s.Measures.Over+worked-m.Worked
	} else if worked > 0 && m.LeaveBy.IsZero() {
		s.Measures.Setup = max(s.Measures.Setup, held-worked)
	}
	m.Worked, m.SavedAt = worked, s.now
	return work
}

// saved returns the newest checkpoint, or none.
func (t *Task) saved() Checkpoint {
	if len(t.Checkpoints) == 0 {
		return Checkpoint{}
	}
	return t.Checkpoints[0]
}

// unsaved is how long the holder has run since its work was last saved.
func (t *Task) unsaved(now time.Time) time.Duration {
	m := t.Holder()
	if m == nil || m.StartedAt.IsZero() {
		return 0
	}
	return max(now.Sub(latest(m.StartedAt, m.SavedAt)), 0)
}

// workLeft counts only checkpointed work as done.
func (t *Task) workLeft() time.Duration { return max(t.Rules.Estimate-t.saved().Work, 0) }

// overrun reports whether the task has an estimate or a deadline, and nothing says how much is left.
func (t *Task) overrun(now time.Time) bool {
	return (t.Rules.Estimate > 0 || t.Status.DeadlineAt != nil) && t.workLeft() <= t.unsaved(now)
}

// slowBoot is as long as a machine is trusted to take.
func (t *Task) slowBoot(timing port.Timing) time.Duration {
	limit := bootLimit(t.Rules.InCluster, timing)
	if t.Measures.Boot == 0 {
		return limit
	}
	return max(min(2*t.Measures.Boot, limit), t.Measures.Boot)
}

// UsualBoot is the time that is expected from a launch to the script running.
func (t *Task) UsualBoot(timing port.Timing) time.Duration {
	return cmp.Or(t.Measures.Boot, t.slowBoot(timing)/2) + t.Measures.Setup
}

// lead is the time from asking for a machine to the script running on it, with room for a late timer and some refusals.
func (t *Task) lead(timing port.Timing) time.Duration {
	return t.slowBoot(timing) + t.timeToLeave(timing) + timing.Handover/2 + t.Measures.Setup
}

// safeUntil is the last moment at which a new on-demand machine, going on from the last
// checkpoint, meets the deadline. It is zero for a task that this rule is not for.
func (t *Task) safeUntil(timing port.Timing) time.Time {
	if t.Status.DeadlineAt == nil || !t.Rules.Auto || t.workLeft() == 0 {
		return time.Time{}
	}
	return t.Status.DeadlineAt.Add(-t.workLeft() - t.lead(timing))
}

// secure reports whether an on-demand machine runs the script or is on its way.
func (t *Task) secure() bool {
	return t.find(func(m Machine) bool { return m.wanted() && m.Pool.Provisioning == task.OnDemand }) != nil
}

// slack is the time until safeUntil, less what a spot machine needs to get to its next checkpoints.
func (s *step) slack() time.Duration {
	return s.safeUntil(s.timing).Sub(s.now) - 2*max(s.Rules.CheckpointEvery, s.Measures.Unsaved)
}

// mustSecure is the safety rule. No price enters it, but the budget's.
func (s *step) mustSecure() bool {
	until := s.safeUntil(s.timing)
	if until.IsZero() || until.After(s.now) || s.overrun(s.now) {
		return false
	}
	// Once even a move is too late, it is made only if it loses little.
	return s.now.Sub(until) <= s.lead(s.timing) || s.unsaved(s.now) <= s.lead(s.timing)+s.Rules.CheckpointEvery
}

func (s *step) haste() placement.Haste {
	switch {
	case !s.Rules.Auto:
		return placement.AsAsked
	case s.mustSecure() && !s.secure():
		return placement.Urgent
	case s.Status.DeadlineAt == nil && s.now.Sub(s.Search.Since) < s.Rules.FallbackAfter:
		return placement.Patient
	case s.Status.DeadlineAt == nil || s.overrun(s.now):
		return placement.Impatient
	case s.Active() == nil && s.slack() < s.slowBoot(s.timing): // a spot machine would boot too late to be kept
		return placement.Urgent
	}
	return placement.Paced
}

// hopelessAt is when the deadline is out of reach even if the script starts at once, or
// goes on as it does. It is zero if there is nothing more to say of it.
func (t *Task) hopelessAt() time.Time {
	if t.Status.DeadlineAt == nil || t.Status.DeadlineUnreachable || t.Status.State.Final() {
		return time.Time{}
	}
	left := t.workLeft()
	if m := t.Holder(); m != nil && !m.StartedAt.IsZero() && !latest(m.StartedAt, m.SavedAt).Add(left).After(*t.Status.DeadlineAt) {
		left = 0
	}
	if t.Array != nil && t.Array.Made == t.Array.Size {
		left = 0 // each member tells of its own
	}
	return t.Status.DeadlineAt.Add(-left + time.Millisecond)
}

func (s *step) watchDeadline() {
	if at := s.hopelessAt(); at.IsZero() || at.After(s.now) {
		return
	}
	s.Status.DeadlineUnreachable = true
	e := s.emit(task.EventDeadlineUnreachable, nil, "the deadline has passed; the task goes on")
	if until := s.Status.DeadlineAt.Sub(s.now); until > 0 {
		e.Message = "the deadline can't be met: it is in " + about(until) + ", and " + about(s.workLeft()) + " of work is left; the task runs as fast as it can"
	}
	s.Status.Message = e.Message
}

// about rounds a duration for a sentence.
func about(d time.Duration) string {
	if d >= time.Hour {
		return describe(d.Round(time.Minute))
	}
	return describe(d.Round(time.Second))
}
