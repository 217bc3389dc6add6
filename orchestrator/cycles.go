package orchestrator

import (
	"context"
	"slices"

	"github.com/stint-run/stint/internal/spec/derive"
	"github.com/stint-run/stint/orchestrator/internal/array"
	"github.com/stint-run/stint/orchestrator/internal/record"
)

// maxWalk is the most tasks that a search through dependencies reads.
// The client finds a cycle of any length within one file.
const maxWalk = 2000

// findCycle returns a path from the task through those that it waits for and back to itself, or nil.
// Whichever task of a cycle joins its gates last finds the cycle.
func (v *visit) findCycle(ctx context.Context) ([]string, error) {
	self := []string{v.id()}
	if v.task.Member() != nil {
		self = append(self, v.task.Status.MemberOf)
	}
	// A task that nobody waits for is in no cycle. An array is waited for through its members too.
	mayBeAwaited := v.task.Array != nil
	for _, id := range self {
		_, err := v.d.Store.Get(ctx, record.Gates.Key(id))
		if ignoreNotFound(err) != nil {
			return nil, err
		}
		mayBeAwaited = mayBeAwaited || err == nil
	}
	if !mayBeAwaited {
		return nil, nil
	}
	seen := map[string]bool{}
	for paths := [][]string{self[:1]}; len(paths) > 0 && len(seen) < maxWalk; paths = paths[1:] {
		path := paths[0]
		awaited, err := v.awaitedBy(ctx, path[len(path)-1])
		if err != nil {
			return nil, err
		}
		for _, id := range awaited {
			longer := append(slices.Clip(path), id)
			if slices.Contains(self, id) {
				return longer, nil
			}
			if !seen[id] {
				seen[id] = true
				paths = append(paths, longer)
			}
		}
	}
	return nil, nil
}

func (e *Engine) awaitedBy(ctx context.Context, id string) ([]string, error) {
	v, err := e.locate(ctx, id)
	if err != nil {
		return nil, ignoreNotFound(err)
	}
	return v.awaitedIDs(), nil
}

// awaitedIDs returns the ids that a task waits for. An array also waits for its members, of which only those
// that are waiting themselves are returned. A member that is not made waits for its array, if that waits to begin.
func (v *visit) awaitedIDs() (ids []string) {
	if v.isUnmade() && len(v.unmadeOf.Awaits.Tasks) > 0 {
		return []string{v.unmadeOf.Status.ID}
	}
	for _, a := range v.task.Awaits.Tasks {
		ids = append(ids, a.ID)
	}
	if v.task.Array == nil {
		return ids
	}
	for _, member := range v.task.Array.Live {
		if member.Wait == array.WaitsForTasks || member.Wait == array.Parked {
			ids = append(ids, derive.MemberID(v.id(), member.Index))
		}
	}
	return ids
}
