package lifecycle

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/stint-run/stint/internal/protocol/agentapi"
	"github.com/stint-run/stint/shared/task"
)

const (
	// mostDropped is the most work that a rollback after a failure gives up. More is the user's to decide.
	mostDropped = 24 * time.Hour
	// mostDroppedUntried is the most that is given up without trying the newer checkpoint first.
	mostDroppedUntried = 15 * time.Minute
)

// Rollback is the failure that made a task go back to an earlier checkpoint.
type Rollback struct {
	Attempt int `json:"attempt"`
	Failure
}

// isWayBackFrom is never true of what the task began with: starting again would hide that all its work is lost.
func (c Checkpoint) isWayBackFrom(number int) bool {
	return c.Number > 0 && c.Number < number && c.isClean()
}

// wayBack returns the newest clean checkpoint before another, if going back to it drops at most so much work.
func (t *Task) wayBack(from Checkpoint, most time.Duration) (Checkpoint, bool) {
	i := slices.IndexFunc(t.Checkpoints, func(c Checkpoint) bool { return c.isWayBackFrom(from.Number) })
	if i < 0 || from.Work-t.Checkpoints[i].Work > most {
		return Checkpoint{}, false
	}
	return t.Checkpoints[i], true
}

// mayBlameCheckpoint reports whether the attempt failed in a way, and so soon, that what it restored may be the cause.
func (in Finish) mayBlameCheckpoint() bool {
	if in.Failure == task.ReasonStartupScript {
		return true
	}
	return in.Failure == "" && in.ExitCode != nil && time.Duration(cmp.Or(in.Worked, in.Ran)) < agentapi.Probation
}

// mayRollBack holds once for a checkpoint, since the next attempt restores a clean one.
func (s *step) mayRollBack(m *Machine) bool {
	restored, kept := s.Checkpoint(m.Restored)
	_, found := s.wayBack(restored, mostDropped)
	return m.RestoredCaught && kept && found && s.Ending == ""
}

func (s *step) rollBackAfterFailure(m *Machine, in Finish) {
	s.Rollback = &Rollback{m.Attempt, Failure{task.ReasonExitCode, in.ExitCode, clip("the script " + in.account())}}
	if in.Failure != "" {
		s.Rollback.Reason, s.Rollback.Message = in.Failure, clip(in.Message)
	}
	from, _ := s.Checkpoint(m.Restored)
	to, _ := s.wayBack(from, mostDropped)
	e := s.rollBack(m, from, to, fmt.Sprintf("attempt %d failed soon after it had restored checkpoint %d, in which %s", m.Attempt, from.Number, from.whyUnclean()))
	s.enter(task.StateProvisioning, task.ReasonRolledBack, e)
}

// rollBackAfterCut passes over a last checkpoint that Stint itself has spoiled. A script may well
// read half a file without failing. But one that is always writing some file would never get on, so it does not go back to the same place twice.
func (s *step) rollBackAfterCut(m *Machine) {
	from := s.saved()
	to, found := s.wayBack(from, mostDroppedUntried)
	switch {
	case from.isClean():
	case found && to.Kind != task.CheckpointRollback:
		s.rollBack(m, from, to, fmt.Sprintf("attempt %d was stopped in the middle of a write, so in checkpoint %d %s", m.Attempt, from.Number, from.whyUnclean()))
	default:
		s.warn(m, fmt.Sprintf("attempt %d was stopped in the middle of a write, with no recent clean checkpoint to go back to, so in checkpoint %d %s",
			m.Attempt, from.Number, from.whyUnclean()))
	}
}

// rollBack makes the earlier checkpoint's content the newest, under a new number. Pruning
// from a stale view stays safe, since that content has been kept without a break.
func (s *step) rollBack(m *Machine, from, to Checkpoint, why string) *task.Event {
	again := to
	again.Kind = task.CheckpointRollback
	s.Dropped = from.Number
	s.addCheckpoint(again, false)
	e := s.emit(task.EventRolledBack, m, "%s; going back to checkpoint %d, now also %d, which drops %s of work; checkpoint %d is kept",
		why, to.Number, s.saved().Number, about(max(from.Work-to.Work, 0)), from.Number)
	e.Checkpoint = new(to.Number)
	return e
}

// reportFirstFailure ends a task that a rollback did not help. The checkpoint was then not the cause, and the first failure is the real one.
func (s *step) reportFirstFailure(in Finish) {
	first := s.Rollback
	s.Status.ExitCode = first.ExitCode
	s.end(task.StateFailed, first.Reason, "%s (attempt %d); after a rollback to a clean checkpoint, it %s", first.Message, first.Attempt, in.account())
}
