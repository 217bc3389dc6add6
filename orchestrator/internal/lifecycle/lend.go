package lifecycle

import (
	"fmt"
	"slices"
	"time"

	"github.com/stint-run/stint/orchestrator/internal/admission"
	"github.com/stint-run/stint/orchestrator/internal/times"
	"github.com/stint-run/stint/shared/task"
)

// A job that finds no machine lends its quota slot, or jobs that want a sold-out type could stop all others.
// It stays out of the queue for a pause, so that the slot goes to another. Then it comes back at its own turn.

// These times are in units of Timing.Retry, counted from Search.RefusedAt.
const (
	// lendAfterRounds lets a job that has had a machine keep its slot through a moment without capacity.
	lendAfterRounds = 3
	// lendInRound is when a job lends its slot even though pools are left to try.
	lendInRound = 6
)

// noteNoMachine takes in that a try for a machine, which began at a time, has failed.
func (j jobStep) noteNoMachine(triedAt time.Time) {
	j.Search.RefusedAt = times.Earliest(j.Search.RefusedAt, triedAt)
}

func (j jobStep) refusedFor(retries time.Duration) bool {
	return !j.Search.RefusedAt.IsZero() && j.now.Sub(j.Search.RefusedAt) >= retries*j.timing.Retry
}

// mayLend reports whether the job has a slot that it does not use and can do without.
// It keeps the slot for a deadline that is near, since a borrower may not give it back in time.
func (j jobStep) mayLend() bool {
	deadline := j.Status.DeadlineAt
	deadlineIsNear := deadline != nil && !j.Status.DeadlineUnreachable &&
		deadline.Sub(j.now)-j.leadTime() <= 2*j.workLeft()
	return j.Quota.Slot != nil && j.wanted() == nil && j.Holder() == nil && !deadlineIsNear
}

// lendSlotInRound reports whether the job has lent its slot in the middle of a long round.
func (j jobStep) lendSlotInRound(room *admission.Room) bool {
	inRound := slices.ContainsFunc(j.Search.Refused, Refusal.mayPass)
	if room == nil || room.Waiting() == 0 || !inRound || !j.refusedFor(lendInRound) || !j.mayLend() {
		return false
	}
	j.lendSlot(room)
	return true
}

// lendSlotAfterRound is for a job that has asked for no machine in this step.
func (j jobStep) lendSlotAfterRound(room *admission.Room) {
	switch {
	case room == nil || j.Search.RefusedAt.IsZero() || !j.mayLend():
	case room.Waiting() > 0 && (j.Status.Attempts == 0 || j.Search.HasLent || j.refusedFor(lendAfterRounds)):
		j.lendSlot(room)
	case j.Search.NextAt.Sub(j.now) > maxBackoff*j.timing.Retry:
		j.Quota.Slot = nil // the job will sleep for long, and would not see a task that comes meanwhile
	}
}

func (j jobStep) lendSlot(room *admission.Room) {
	j.Quota.Slot = nil
	j.Search.NextAt = times.Latest(j.Search.NextAt, j.now.Add(j.pauseAfterLending(room)))
	j.Search.RefusedAt = time.Time{}

	message := fmt.Sprintf(
		"it finds no machine (%s), so it lends its slot in quota %s to the tasks that wait; it keeps its place in the queue",
		j.Search.Detail, j.Status.Quota)
	if j.Search.HasLent {
		// this may go on for days, so only the first time has an event
		j.Status.Message = clip(message, maxMessageBytes)
		return
	}
	j.Search.HasLent = true
	reason := j.Status.Reason
	if j.Status.State != task.StateQueued || reason == "" {
		reason = j.Search.reasonToShow()
	}
	j.enter(task.StateQueued, reason, j.emit(task.EventWaiting, "%s", message))
}

// pauseAfterLending is long enough for every task in the queue to have had a turn as long as this job's.
// It is not known how many slots take part in these turns. So the pause allows for only one, up to
// half an hour on a cloud. Beyond that it allows for all the slots that are in use.
func (j jobStep) pauseAfterLending(room *admission.Room) time.Duration {
	turn := max(j.now.Sub(j.Search.RefusedAt), j.timing.Retry)
	withOneSlot := time.Duration(room.Waiting()) * turn
	withAllSlots := withOneSlot / time.Duration(max(room.Limits()[0].Used, 1))
	return min(withOneSlot, max(withAllSlots, slowestReview*j.timing.Review), longestPause*j.timing.Review)
}
