package lifecycle

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/stint-run/stint/internal/spec/derive"
	"github.com/stint-run/stint/shared/task"
)

// Array is the state of an array's parent, which has no machine of its own. It knows only
// the members that are live, so its size does not grow with their number.
type Array struct {
	Size int `json:"size"`
	// Window is the most members that are live at once. Those below Made have been made.
	Window int `json:"window"`
	Made   int `json:"made,omitempty"`
	// Live is in order. A member leaves it once it has ended and its machines are gone.
	Live  []Live             `json:"live,omitempty"`
	Ended map[task.State]int `json:"ended,omitempty"`
	// Failure is that of the first member that did not succeed.
	Failure *Failure `json:"failure,omitempty"`
	// LookAt is when the live members are next read, from the index Cursor on.
	LookAt time.Time `json:"look_at,omitzero"`
	Cursor int       `json:"cursor,omitempty"`
	// Need is the last sum that a member asked for.
	Need float64 `json:"need,omitempty"`
	// Resumes, unless nil, is the array whose members this one's go on from.
	Resumes *Link `json:"resumes,omitempty"`
	// Expiring is true from before the first member is deleted, and Deleted counts those.
	Expiring bool `json:"expiring,omitempty"`
	Deleted  int  `json:"deleted,omitempty"`
}

// Live is a member as its parent last saw it.
type Live struct {
	Index    int        `json:"index"`
	State    task.State `json:"state"`
	Cost     float64    `json:"cost,omitempty"`
	OnDemand float64    `json:"on_demand,omitempty"`
	Purse    Purse      `json:"purse,omitzero"`
	// Untold means that it has yet to hear of its Purse, or that the array is ending.
	Untold bool `json:"untold,omitempty"`
}

// Failure is how a member ended.
type Failure struct {
	Reason   task.Reason `json:"reason"`
	ExitCode *int        `json:"exit_code,omitempty"`
	Message  string      `json:"message"`
}

const (
	// maxLooks keeps one action short. maxMade and maxFailureEvents keep one commit within the store's limit.
	maxLooks, maxMade, maxFailureEvents = 100, 16, 20
)

func (a *Array) clone() *Array {
	if a == nil {
		return nil
	}
	c := *a
	c.Live, c.Ended = slices.Clone(a.Live), map[task.State]int{}
	maps.Copy(c.Ended, a.Ended)
	return &c
}

func (a *Array) live(index int) (at int, ok bool) {
	return slices.BinarySearchFunc(a.Live, index, func(l Live, index int) int { return l.Index - index })
}

// IsLive reports whether the task is an array that still follows a member.
func (t *Task) IsLive(index int) bool {
	if t.Array == nil {
		return false
	}
	_, ok := t.Array.live(index)
	return ok
}

// tendAt is when Tend is owed, or zero.
func (t *Task) tendAt() time.Time {
	switch a := t.Array; {
	case a == nil || t.Status.State.Final():
		return time.Time{}
	case t.ToMake() > 0 || slices.ContainsFunc(a.Live, func(l Live) bool { return l.Untold }):
		return t.Status.SubmittedAt
	case len(a.Live) > 0:
		return a.LookAt
	}
	return time.Time{}
}

// ToLook returns the members to read now, and the Through of the Tended that answers.
func (t *Task) ToLook(now time.Time) (indexes []int, through *int) {
	a := t.Array
	for _, l := range a.Live {
		if l.Untold && len(indexes) < maxLooks {
			indexes = append(indexes, l.Index)
		}
	}
	if len(indexes) > 0 || a.LookAt.After(now) {
		return indexes, nil
	}
	from, _ := a.live(a.Cursor)
	for _, l := range a.Live[from:] {
		if len(indexes) == maxLooks {
			return indexes, &l.Index
		}
		indexes = append(indexes, l.Index)
	}
	return indexes, new(0)
}

// Order returns what a live member is to be told, or nil.
func (t *Task) Order(index int) Input {
	at, ok := t.Array.live(index)
	switch {
	case !ok || !t.Array.Live[at].Untold:
		return nil
	case t.Ending == task.ReasonBudget:
		return outOfMoney{}
	case t.Ending != "":
		return Cancel{}
	}
	return funded(t.Array.Live[at].Purse)
}

// ToMake returns how many members are to be made now.
func (t *Task) ToMake() int {
	if t.Status.State.Final() || t.Ending != "" || len(t.Awaits.Tasks) > 0 {
		return 0
	}
	return max(min(t.places(), t.affordable(), maxMade), 0)
}

func (t *Task) places() int { return min(t.Array.Window-len(t.Array.Live), t.Array.Size-t.Array.Made) }

// Candidate is a member that may be made.
type Candidate struct {
	Index int
	// Taken means that a task with its id exists.
	Taken  bool
	Awaits []string
	// Resumes, unless nil, is the member with its index in the array that this one resumes.
	Resumes *Task
}

// Tended answers Tend.
type Tended struct {
	Seen []*Task
	// Through, unless nil, is where the round of looks goes on, or 0 at its end.
	Through *int
	// Window, unless 0, is the array's from now on.
	Window int
	Next   []Candidate
}

func (in Tended) apply(s *step) error {
	a := s.Array
	if s.Status.State.Final() {
		return nil
	}
	a.Window = cmp.Or(in.Window, a.Window)
	for _, member := range in.Seen {
		s.see(member)
	}
	if in.Through != nil {
		if a.Cursor = *in.Through; a.Cursor == 0 {
			a.LookAt = s.now.Add(s.timing.Tend)
		}
	}
	s.fundHungry()
	for _, c := range in.Next {
		if c.Index == a.Made && s.ToMake() > 0 {
			s.makeMember(c)
		}
	}
	s.endIfDue()
	return nil
}

func (s *step) see(member *Task) {
	a, status := s.Array, member.Status
	at, ok := a.live(member.Index())
	if !ok {
		return
	}
	if status.StartedAt != nil && s.Status.StartedAt == nil {
		s.Status.StartedAt = status.StartedAt
		s.enter(task.StateRunning, s.Status.Reason, s.emit(task.EventStarted, nil, "the first of its %d members has started", a.Size))
	}
	if status.CostUSD == nil {
		s.Status.CostUSD = nil
	}
	if status.OnDemandCostUSD == nil {
		s.Status.OnDemandCostUSD = nil
	}
	if member.Over() {
		a.Live = slices.Delete(a.Live, at, at+1)
		s.count(member)
		return
	}
	l := &a.Live[at]
	l.State, l.Cost, l.OnDemand = status.State, *cmp.Or(status.CostUSD, new(0.0)), *cmp.Or(status.OnDemandCostUSD, new(0.0))
	if s.Ending != "" {
		l.Untold = l.Untold && !status.State.Final() && member.Ending != task.ReasonCancelled && (s.Ending != task.ReasonBudget || member.Ending == "" || !member.Member.Purse.Last)
	} else if purse := member.Member.Purse; purse.Grant == l.Purse.Grant {
		if l.Untold = false; purse.Need > 0 {
			l.Purse.Need, l.Purse.Share, a.Need = purse.Need, member.Spent, purse.Need
		}
	}
}

// count adds a member that has ended to the totals.
func (s *step) count(member *Task) {
	status := member.Status
	s.Spent, s.SpentOnDemand = s.Spent+member.Spent, s.SpentOnDemand+member.SpentOnDemand
	s.Status.Attempts, s.Status.Checkpoints = s.Status.Attempts+status.Attempts, s.Status.Checkpoints+status.Checkpoints
	s.Status.Preemptions += status.Preemptions
	s.Told.Preemptions = s.Status.Preemptions // the member has announced them
	for _, warning := range status.Warnings[:min(len(status.Warnings), maxWarnings-len(s.Status.Warnings))] {
		s.warn(nil, status.ID+": "+warning)
	}
	s.countEnd(status.ID, status.State, Failure{status.Reason, status.ExitCode, status.Message})
	if s.Ending == "" && (status.Reason == task.ReasonBudget || status.Reason == task.ReasonNoPool) {
		s.stop(status.Reason) // the others would fare no better
	}
}

func (s *step) countEnd(id string, state task.State, how Failure) {
	a := s.Array
	if a.Ended[state]++; state == task.StateSucceeded || s.Ending != "" {
		return
	}
	how.Message = id + ": " + how.Message
	if a.Failure = cmp.Or(a.Failure, &how); a.unsuccessful() <= maxFailureEvents {
		e := s.emit(task.EventMemberFailed, nil, "%s", how.Message)
		e.Reason, e.ExitCode = how.Reason, how.ExitCode
	}
}

func (a *Array) unsuccessful() int {
	return a.Ended[task.StateFailed] + a.Ended[task.StateRejected] + a.Ended[task.StateCancelled]
}

func (s *step) makeMember(c Candidate) {
	a, purse := s.Array, s.firstPurse()
	if a.Made++; c.Taken {
		s.countEnd(derive.MemberID(s.Status.ID, c.Index), task.StateRejected, Failure{Reason: task.ReasonIDConflict, Message: "another task has this id, so the member was not run"})
		return
	}
	out := Step(Task{}, born{&s.Task, c, purse}, s.now, s.timing)
	if s.out.Members = append(s.out.Members, out); out.Task.Over() {
		s.count(&out.Task)
		return
	}
	if len(a.Live) == 0 {
		a.LookAt = s.now.Add(s.timing.Tend)
	}
	a.Live = append(a.Live, Live{Index: c.Index, State: out.Task.Status.State, Purse: purse})
}

// stopMembers begins an array's end.
func (s *step) stopMembers() {
	for i := range s.Array.Live {
		s.Array.Live[i].Untold = true
	}
	if len(s.Array.Live) > 0 {
		s.enter(s.Status.State, s.Ending, s.emit(task.EventStopping, nil, "stopping its members (%s)", s.Ending))
	}
}

func (s *step) endArrayIfDue() {
	a := s.Array
	switch {
	case len(a.Live) > 0 || s.Ending == "" && a.Made < a.Size:
	case s.Ending == task.ReasonCancelled:
		s.end(task.StateCancelled, task.ReasonCancelled, "cancelled")
	case s.Ending == task.ReasonBudget:
		s.end(task.StateFailed, task.ReasonBudget, "stopped within its budget: %s of %s is spent, and %d of %d members have succeeded; `stint resume` goes on with the rest",
			dollars(s.Spent), dollars(s.Rules.Budget), a.Ended[task.StateSucceeded], a.Size)
	case s.Ending == task.ReasonNoPool && s.Status.Attempts == 0:
		s.end(task.StateRejected, task.ReasonNoPool, "%s", a.Failure.Message)
	case a.Failure != nil:
		s.Status.ExitCode = a.Failure.ExitCode
		s.end(task.StateFailed, a.Failure.Reason, "%d of %d members did not succeed; the first was %s", a.Size-a.Ended[task.StateSucceeded], a.Size, a.Failure.Message)
	default:
		s.Status.ExitCode = new(0)
		s.end(task.StateSucceeded, "", "all %d members succeeded", a.Size)
	}
}

// unmadeState is that of the members that are not made: they share the end of an array that stopped early.
func (t *Task) unmadeState() task.State {
	if t.Status.State.Final() {
		return t.Status.State
	}
	return task.StateQueued
}

func (s *step) countMembers() {
	if s.Array == nil {
		return
	}
	s.Status.Members = map[task.State]int{}
	for _, state := range task.States() {
		s.Status.Members[state] = s.Array.Ended[state]
	}
	for _, l := range s.Array.Live {
		s.Status.Members[l.State]++
	}
	s.Status.Members[s.unmadeState()] += s.Array.Size - s.Array.Made
	if s.Status.State == task.StateRunning && s.Ending == "" {
		s.Status.Message = fmt.Sprintf("%d of %d members have ended", s.Array.Made-len(s.Array.Live), s.Array.Size)
	}
}

// Deleted notes how many members have gone with an array's expiry.
type Deleted int

func (in Deleted) apply(s *step) error {
	s.Array.Expiring, s.Array.Deleted = true, max(s.Array.Deleted, int(in))
	return nil
}
