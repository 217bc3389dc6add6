package lifecycle

import (
	"time"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/orchestrator/internal/machine"
)

// The property test is in a package of its own, since it stores each state through the package record.

const KeptAtMost = keptAtMost

// DueTimes returns the times of all actions and of the next rule.
func (t *Task) DueTimes(now time.Time, timing port.Timing) (all []time.Time) {
	s := t.view(now, timing)
	for _, action := range s.actions() {
		all = append(all, action.At)
	}
	if at := s.nextRuleAt(); !at.IsZero() {
		all = append(all, at)
	}
	return all
}

func (t *Task) Steady() *Attempt { return t.job().steady() }

func (t *Task) Wanted() *machine.Machine { return t.job().wanted() }
