package lifecycle

import (
	"cmp"
	"slices"
	"time"

	"github.com/stint-run/stint/internal/protocol/agentapi"
	"github.com/stint-run/stint/shared/task"
)

const (
	// By default a task keeps its last keptLast checkpoints, and older ones up to keptAtMost in all.
	keptLast, keptAtMost = 3, 20
	// The older ones are one from each of the last two spans of spanFactor numbers, then of its square, and so on.
	spanFactor = 4
)

// isTrusted is false for a checkpoint that a failing attempt has made, or one that may yet turn out to be failing.
func isTrusted(m *Machine, saved agentapi.Saved) bool {
	switch saved.Kind {
	case task.CheckpointFailure:
		return false
	case task.CheckpointSuccess:
		return true
	case task.CheckpointStop:
		return len(saved.Caught) == 0
	}
	return m.Restored == 0 || time.Duration(saved.Worked) >= agentapi.Probation
}

// worthKeeping returns the checkpoints to keep, newest first.
func (t *Task) worthKeeping() []Checkpoint {
	last := cmp.Or(t.Rules.Keep, keptLast)
	keep := map[int]bool{}
	keepLast := func(count int, match func(Checkpoint) bool) {
		for _, c := range t.Checkpoints {
			if count > 0 && match(c) {
				keep[c.Number] = true
				count--
			}
		}
	}
	keepLast(last, func(Checkpoint) bool { return true })
	// A failing attempt does not push the good ones out. Those of the first release count as good.
	keepLast(last, func(c Checkpoint) bool {
		return c.Number > 0 && (c.Number <= t.Trusted || t.Trusted == 0 && c.Kind == "")
	})
	if t.saved().Kind != task.CheckpointSuccess {
		// There is always a way back, and after a rollback a way forward again.
		keepLast(1, func(c Checkpoint) bool { return c.Number > 0 && c.isClean() })
		if holder := t.Holder(); holder != nil && holder.RestoredCaught && t.Trusted <= holder.Restored {
			keepLast(1, func(c Checkpoint) bool { return c.Number == holder.Restored })
			keepLast(1, func(c Checkpoint) bool { return c.isWayBackFrom(holder.Restored) })
		}
	}
	keepLast(1, func(c Checkpoint) bool { return t.Dropped != 0 && c.Number == t.Dropped })
	if t.Rules.Keep == 0 {
		t.keepOlder(keep)
	}
	return slices.DeleteFunc(slices.Clone(t.Checkpoints), func(c Checkpoint) bool { return !keep[c.Number] })
}

// keepOlder adds checkpoints that are ever further apart. A span is stood for by its oldest clean
// checkpoint, which also stands for the smaller span that it is in. So it has not been let go earlier.
func (t *Task) keepOlder(keep map[int]bool) {
	newest := t.saved().Number
	for span := spanFactor; span <= newest; span *= spanFactor {
		for index := newest / span; index >= max(newest/span-1, 1); index-- {
			if c, found := t.firstOfSpan(index*span, (index+1)*span); found && len(keep) < keptAtMost {
				keep[c.Number] = true
			}
		}
	}
}

func (t *Task) firstOfSpan(from, to int) (Checkpoint, bool) {
	for _, c := range slices.Backward(t.Checkpoints) {
		if c.Number >= from && c.Number < to && c.isClean() && c.Kind != task.CheckpointFailure {
			return c, true
		}
	}
	return Checkpoint{}, false
}
