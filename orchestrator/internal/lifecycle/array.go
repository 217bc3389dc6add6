package lifecycle

import (
	"cmp"
	"fmt"
	"time"

	"github.com/stint-run/stint/internal/spec/derive"
	"github.com/stint-run/stint/orchestrator/internal/array"
	"github.com/stint-run/stint/orchestrator/internal/budget"
	"github.com/stint-run/stint/shared/task"
)

// These limits keep one commit within what a store takes.
const maxMadeAtOnce, maxFailureEvents = 16, 20

// HasLiveMember reports whether the task is an array that still follows the member with an index.
func (t *Task) HasLiveMember(index int) bool { return t.Array != nil && t.Array.Member(index) != nil }

// syncAt is when the action SyncMembers is due, or zero.
func (t *Task) syncAt() time.Time {
	switch {
	case t.IsFinal():
		return time.Time{}
	case t.MembersToMake() > 0 || t.Array.HasPendingOrders():
		return t.atOnce()
	case len(t.Array.Live) > 0:
		return t.Array.Poll.At
	}
	return time.Time{}
}

// OrderFor returns the input that a live member has yet to be given, or nil.
func (t *Task) OrderFor(index int) Input {
	member := t.Array.Member(index)
	switch {
	case member == nil || !member.PendingOrder:
		return nil
	case t.StopReason == task.ReasonBudget:
		return budgetExhausted{}
	case t.StopReason != "":
		return Cancel{}
	}
	return shareGranted(member.Share)
}

// MembersToMake returns how many members the array is to make now.
func (t *Task) MembersToMake() int {
	if t.IsFinal() || t.StopReason != "" || len(t.Awaits.Tasks) > 0 {
		return 0
	}
	count := min(t.Array.Vacancies(), maxMadeAtOnce)
	if t.Rules.Budget > 0 {
		count = min(count, t.Array.Affordable(t.budgetLeft()))
	}
	return max(count, 0)
}

// budgetLeft is an array's budget less the cost of its members that have ended.
func (t *Task) budgetLeft() float64 { return t.Rules.Budget - t.Bill.Spent }

// Candidate is a member that may be made.
type Candidate struct {
	Index int
	// IDTaken is true if another task has the member's id.
	IDTaken bool
	// Awaits are the tasks that this member waits for, apart from those that the whole array has waited for.
	Awaits []string
	// Resumes, unless nil, is the member with the same index in the array that this one resumes.
	Resumes *Task
}

// MembersSynced answers the action SyncMembers. It also follows a member's own message to its array.
type MembersSynced struct {
	// Seen are the members that were read, after they were given their orders.
	Seen []*Task
	// Cursor is nil unless Seen is a part of a round. It is then the index at which the round goes on, or 0 at its end.
	Cursor *int
	// Window, unless 0, is the array's window from now on.
	Window int
	Next   []Candidate
}

func (in MembersSynced) apply(s *step) error {
	if s.IsFinal() {
		return nil
	}
	p := arrayStep{s}
	s.Array.Window = cmp.Or(in.Window, s.Array.Window)
	for _, member := range in.Seen {
		p.noteMember(member)
	}
	if in.Cursor != nil {
		s.Array.Poll.Cursor = *in.Cursor
	}
	if in.Cursor != nil && *in.Cursor == 0 {
		s.Array.Poll.At = s.now.Add(s.timing.Poll)
	}
	if s.StopReason == "" {
		s.Array.GrantRequests(s.budgetLeft())
	}
	for _, candidate := range in.Next {
		if candidate.Index == s.Array.Made && s.MembersToMake() > 0 {
			p.makeMember(candidate)
		}
	}
	return nil
}

// noteMember takes in the state of a member that was read.
func (p arrayStep) noteMember(member *Task) {
	status, live := member.Status, p.Array.Member(member.Index())
	if live == nil {
		return
	}
	if status.StartedAt != nil && p.Status.StartedAt == nil {
		p.Status.StartedAt = status.StartedAt
		p.enter(task.StateRunning, p.Status.Reason, p.emit(task.EventStarted, "the first of its %d members has started", p.Array.Size))
	}
	if status.CostUSD == nil {
		p.Status.CostUSD = nil
	}
	if status.OnDemandCostUSD == nil {
		p.Status.OnDemandCostUSD = nil
	}
	if member.IsOver() {
		p.Array.Remove(live.Index)
		p.countEndedMember(member)
		return
	}
	live.State = status.State
	live.Cost = *cmp.Or(status.CostUSD, new(0.0))
	live.OnDemandCost = *cmp.Or(status.OnDemandCostUSD, new(0.0))
	share := member.Member().Share
	switch {
	case p.StopReason != "":
		live.PendingOrder = live.PendingOrder && !p.knowsOfStop(member)
	case share.Grant == live.Share.Grant:
		live.PendingOrder = false
		if share.Need > 0 { // it has no machine, so it gives back what it has not spent
			live.Share.Need, live.Share.Limit = share.Need, member.Bill.Spent
			p.Array.LastNeed = share.Need
		}
	}
}

// knowsOfStop reports whether a member needs no order to stop, or has had it.
func (p arrayStep) knowsOfStop(member *Task) bool {
	if member.IsFinal() || member.StopReason == task.ReasonCancelled {
		return true
	}
	return p.StopReason == task.ReasonBudget && member.StopReason != "" && member.Member().Share.Last
}

// countEndedMember adds a member that is over to the array's totals.
func (p arrayStep) countEndedMember(member *Task) {
	status := member.Status
	p.Bill.Add(member.Bill.Spent, member.Bill.SpentOnDemand)
	p.Status.Attempts += status.Attempts
	p.Status.Checkpoints += status.Checkpoints
	p.Status.Preemptions += status.Preemptions
	p.Chores.Announced.Preemptions = p.Status.Preemptions // the member has announced its own
	for _, warning := range status.Warnings[:min(len(status.Warnings), maxWarnings-len(p.Status.Warnings))] {
		warning = status.ID + ": " + warning
		p.emit(task.EventWarning, "%s", warning)
		p.keepWarning(warning)
	}
	p.countResult(status.ID, status.State, Failure{Reason: status.Reason, ExitCode: status.ExitCode, Message: status.Message})
	if p.StopReason == "" && (status.Reason == task.ReasonBudget || status.Reason == task.ReasonNoPool) {
		p.stop(status.Reason) // the other members would fare no better
	}
}

// countResult counts a member's final state. The first failure decides how the array ends, and the first few have events.
func (p arrayStep) countResult(id string, state task.State, failure Failure) {
	p.Array.Ended[state]++
	if state == task.StateSucceeded || p.StopReason != "" {
		return
	}
	failure.Message = id + ": " + failure.Message
	p.Array.Failure = cmp.Or(p.Array.Failure, &failure)
	if p.Array.Unsuccessful() <= maxFailureEvents {
		e := p.emit(task.EventMemberFailed, "%s", failure.Message)
		e.Reason, e.ExitCode = failure.Reason, failure.ExitCode
	}
}

func (p arrayStep) makeMember(c Candidate) {
	var share budget.Share
	if p.Rules.Budget > 0 {
		share = p.Array.FirstShare(p.budgetLeft())
	}
	p.Array.Made++
	if c.IDTaken {
		failure := Failure{Reason: task.ReasonIDConflict, Message: "another task has this id, so the member was not run"}
		p.countResult(derive.MemberID(p.Status.ID, c.Index), task.StateRejected, failure)
		return
	}
	made := Step(Task{}, madeByArray{p.Task, c, share}, p.now, p.timing)
	p.out.Members = append(p.out.Members, made)
	if made.Task.IsOver() {
		p.countEndedMember(&made.Task)
		return
	}
	if len(p.Array.Live) == 0 {
		p.Array.Poll.At = p.now.Add(p.timing.Poll)
	}
	p.Array.Live = append(p.Array.Live, array.Member{Index: c.Index, State: made.Task.Status.State, Share: share})
}

func (p arrayStep) stopMembers() {
	for i := range p.Array.Live {
		p.Array.Live[i].PendingOrder = true
	}
	if len(p.Array.Live) > 0 {
		p.enter(p.Status.State, p.StopReason, p.emit(task.EventStopping, "stopping its members (%s)", p.StopReason))
	}
}

// concludeFromMembers gives its verdict to an array that has no live member and will make no more.
func (p arrayStep) concludeFromMembers() {
	size, succeeded, failure := p.Array.Size, p.Array.Ended[task.StateSucceeded], p.Array.Failure
	switch {
	case p.StopReason == task.ReasonBudget:
		p.conclude(task.StateFailed, task.ReasonBudget,
			"stopped within its budget: %s of %s is spent, and %d of %d members have succeeded; `stint resume` goes on with the rest",
			budget.Dollars(p.Bill.Spent), budget.Dollars(p.Rules.Budget), succeeded, size)
	case p.StopReason == task.ReasonNoPool && p.Status.Attempts == 0:
		p.conclude(task.StateRejected, task.ReasonNoPool, "%s", failure.Message)
	case failure != nil:
		p.Status.ExitCode = failure.ExitCode
		p.conclude(task.StateFailed, failure.Reason, "%d of %d members did not succeed; the first was %s", size-succeeded, size, failure.Message)
	default:
		p.Status.ExitCode = new(0)
		p.conclude(task.StateSucceeded, "", "all %d members succeeded", size)
	}
}

// costs returns what the status shows: the bill, and the cost of each live member when it was last read.
func (p arrayStep) costs() (cost, onDemand float64) {
	cost, onDemand = p.Bill.Spent, p.Bill.SpentOnDemand
	for _, member := range p.Array.Live {
		cost += member.Cost
		onDemand += member.OnDemandCost
	}
	return cost, onDemand
}

// budgetWarningAt is now if the members together have spent most of the budget. An array learns of costs only from its members.
func (p arrayStep) budgetWarningAt() time.Time {
	if p.Rules.Budget == 0 || p.Bill.Warned || p.Status.CostUSD == nil {
		return time.Time{}
	}
	if spent, _ := p.costs(); spent < budget.WarnAt*p.Rules.Budget {
		return time.Time{}
	}
	return p.now
}

func (p arrayStep) warnOfBudget() {
	spent, _ := p.costs()
	p.warnOfSpending(spent)
}

func (p arrayStep) deriveStatus() {
	p.showCosts(p.costs())
	p.Status.Members = p.Array.Counts(p.stateOfUnmade())
	if p.Status.State == task.StateRunning && p.StopReason == "" {
		p.Status.Message = fmt.Sprintf("%d of %d members have ended", p.Array.Made-len(p.Array.Live), p.Array.Size)
	}
}

// MembersDeleted says how many members of an expired array have been deleted.
type MembersDeleted int

func (in MembersDeleted) apply(s *step) error {
	s.Array.Expiry = array.Expiry{Begun: true, Deleted: max(s.Array.Expiry.Deleted, int(in))}
	return nil
}
