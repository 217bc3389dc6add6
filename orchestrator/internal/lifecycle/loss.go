package lifecycle

import (
	"github.com/stint-run/stint/orchestrator/internal/machine"
	"github.com/stint-run/stint/shared/task"
)

const (
	// maxFailedBoots is how many machines in a row may fail to boot.
	maxFailedBoots = 3
	// maxLosses ends a job that loses each of its machines before it saves anything.
	maxLosses = 10
)

// lose gives up a machine whose attempt was expected to report a result.
func (j jobStep) lose(m *machine.Machine, why string) {
	a, neverCalled := j.AttemptOn(m), m.Phase() == machine.Booting
	j.cutShort(a)
	tell := func(what string) *task.Event {
		return j.emitAbout(m, task.EventLost, "attempt %d in %s %s: %s", a.Number, m.Pool.Zone, what, why)
	}
	if a.isDraining() {
		tell("was lost before it had saved and reported")
		return
	}
	j.avoidPool(m)
	switch steady := j.steady(); {
	case steady != nil:
		steady.FailedMoves++
		tell("was lost before the task moved to it")
	case neverCalled:
		j.enter(task.StateProvisioning, task.ReasonBoot, tell("did not boot"))
		j.countFailedBoot(why)
	default:
		j.enter(task.StateProvisioning, task.ReasonLost, tell("was lost"))
		j.countLoss(why)
	}
}

func (j jobStep) countFailedBoot(why string) {
	j.Setbacks.FailedBoots++
	if j.Setbacks.FailedBoots >= maxFailedBoots {
		j.conclude(task.StateFailed, task.ReasonBoot, "%d machines in a row did not boot; the last: %s", j.Setbacks.FailedBoots, why)
	}
}

func (j jobStep) countLoss(why string) {
	j.Setbacks.Losses++
	if j.Setbacks.Losses >= maxLosses {
		j.conclude(task.StateFailed, task.ReasonLost, "%d machines were lost with no checkpoint between; the last: %s", j.Setbacks.Losses, why)
	}
}
