package lifecycle

import (
	"strconv"
	"strings"

	"github.com/stint-run/stint/internal/spec/derive"
	"github.com/stint-run/stint/orchestrator/internal/budget"
	"github.com/stint-run/stint/shared/task"
)

// Member is what a member of an array has beyond any other job.
type Member struct {
	// Upload is the array's, which holds the secrets.
	Upload string
	Share  budget.Share
}

// Member returns nil unless the task is a member of an array.
func (t *Task) Member() *Member { return t.job().Member }

// MemberUID returns the UID of a member. It tells the member from another task with its id, and leads to the array's spec.
func MemberUID(arrayUID string, index int) string { return arrayUID + "m" + strconv.Itoa(index) }

// SplitUID undoes MemberUID. Any other UID is returned as it is.
func SplitUID(uid string) (arrayUID string, index int, isMember bool) {
	arrayUID, number, _ := strings.Cut(uid, "m")
	index, err := strconv.Atoi(number)
	if err != nil {
		return uid, 0, false
	}
	return arrayUID, index, true
}

// Index is the task's place in its array, or 0.
func (t *Task) Index() int {
	if t.Member() == nil {
		return 0
	}
	return *t.Status.ArrayIndex
}

// stateOfUnmade is the state of an array's members that are not made. If the array ends early, they share its end.
func (t *Task) stateOfUnmade() task.State {
	if t.IsFinal() {
		return t.Status.State
	}
	return task.StateQueued
}

// Unmade describes a member of the array that has no record: it waits for its turn, or the array ended before that.
func (t *Task) Unmade(index int) Task {
	member := t.newMember(index)
	status := &member.Status
	status.State = t.stateOfUnmade()
	status.Message = "waiting for its turn in the array"
	if t.IsFinal() {
		status.Reason = t.Status.Reason
		status.Message = "the array ended before its turn"
		status.FinishedAt, status.ExpiresAt = t.Status.FinishedAt, t.Status.ExpiresAt
	}
	return member
}

func (t *Task) newMember(index int) Task {
	// A member is as old as its array, in lists and in the quota's queue.
	status := newStatus(derive.MemberID(t.Status.ID, index), t.Status.Name, t.Status.Labels, t.Status.SubmittedAt)
	status.Quota, status.DeadlineAt = t.Status.Quota, t.Status.DeadlineAt
	status.MemberOf, status.ArrayIndex = t.Status.ID, &index
	return Task{
		Status: status,
		UID:    MemberUID(t.UID, index),
		Rules:  t.Rules,
		Job:    &Job{Member: &Member{Upload: t.Origin.Upload}},
		Bill:   budget.Bill{Warned: true}, // the array warns of the budget
	}
}

// madeByArray is the first input of a member.
type madeByArray struct {
	array *Task
	Candidate
	share budget.Share
}

func (in madeByArray) apply(s *step) error {
	*s.Task = in.array.newMember(in.Index)
	s.Member().Share = in.share
	s.Rules.Budget = in.share.Limit
	if in.Resumes != nil {
		s.inherit(in.Resumes)
	} else if len(in.array.Checkpoints.Kept) > 0 {
		s.Checkpoints.Kept = in.array.Checkpoints.Kept
		s.Origin.Borrowed = in.array.CheckpointPrefixes()
	}
	s.enter(task.StateQueued, "", s.emit(task.EventSubmitted, "made as a member of %s%s", s.Status.MemberOf, s.resumeNote()))
	if in.Resumes != nil && in.Resumes.Status.State == task.StateSucceeded {
		s.Rules.Announce = false // nothing ran, so there is no news
		s.Status.ExitCode = new(0)
		s.conclude(task.StateSucceeded, "", "it has the result of %s, which succeeded", s.Status.ResumedFrom)
		return nil
	}
	s.await(in.Awaits)
	return nil
}

// HasNewsForArray reports whether the task is a member that has changed in a way that its array must act on.
func (t *Task) HasNewsForArray(before *Task) bool {
	if t.Member() == nil {
		return false
	}
	return t.IsOver() && !before.IsOver() || t.NeedsBudget() && !before.NeedsBudget()
}
