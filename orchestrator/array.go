package orchestrator

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/protocol/userapi"
	"github.com/stint-run/stint/internal/protocol/wire"
	"github.com/stint-run/stint/internal/spec/derive"
	"github.com/stint-run/stint/orchestrator/internal/lifecycle"
	"github.com/stint-run/stint/shared/task"
)

// errForeign is for a member's id that another task has.
var errForeign = errors.New("another task has the member's id")

// member returns port.ErrNotFound for one that is not made.
func (v *visit) member(ctx context.Context, index int) (*visit, error) {
	m, err := v.visit(ctx, derive.MemberID(v.task.Status.ID, index))
	if err == nil && m.task.UID != lifecycle.MemberUID(v.task.UID, index) {
		return nil, errForeign
	}
	return m, err
}

func absent(err error) bool { return errors.Is(err, port.ErrNotFound) || errors.Is(err, errForeign) }

// unmade reports whether the visit is to a member that has no record, and so can only be read.
func (v *visit) unmade() bool { return v.parent != nil }

func (v *visit) unmadeMember(index int) *visit {
	return &visit{Engine: v.Engine, task: v.task.Unmade(index), parent: &v.task}
}

// locate is visit, but also finds members that are not made.
func (e *Engine) locate(ctx context.Context, id string) (*visit, error) {
	v, missing := e.visit(ctx, id)
	parentID, index, shaped := derive.SplitMemberID(id)
	if !shaped || !errors.Is(missing, port.ErrNotFound) {
		return v, missing
	}
	parent, err := e.visit(ctx, parentID)
	switch {
	case err != nil:
		return nil, err
	case parent.task.Array == nil || index >= parent.task.Array.Size:
		return nil, missing
	case index < parent.task.Array.Made: // just now
		return e.visit(ctx, id)
	}
	return parent.unmadeMember(index), nil
}

// members returns a page of an array's, and where the next begins, or 0.
func (v *visit) members(ctx context.Context, from, limit int) (page []*visit, next int, err error) {
	if v.task.Array.Expiring {
		return nil, 0, wire.Errorf(wire.CodeNotFound, "the members of %s have expired", v.task.Status.ID)
	}
	for next = from; next < min(from+limit, v.task.Array.Size); next++ {
		m := v.unmadeMember(next)
		if next < v.task.Array.Made {
			m, err = v.member(ctx, next)
		}
		if err == nil {
			page = append(page, m)
		} else if !absent(err) {
			return nil, 0, err
		}
		err = nil
	}
	if next >= v.task.Array.Size {
		next = 0
	}
	return page, next, nil
}

func (u users) Members(ctx context.Context, id string, from, limit int) (userapi.TaskPage, error) {
	page := userapi.TaskPage{Tasks: []task.Status{}}
	v, err := u.find(ctx, id)
	if err == nil && v.task.Array == nil {
		err = wire.Errorf(wire.CodeConflict, "task %s is no array", id)
	}
	if err != nil {
		return page, err
	}
	// Each has its array's name and labels, which may be long.
	members, next, err := v.members(ctx, from, min(limit, max(maxPageBytes/(len(encode(storedTask{Task: v.task.Unmade(0)}))+3000), 1)))
	for _, m := range members {
		page.Tasks = append(page.Tasks, m.task.Status)
	}
	if next > 0 {
		page.Next = strconv.Itoa(next)
	}
	return page, err
}

// tend reads the members that are due and any that poked, gives them their orders, and finds out about the next to be made.
func (v *visit) tend(ctx context.Context, poked ...int) (lifecycle.Input, error) {
	var tended lifecycle.Tended
	if len(poked) == 0 {
		poked, tended.Through = v.task.ToLook(v.now())
	}
	for _, index := range poked {
		m, err := v.member(ctx, index)
		if order := v.task.Order(index); err == nil && order != nil {
			err = m.answer(ctx, order)
		}
		if err != nil {
			return nil, err
		}
		tended.Seen = append(tended.Seen, &m.task)
	}
	if tended.Through != nil && v.task.Array.Made < v.task.Array.Size { // the quota may have changed
		spec, err := v.spec(ctx)
		if err != nil {
			return nil, err
		}
		tended.Window = lifecycle.Window(spec, v.quota(spec.Quota))
	}
	then := lifecycle.Step(v.task, tended, v.now(), v.d.Timing).Task
	for i := range then.ToMake() {
		candidate, err := v.candidate(ctx, then.Array.Made+i)
		if err != nil {
			return nil, err
		}
		tended.Next = append(tended.Next, candidate)
	}
	return tended, nil
}

func (v *visit) candidate(ctx context.Context, index int) (lifecycle.Candidate, error) {
	spec, err := v.spec(ctx)
	if err != nil {
		return lifecycle.Candidate{}, err
	}
	ofAll := derive.Awaited(spec)
	c := lifecycle.Candidate{Index: index, Awaits: slices.DeleteFunc(derive.Awaited(derive.Member(spec, index)), func(id string) bool {
		_, done := slices.BinarySearch(ofAll, id)
		return done
	})}
	if _, err = v.member(ctx, index); err != nil && !absent(err) {
		return c, err
	}
	c.Taken = errors.Is(err, errForeign)
	c.Resumes, err = v.predecessor(ctx, v.task.Array.Resumes, index)
	return c, err
}

// predecessor finds the member to go on from. An array that was itself resumed may have ended before it made that.
func (e *Engine) predecessor(ctx context.Context, from *lifecycle.Link, index int) (*lifecycle.Task, error) {
	for from != nil {
		old, err := e.visit(ctx, derive.MemberID(from.ID, index))
		if err == nil && old.task.UID == lifecycle.MemberUID(from.UID, index) {
			return &old.task, nil
		} else if ignoreNotFound(err) == nil {
			old, err = e.visit(ctx, from.ID)
		}
		if err != nil || old.task.UID != from.UID {
			return nil, ignoreNotFound(err)
		}
		from = old.task.Array.Resumes
	}
	return nil, nil
}

// poke is a member's hint to its array, which would otherwise find out at its next look.
func (v *visit) poke(ctx context.Context) error {
	return v.d.Signals.Send(ctx, encode(signal{versioned: current, Task: v.task.Status.MemberOf, Member: v.task.Status.ArrayIndex}), 0)
}

// drillTarget returns a member whose script runs, or else one that has a machine.
func (v *visit) drillTarget(ctx context.Context) (target *visit, err error) {
	const most = 100
	live := v.task.Array.Live
	for i := range min(len(live), most) {
		m, err := v.member(ctx, live[(i+int(v.now().UnixMilli()))%len(live)].Index)
		if err != nil || m.task.Status.State == task.StateRunning {
			return m, err
		}
		if m.task.Status.State == task.StateProvisioning {
			target = m
		}
	}
	if target == nil {
		err = lifecycle.ErrNoMachine
	}
	return target, err
}
