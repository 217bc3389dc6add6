package lifecycle

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/protocol/agentapi"
	"github.com/stint-run/stint/shared/task"
)

// hear notes a call from the agent of a launch, and returns its machine if it is wanted.
func (s *step) hear(launch int) (*Machine, error) {
	m := s.Machine(launch)
	if m == nil {
		return nil, ErrOver
	}
	s.exists(m, port.Machine{})
	if m.Phase == Releasing {
		return nil, ErrOver
	}
	if m.Phase == Booting {
		m.Phase, s.BootFailures = Ready, 0
		// One that took longer than the limit was held up by Stint.
		s.Measures.Boot = max(s.Measures.Boot, min(s.now.Sub(m.AskedAt), bootLimit(m.Pool.InCluster(), s.timing)))
	}
	// An agent that polls for the lease should not cost a write each time.
	if s.now.Sub(m.HeardAt) >= s.timing.Heartbeat/2 {
		m.HeardAt, m.Probes = s.now, 0
	}
	return m, nil
}

// hearHolder is hear for calls that need the lease.
func (s *step) hearHolder(launch int) (*Machine, error) {
	m, err := s.hear(launch)
	if err == nil && m.Phase != Working {
		return nil, ErrOver
	}
	return m, err
}

// Hello is a booted agent asking for the lease.
type Hello struct {
	Launch int
	agentapi.Hello
}

// unplaced returns the launch's machine if it is a pod whose zone the cluster has yet to tell.
// Its agent waits for that, since the zone is in the script's environment and in every event.
func (s *step) unplaced(launch int) *Machine {
	return s.find(func(m Machine) bool { return m.Launch == launch && m.Phase == Launching && m.Pool.Zone == "" })
}

func (in Hello) apply(s *step) error {
	if m := s.unplaced(in.Launch); m != nil {
		if m.Boot == "" {
			m.Boot, m.CallAt, m.Tries = in.Boot, s.now, 0
		}
		return nil
	}
	m, err := s.hear(in.Launch)
	if err != nil {
		return err
	}
	if m.Boot != "" && m.Boot != in.Boot {
		s.lose(m, "the machine restarted")
		return ErrOver
	}
	m.Boot, m.Revision = in.Boot, in.Revision
	s.passDeadlines() // the holder may be out of grace
	if holder := s.Holder(); m.Phase == Ready && holder != nil && holder.LeaveBy.IsZero() {
		s.takeOver(m, holder)
	}
	if m.Phase == Ready && s.Holder() == nil {
		m.Phase, m.LeasedAt = Working, s.now
	}
	if m.Phase == Releasing {
		return ErrOver
	}
	return nil
}

// Start is the holder asking to run the script, after its restore.
type Start struct {
	Launch int
	agentapi.Start
}

func (in Start) apply(s *step) error {
	m, err := s.hearHolder(in.Launch)
	if err != nil || !m.StartedAt.IsZero() {
		return err
	}
	restored := slices.IndexFunc(s.Checkpoints, func(c Checkpoint) bool { return c.Key == in.Restored })
	if restored < 0 && (in.Restored != "" || len(s.Checkpoints) > 0) {
		return ErrOutOfTurn // above all, never an empty start when there is work to go on from
	}
	if restored > 0 {
		for _, c := range s.Checkpoints[:restored] {
			s.emit(task.EventCheckpointDamaged, m, "checkpoint %d is damaged, so an older one is used: %s", c.Number, in.Damage).Checkpoint = &c.Number
		}
		s.Checkpoints = s.Checkpoints[restored:]
		s.madeGarbage()
	}
	m.StartedAt, m.RanAt = s.now, s.now
	m.Restored, m.RestoredCaught = s.saved().Number, !s.saved().isClean()
	s.Status.Fetching = nil
	if !s.shown(m) {
		s.show(m)
	}
	if s.Status.StartedAt == nil {
		s.Status.StartedAt = new(s.now)
	}
	e := s.emit(task.EventStarted, m, "attempt %d started in %s%s", m.Attempt, m.Pool.Zone, s.restoreNote())
	if len(s.Checkpoints) > 0 {
		e.Checkpoint = new(s.Checkpoints[0].Number)
	}
	s.enter(task.StateRunning, "", e)
	return nil
}

func (s *step) restoreNote() string {
	if len(s.Checkpoints) == 0 || s.Checkpoints[0].Number == 0 {
		return ""
	}
	note := ", from checkpoint " + strconv.Itoa(s.saved().Number)
	if !s.saved().isClean() {
		note += ", in which " + s.saved().whyUnclean()
	}
	return note
}

// Heartbeat is an agent's sign of life, and its way to pass on a notice.
type Heartbeat struct {
	Launch int
	agentapi.Heartbeat
}

func (in Heartbeat) apply(s *step) error {
	if s.unplaced(in.Launch) != nil {
		return nil
	}
	m, err := s.hear(in.Launch)
	if err != nil {
		return err
	}
	s.saveFailed(m, in.Failure)
	s.noteFetching(m, in.Fetching)
	ran := min(time.Duration(in.Ran), s.now.Sub(m.StartedAt)+s.timing.Heartbeat)
	if !m.StartedAt.IsZero() && (ran >= m.Ran+s.timing.Heartbeat/2 || in.ScriptEnded && !m.ScriptEnded) {
		m.Ran, m.RanAt, m.ScriptEnded = ran, s.now, in.ScriptEnded
	}
	if in.TakenIn != nil {
		s.hadNotice(m, s.now.Add(time.Duration(*in.TakenIn)))
	}
	if m.Phase == Releasing {
		return ErrOver
	}
	// The agent keeps the timeout itself. This backstop goes by the agent's word and not
	// by the clock, so that a result held through an outage is not thrown away.
	if !m.ScriptEnded && s.Ran+m.Ran >= s.Rules.Timeout+s.timing.Heartbeat {
		s.stop(task.ReasonTimeout)
	}
	return nil
}

// noteFetching shows in the status how far a slow input has come.
func (s *step) noteFetching(m *Machine, fetching *task.Fetching) {
	if fetching == nil || m.Phase != Working || !m.StartedAt.IsZero() {
		return
	}
	shown := *fetching
	shown.To, shown.Retrying = clipTo(shown.To, maxCaughtBytes), clipTo(shown.Retrying, maxWarningBytes)
	s.Status.Fetching = &shown
	message := fmt.Sprintf("attempt %d is fetching the input %s", m.Attempt, shown)
	if !m.Fetches {
		m.Fetches = true
		s.emit(task.EventFetching, m, "%s", message)
	}
	s.Status.Message = message
}

// hadNotice is a preemption, unless the notice is of the machine's own stop time and
// all that time went to the restore. The next machine would fare no better.
func (s *step) hadNotice(m *Machine, takenAt time.Time) {
	if m.Capped && m.Phase == Working && m.StopAt.Sub(takenAt) < s.timing.Heartbeat {
		s.stop(task.ReasonBudget)
		return
	}
	if m.Phase == Working && m.StartedAt.IsZero() && s.Ending == "" && m.StopAt.Sub(takenAt) < s.timing.Heartbeat {
		s.end(task.StateFailed, task.ReasonRestore, "the workdir was not restored within the machine's time limit")
		return
	}
	s.preempt(m, takenAt, "the machine had its notice")
}

// StopCause is why m has been told to stop, or "".
func (t *Task) StopCause(m *Machine) agentapi.Cause {
	switch {
	case m.LeaveBy.IsZero():
		return ""
	case t.Ending == task.ReasonCancelled:
		return agentapi.CauseCancelled
	case t.Ending == task.ReasonTimeout:
		return agentapi.CauseTimeout
	case t.Ending == task.ReasonBudget:
		return agentapi.CauseBudget
	case m.Moving && !m.Preempted:
		return agentapi.CauseMoved
	}
	return agentapi.CausePreempted
}
