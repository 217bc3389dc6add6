package lifecycle

import (
	"strconv"
	"strings"

	"github.com/stint-run/stint/internal/spec/derive"
	"github.com/stint-run/stint/shared/task"
)

// Member is what a member of an array has beyond any other task.
type Member struct {
	// Upload is its parent's, which holds the secrets.
	Upload string `json:"upload,omitempty"`
	Purse  Purse  `json:"purse,omitzero"`
}

// MemberUID tells a member from another task with its id, and leads to the spec that it shares.
func MemberUID(parent string, index int) string { return parent + "m" + strconv.Itoa(index) }

// SplitUID undoes MemberUID. Any other UID is returned as it is.
func SplitUID(uid string) (parent string, index int, isMember bool) {
	parent, number, _ := strings.Cut(uid, "m")
	index, err := strconv.Atoi(number)
	if err != nil {
		return uid, 0, false
	}
	return parent, index, true
}

// Index is the task's place in its array, or 0.
func (t *Task) Index() int {
	if t.Member == nil {
		return 0
	}
	return *t.Status.ArrayIndex
}

// Over reports whether the task has ended and will cost no more.
func (t *Task) Over() bool { return t.Status.State.Final() && len(t.Machines) == 0 }

// Unmade describes a member that has no record: it waits for its turn, or the array ended before that.
func (t *Task) Unmade(index int) Task {
	m := t.member(index)
	m.Status.State, m.Status.Message = t.unmadeState(), "waiting for its turn in the array"
	if p := t.Status; p.State.Final() {
		m.Status.Reason, m.Status.Message, m.Status.FinishedAt, m.Status.ExpiresAt = p.Reason, "the array ended before its turn", p.FinishedAt, p.ExpiresAt
	}
	return m
}

func (t *Task) member(index int) Task {
	p := t.Status
	m := Task{UID: MemberUID(t.UID, index), Rules: t.Rules, Member: &Member{Upload: t.Origin.Upload}, Warned: true}
	// It is as old as its array, in lists and in the quota's queue.
	m.Status = newStatus(derive.MemberID(p.ID, index), p.Name, p.Labels, p.SubmittedAt)
	m.Status.Quota, m.Status.DeadlineAt, m.Status.MemberOf, m.Status.ArrayIndex = p.Quota, p.DeadlineAt, p.ID, &index
	return m
}

// born is the first input of a member.
type born struct {
	parent *Task
	Candidate
	purse Purse
}

func (in born) apply(s *step) error {
	s.Task = in.parent.member(in.Index)
	s.Member.Purse, s.Rules.Budget = in.purse, in.purse.Share
	if in.Resumes != nil {
		s.inherit(in.Resumes)
	} else if len(in.parent.Checkpoints) > 0 {
		s.Checkpoints, s.Origin.Borrowed = in.parent.Checkpoints, in.parent.CheckpointPrefixes()
	}
	s.enter(task.StateQueued, "", s.emit(task.EventSubmitted, nil, "made as a member of %s%s", s.Status.MemberOf, s.resumeNote()))
	if in.Resumes != nil && in.Resumes.Status.State == task.StateSucceeded {
		s.Rules.Announce, s.Status.ExitCode = false, new(0)
		s.end(task.StateSucceeded, "", "it has the result of %s, which succeeded", s.Status.ResumedFrom)
		return nil
	}
	s.await(in.Awaits)
	return nil
}
