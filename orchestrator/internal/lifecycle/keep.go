package lifecycle

import (
	"cmp"
	"slices"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/shared/task"
)

const (
	// By default a task keeps its last keptLast checkpoints, and older ones up to keptAtMost in all.
	keptLast, keptAtMost = 3, 20
	// To choose the older ones, the numbers are cut into spans of spanFactor, then of its square, and so on.
	// One checkpoint is kept from each of the last two spans of each length.
	spanFactor = 4
)

// isTrusted is false for a checkpoint of an attempt that has failed, or that may yet turn out to be failing.
func isTrusted(a *Attempt, saved Saved) bool {
	switch saved.Kind {
	case task.CheckpointFailure:
		return false
	case task.CheckpointSuccess:
		return true
	case task.CheckpointStop:
		return len(saved.Caught) == 0
	}
	return a.Restored == 0 || saved.Worked >= port.Probation
}

// checkpointsWorthKeeping returns the checkpoints to keep, newest first.
func (t *Task) checkpointsWorthKeeping() []Checkpoint {
	all := &t.Checkpoints
	keep := map[int]bool{}
	keepLast := func(count int, match func(Checkpoint) bool) {
		for _, c := range all.Kept {
			if count > 0 && match(c) {
				keep[c.Number] = true
				count--
			}
		}
	}
	count := cmp.Or(t.Rules.Keep, keptLast)
	keepLast(count, func(Checkpoint) bool { return true })
	// A failing attempt does not push the good checkpoints out.
	// Those of the first release, which have no kind, count as good.
	keepLast(count, func(c Checkpoint) bool {
		return c.Number > 0 && (c.Number <= all.Trusted || all.Trusted == 0 && c.Kind == "")
	})
	if all.newest().Kind != task.CheckpointSuccess {
		// There is always a clean checkpoint to go back to.
		keepLast(1, func(c Checkpoint) bool { return c.Number > 0 && c.isClean() })
		// An attempt that may yet be rolled back needs what it restored, and the way back from there.
		if holder := t.Holder(); holder != nil && holder.RestoredUnclean && all.Trusted <= holder.Restored {
			keepLast(1, func(c Checkpoint) bool { return c.Number == holder.Restored })
			keepLast(1, func(c Checkpoint) bool { return c.isWayBackFrom(holder.Restored) })
		}
	}
	keepLast(1, func(c Checkpoint) bool { return all.Dropped != 0 && c.Number == all.Dropped })
	if t.Rules.Keep == 0 {
		all.keepOlder(keep)
	}
	return slices.DeleteFunc(slices.Clone(all.Kept), func(c Checkpoint) bool { return !keep[c.Number] })
}

// keepOlder adds checkpoints that are ever further apart. From each span it keeps the oldest clean checkpoint.
// That one is also the oldest of a shorter span, so it has not been let go before.
func (c *Checkpoints) keepOlder(keep map[int]bool) {
	newest := c.newest().Number
	for span := spanFactor; span <= newest; span *= spanFactor {
		for index := newest / span; index >= max(newest/span-1, 1); index-- {
			oldest, found := c.oldestCleanBetween(index*span, (index+1)*span)
			if found && len(keep) < keptAtMost {
				keep[oldest.Number] = true
			}
		}
	}
}

func (c *Checkpoints) oldestCleanBetween(from, to int) (Checkpoint, bool) {
	for _, kept := range slices.Backward(c.Kept) {
		if kept.Number >= from && kept.Number < to && kept.isClean() && kept.Kind != task.CheckpointFailure {
			return kept, true
		}
	}
	return Checkpoint{}, false
}
