package lifecycle

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/stint-run/stint/shared/task"
)

// maxBorrowers and maxBorrowed bound the records of a task that is resumed often, and of a long chain.
const maxBorrowers, maxBorrowed = 100, 200

// Link names a task, and tells it from a later one with its id.
type Link struct {
	ID  string `json:"id"`
	UID string `json:"uid"`
}

// Lend pins a finished task's data for one that is resumed from it.
type Lend struct{ To Link }

func (in Lend) apply(s *step) error {
	switch status := s.Status; {
	case !status.State.Final():
		return fmt.Errorf("it is %s, and only a finished task can be resumed", status.State)
	case status.ExpiresAt.Sub(s.now) < min(s.timing.Settle, s.timing.Retention/2): // a sweep may be deleting it
		return errors.New("it has expired, or is about to")
	case s.Array != nil && s.Array.Expiring:
		return errors.New("its members have expired")
	case len(s.Borrowers) >= maxBorrowers:
		return fmt.Errorf("it has been resumed %d times, which is the limit", maxBorrowers)
	case len(s.Origin.Borrowed) >= maxBorrowed:
		return errors.New("it ends too long a chain of resumed tasks; pull its workdir, and submit that")
	}
	s.Borrowers = append(slices.Clip(s.Borrowers), in.To)
	return nil
}

// Keep puts off the expiry of a task whose data is still borrowed.
type Keep struct{}

func (Keep) apply(s *step) error {
	if s.Status.State.Final() {
		s.Status.ExpiresAt = new(latest(*s.Status.ExpiresAt, s.now.Add(min(s.timing.Retention, 24*time.Hour))))
	}
	return nil
}

// inherit makes a checkpoint of another task this one's first.
func (s *step) inherit(from *Task) {
	s.Status.ResumedFrom, s.Status.ArrayIndex, s.Measures = from.Status.ID, from.Status.ArrayIndex, from.Measures
	if s.Array != nil {
		s.Array.Resumes = &Link{from.Status.ID, from.UID}
	}
	head := from.saved()
	if number := s.Origin.ResumedAt; number != nil {
		head, _ = from.Checkpoint(*number) // the engine has seen that it is kept
	}
	if head.Key != "" {
		head.Number, head.Kind = 0, task.CheckpointResumed
		s.Checkpoints, s.Origin.Borrowed = []Checkpoint{head}, from.CheckpointPrefixes()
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
