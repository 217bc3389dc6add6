package lifecycle

import (
	"errors"
	"fmt"
	"time"

	"github.com/stint-run/stint/orchestrator/internal/times"
	"github.com/stint-run/stint/shared/task"
)

// These limits bound the record of a task that is resumed often, and of the last task in a long chain.
const maxBorrowers, maxBorrowed = 100, 200

// Lend keeps a finished task's data for a task that is resumed from it.
type Lend struct{ To Link }

func (in Lend) apply(s *step) error {
	switch {
	case !s.IsFinal():
		return fmt.Errorf("it is %s, and only a finished task can be resumed", s.Status.State)
	case s.Status.ExpiresAt.Sub(s.now) < min(s.timing.Settle, s.timing.Retention/2): // a sweep may be deleting it
		return errors.New("it has expired, or is about to")
	case s.Array != nil && s.Array.Expiry.Begun:
		return errors.New("its members have expired")
	case len(s.Borrowers) >= maxBorrowers:
		return fmt.Errorf("it has been resumed %d times, which is the limit", maxBorrowers)
	case len(s.Origin.Borrowed) >= maxBorrowed:
		return errors.New("it ends too long a chain of resumed tasks; pull its workdir, and submit that")
	}
	s.Borrowers = append(s.Borrowers, in.To)
	return nil
}

// PostponeExpiry keeps a finished task for a while longer, since another task still needs its data.
type PostponeExpiry struct{}

func (PostponeExpiry) apply(s *step) error {
	if s.IsFinal() {
		later := s.now.Add(min(s.timing.Retention, 24*time.Hour))
		s.Status.ExpiresAt = new(times.Latest(*s.Status.ExpiresAt, later))
	}
	return nil
}

// inherit makes a checkpoint of another task this task's checkpoint 0.
func (s *step) inherit(from *Task) {
	s.Status.ResumedFrom, s.Status.ArrayIndex = from.Status.ID, from.Status.ArrayIndex
	if s.Array != nil {
		s.Array.Resumes = &Link{ID: from.Status.ID, UID: from.UID}
	} else {
		s.Job.Measures = from.job().Measures
	}
	c := from.Checkpoints.newest()
	if number := s.Origin.ResumedAt; number != nil {
		c, _ = from.Checkpoints.Numbered(*number) // the engine has checked that it is kept
	}
	if c.Key != "" {
		c.Number, c.Kind = 0, task.CheckpointResumed
		s.Checkpoints.Kept = []Checkpoint{c}
		s.Origin.Borrowed = from.CheckpointPrefixes()
	}
}

func (t *Task) resumeNote() string {
	switch {
	case t.Status.ResumedFrom == "":
		return ""
	case t.Origin.ResumedAt != nil:
		return fmt.Sprintf(", to resume %s from its checkpoint %d", t.Status.ResumedFrom, *t.Origin.ResumedAt)
	}
	return ", to resume " + t.Status.ResumedFrom
}
