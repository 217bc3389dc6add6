package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/stint-run/stint/internal/spec/derive"
)

// order returns the indexes of the file's tasks, each after the tasks that it waits for. If there is a cycle, the error
// shows it.
func (f *taskFile) order() (order []int, err error) {
	byID := map[string]int{}
	for i, spec := range slices.Backward(f.specs) {
		byID[spec.ID] = i
	}
	const unseen, onTheWay, placed = 0, 1, 2
	marks := make([]int, len(f.specs))
	var way []string
	var place func(i int)
	place = func(i int) {
		id := f.specs[i].ID
		if marks[i] == onTheWay && err == nil {
			cycle := slices.Concat(way[slices.Index(way, id):], []string{id})
			err = fmt.Errorf("%s: after: these tasks wait for each other in a cycle: %.500s",
				f.name, strings.Join(cycle, " → "))
		}
		if marks[i] != unseen {
			return
		}
		marks[i] = onTheWay
		way = append(way, id)
		for _, awaited := range f.awaited(i, byID) {
			place(awaited)
		}
		marks[i] = placed
		way = way[:len(way)-1]
		order = append(order, i)
	}
	for i := range f.specs {
		place(i)
	}
	return order, err
}

// awaited returns the indexes of the file's tasks that one task waits for. Waiting for a member counts as waiting for
// its array, and an array is taken to wait for whatever its first member does.
func (f *taskFile) awaited(index int, byID map[string]int) (indexes []int) {
	spec := f.specs[index]
	if spec.Array != nil && spec.Array.Size() > 0 {
		spec = derive.Member(spec, 0)
	}
	for _, id := range derive.Awaited(spec) {
		at, found := byID[id]
		if parent, member, shaped := derive.SplitMemberID(id); !found && shaped {
			at, found = byID[parent]
			found = found && f.specs[at].Array != nil && member < f.specs[at].Array.Size()
		}
		if found {
			indexes = append(indexes, at)
		}
	}
	return indexes
}
