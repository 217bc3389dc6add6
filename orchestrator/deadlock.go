package orchestrator

import (
	"context"
	"slices"

	"github.com/stint-run/stint/internal/spec/derive"
	"github.com/stint-run/stint/orchestrator/internal/array"
	"github.com/stint-run/stint/orchestrator/internal/lifecycle"
)

// An array is deadlocked if every member that blocks its window waits, directly or through other tasks,
// for a member that needs a place in that window. That is no cycle of dependencies, so parking the blockers ends it.

// findDeadlock returns the members that block the window of an array, if it is deadlocked. Otherwise it returns nil.
func (e *Engine) findDeadlock(ctx context.Context, t *lifecycle.Task) ([]int, error) {
	blockers := t.Blockers()
	walk := &deadlockWalk{
		Engine: e, array: t, isFullOfParked: t.Array.IsFullOfParked(), waitsFor: map[string][]string{},
	}
	for i, index := range blockers {
		stuck, err := walk.leadsBack(ctx, derive.MemberID(t.Status.ID, index))
		// If the reads run out, the blockers that were not walked are taken to be like those that were.
		ranOut := i > 0 && len(walk.waitsFor) >= maxWalk
		if err != nil || !stuck && !ranOut {
			return nil, err
		}
	}
	return blockers, nil
}

type deadlockWalk struct {
	*Engine
	array          *lifecycle.Task
	isFullOfParked bool
	// waitsFor holds the ids that each task that has been read waits for.
	waitsFor map[string][]string
}

// leadsBack reports whether a task waits for a member that the array's blockers keep from a place.
func (w *deadlockWalk) leadsBack(ctx context.Context, start string) (bool, error) {
	seen := map[string]bool{start: true}
	for queue := []string{start}; len(queue) > 0; queue = queue[1:] {
		ids, err := w.read(ctx, queue[0])
		if err != nil {
			return false, err
		}
		if slices.ContainsFunc(ids, w.isShutOut) {
			return true, nil
		}
		for _, id := range ids {
			if !seen[id] {
				seen[id] = true
				queue = append(queue, id)
			}
		}
	}
	return false, nil
}

func (w *deadlockWalk) isShutOut(id string) bool {
	arrayID, index, mayBeMember := derive.SplitMemberID(id)
	a := w.array.Array
	if !mayBeMember || arrayID != w.array.Status.ID || index >= a.Size {
		return false
	}
	if member := a.Member(index); member != nil && !w.isFullOfParked {
		return member.Wait == array.Parked || member.Wait == array.WaitsForPlace
	}
	return index >= a.Made
}

// read returns what a task waits for.
// A member of another array that has no place also waits for the members that block that array.
func (w *deadlockWalk) read(ctx context.Context, id string) ([]string, error) {
	if ids, known := w.waitsFor[id]; known || len(w.waitsFor) >= maxWalk {
		return ids, nil
	}
	w.waitsFor[id] = nil
	v, err := w.locate(ctx, id)
	if err != nil {
		return nil, ignoreNotFound(err)
	}
	ids, other := v.awaitedIDs(), v.unmadeOf
	if member := v.task.Member(); member != nil && member.Parked && v.task.Status.MemberOf != w.array.Status.ID {
		parent, err := w.visit(ctx, v.task.Status.MemberOf)
		if err != nil {
			return nil, err
		}
		other = parent.task
	}
	if other != nil {
		for _, index := range other.Blockers() {
			ids = append(ids, derive.MemberID(other.Status.ID, index))
		}
	}
	w.waitsFor[id] = ids
	return ids, nil
}
