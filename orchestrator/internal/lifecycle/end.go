package lifecycle

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stint-run/stint/internal/protocol/agentapi"
	"github.com/stint-run/stint/shared/task"
)

// Finish is the holder's last word.
type Finish struct {
	Launch int
	agentapi.Finish
}

func (in Finish) apply(s *step) error {
	m, err := s.hearHolder(in.Launch)
	if err != nil {
		return err
	}
	succeeded := in.Stopped == "" && in.Failure == "" && in.ExitCode != nil && *in.ExitCode == 0
	if succeeded && in.Saved == nil {
		return ErrOutOfTurn // success and its outputs are one commit
	}
	if in.Saved != nil {
		if err := s.commit(m, in.lastSave()); err != nil {
			return err
		}
		s.answerRequests(s.Requests.Asked, s.Status.Checkpoints, "")
	}
	s.saveFailed(m, in.SaveFailure)
	for _, warning := range in.Warnings[:min(len(in.Warnings), maxWarnings)] {
		s.warn(m, warning)
	}
	if in.Stopped == agentapi.CausePreempted && m.Capped && m.StopAt.Sub(s.now) < s.timeToEnd(s.timing) {
		s.Ending = cmp.Or(s.Ending, task.ReasonBudget) // the notice was of its own stop time
	} else if in.Stopped == agentapi.CausePreempted && !m.Preempted {
		s.countPreemption(m, "the machine had its notice")
	}
	s.endAttempt(m, min(time.Duration(in.Ran), s.now.Sub(m.StartedAt)+s.timing.Heartbeat))
	exited := s.emit(task.EventExited, m, "attempt %d %s", m.Attempt, in.account())
	if in.Stopped == "" {
		exited.ExitCode = in.ExitCode
	}

	// A machine that is shutting down fails scripts in ways that are not their fault.
	ranOn := s.Rules.FinishOnNotice && in.ExitCode != nil
	interrupted := in.Stopped != "" || m.Preempted && !ranOn
	failedSoon := !succeeded && !interrupted && in.mayBlameCheckpoint()
	if !failedSoon {
		s.Rollback = nil
	}

	switch {
	case s.Ending == task.ReasonCancelled:
	case succeeded:
		s.Status.ExitCode = in.ExitCode
		s.end(task.StateSucceeded, "", "succeeded")
	case in.Stopped == agentapi.CauseTimeout:
		s.Ending = task.ReasonTimeout
	case interrupted:
	case failedSoon && s.mayRollBack(m):
		s.rollBackAfterFailure(m, in)
	case failedSoon && s.Rollback != nil && (in.Failure != "" || !s.mayRetry(*in.ExitCode)):
		s.reportFirstFailure(in)
	case in.Failure != "" || in.ExitCode == nil:
		s.Status.ExitCode = in.ExitCode
		s.failAttempt(cmp.Or(in.Failure, task.ReasonLost), in.Message, exited)
	case s.mayRetry(*in.ExitCode):
		s.Retries++
		exited.Message = clip(fmt.Sprintf("%s; retry %d of %d", exited.Message, s.Retries, s.Rules.Retry.Max))
		s.enter(task.StateProvisioning, task.ReasonRetry, exited)
	default:
		s.Status.ExitCode = in.ExitCode
		s.end(task.StateFailed, task.ReasonExitCode, "the script %s", in.account())
	}
	if in.Saved != nil && in.Saved.Cut && interrupted {
		s.rollBackAfterCut(m)
	}
	s.endIfDue()
	return nil
}

// lastSave gives the attempt's last checkpoint its kind, which an agent of the first release does not name.
func (in Finish) lastSave() agentapi.Saved {
	saved := *in.Saved
	switch {
	case saved.Kind != "":
	case in.Stopped != "":
		saved.Kind = task.CheckpointStop
	case in.ExitCode != nil && *in.ExitCode == 0:
		saved.Kind = task.CheckpointSuccess
	default:
		saved.Kind = task.CheckpointFailure
	}
	return saved
}

const maxWarnings, maxWarningBytes = 5, 500

// warn gives an event to a reason to doubt the results, and keeps the first few in the status.
func (s *step) warn(m *Machine, warning string) {
	s.emit(task.EventWarning, m, "%s", warning)
	warning = clipTo(warning, maxWarningBytes)
	if len(s.Status.Warnings) < maxWarnings && !slices.Contains(s.Status.Warnings, warning) {
		s.Status.Warnings = append(slices.Clip(s.Status.Warnings), warning)
	}
}

// failAttempt ends the task for something other than its script's exit code.
func (s *step) failAttempt(reason task.Reason, why string, exited *task.Event) {
	if (reason == task.ReasonContainer || reason == task.ReasonInput) && s.Status.Checkpoints > 0 && s.Losses < maxLosses {
		// It has started before, so a registry's or a bucket's bad minutes should not cost the task.
		s.Losses++
		s.enter(task.StateProvisioning, reason, exited)
		return
	}
	s.end(task.StateFailed, reason, "%s", why)
}

func (in Finish) account() string {
	switch {
	case in.Stopped != "":
		return strings.TrimSuffix(fmt.Sprintf("was stopped (%s); %s", in.Stopped, in.Message), "; ")
	case in.ExitCode == nil:
		return "failed: " + in.Message
	case in.Message != "":
		return fmt.Sprintf("exited with code %d; %s", *in.ExitCode, in.Message)
	}
	return fmt.Sprintf("exited with code %d", *in.ExitCode)
}

func (s *step) mayRetry(code int) bool {
	r := s.Rules.Retry
	return s.Retries < r.Max && (len(r.OnExitCodes) == 0 || slices.Contains(r.OnExitCodes, code))
}

// endAttempt takes the lease from m, if it has it, and counts the time that it ran.
func (s *step) endAttempt(m *Machine, ran time.Duration) {
	if m.Phase == Working && !m.StartedAt.IsZero() {
		m.Ran = max(ran, 0)
		s.Ran += m.Ran
	}
	s.release(m)
}

// Cancel is the user's wish to end the task.
type Cancel struct{}

func (Cancel) apply(s *step) error {
	s.stop(task.ReasonCancelled)
	return nil
}

// stop ends the task, once a running script has had its grace and its last logs and
// checkpoint are in.
func (s *step) stop(reason task.Reason) {
	if s.Status.State.Final() || s.Ending == reason || s.Ending == task.ReasonCancelled {
		return
	}
	if s.Ending, s.Ticket = reason, nil; s.Array != nil {
		s.stopMembers()
	}
	for i := range s.Machines {
		m := &s.Machines[i]
		if m.Phase != Working || m.StartedAt.IsZero() {
			s.release(m)
			continue
		}
		grace := time.Duration(*cmp.Or(s.Rules.Grace, new(task.Duration(agentapi.StopGrace))))
		// The agent learns of it within a heartbeat, and gives the script two thirds of its time.
		m.LeaveBy = earliest(m.LeaveBy, s.now.Add(s.timing.Heartbeat+max(grace*3/2, s.timing.Notice)))
		if reason == task.ReasonBudget {
			m.LeaveBy = earliest(m.LeaveBy, s.now.Add(s.timeToLeave(s.timing)))
		}
		s.nudge(m)
		s.enter(s.Status.State, reason, s.emit(task.EventStopping, m, "stopping attempt %d (%s)", m.Attempt, reason))
	}
	s.endIfDue()
}

// endIfDue ends a task that was only waiting for its holder, or has used up its time.
func (s *step) endIfDue() {
	switch {
	case s.Array != nil:
		s.endArrayIfDue()
	case s.Holder() != nil:
	case s.Ending == task.ReasonCancelled:
		s.end(task.StateCancelled, task.ReasonCancelled, "cancelled")
	case s.Ending == task.ReasonBudget && s.mayAskForMore() && s.Ran < s.Rules.Timeout:
		s.Ending = ""
		s.enter(task.StateQueued, task.ReasonBudget, s.emit(task.EventWaiting, nil, "it has spent its share of the budget of %s", s.Status.MemberOf))
	case s.Ending == task.ReasonBudget && s.stoppedTooEarly() && s.Ran < s.Rules.Timeout:
		s.Ending = ""
		s.enter(task.StateProvisioning, task.ReasonMoved, s.emit(task.EventWaiting, nil, "its machine was stopped for the budget, which may yet pay for another"))
	case s.Ending == task.ReasonBudget:
		s.endForBudget()
	case s.Ending == task.ReasonTimeout || s.Ran >= s.Rules.Timeout:
		s.end(task.StateFailed, task.ReasonTimeout, "reached its timeout of %s", describe(s.Rules.Timeout))
	}
}

// end puts the task in its final state, unless it has one.
func (s *step) end(state task.State, reason task.Reason, format string, args ...any) {
	if s.Status.State.Final() {
		return
	}
	e := s.emit(task.EventType(state), nil, format, args...)
	e.ExitCode, e.Repeats = s.Status.ExitCode, s.Search.Repeats
	s.enter(state, reason, e)
	s.Status.FinishedAt, s.Status.ExpiresAt = new(e.Time), new(e.Time.Add(s.timing.Retention))
	s.Search, s.Ending, s.Garbage.NextAt = Search{}, "", s.now
	s.Slot, s.Ticket, s.Awaits, s.Waiters.Owed = nil, nil, Awaits{}, true
	for i := range s.Machines {
		s.release(&s.Machines[i])
	}
}

// Unrunnable ends a task for which something that it needs is gone for good.
type Unrunnable struct {
	Reason task.Reason
	Why    string
}

func (in Unrunnable) apply(s *step) error {
	s.end(task.StateFailed, in.Reason, "%s", in.Why)
	return ErrOver
}
