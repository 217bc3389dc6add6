package admission

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/stint-run/stint/internal/port"
	. "github.com/stint-run/stint/internal/testing/testkit"
	"github.com/stint-run/stint/shared/task"
)

var (
	small   = Slot{Type: "m7i.large", Provisioning: task.Spot, CPUs: 2}
	large   = Slot{Type: "m7i.4xlarge", Provisioning: task.Spot, CPUs: 16}
	spotGPU = Slot{Flavor: "l4-spot", Type: "g6.xlarge", Provisioning: task.Spot, CPUs: 4, GPUs: 1}
	sureGPU = Slot{Flavor: "l4", Type: "g6.xlarge", Provisioning: task.OnDemand, CPUs: 4, GPUs: 1}
	quota   = port.Quota{Name: "q", Limits: []port.Limit{
		{Machines: new(6), CPUs: new(16)}, {Flavor: "l4-spot", GPUs: new(1)},
		{Machine: "g6.*", Provisioning: task.OnDemand, Machines: new(1)},
	}}
)

func using(slots ...Slot) Room { return Room{quota, Ledger{}.Swap(nil, slots)} }

func TestWhoseTurn(t *testing.T) {
	for name, c := range map[string]struct {
		room  Room
		heads [][]Slot
		head  int
		slot  Slot
	}{
		"the first":                              {using(), [][]Slot{{large}, {small}}, 0, large},
		"it spills to its next flavor":           {using(spotGPU), [][]Slot{{spotGPU, sureGPU}}, 0, sureGPU},
		"a small task does not pass a large one": {using(small), [][]Slot{{large}, {small}}, -1, Slot{}},
		"but one that needs something else does": {using(spotGPU), [][]Slot{{spotGPU}, {small}}, 1, small},
		"also for the last machine": {
			using(spotGPU, small, small, small, small), [][]Slot{{spotGPU}, {{Type: "tiny"}}}, 1, Slot{Type: "tiny"},
		},
		"what can never fit reserves nothing":     {using(), [][]Slot{{{CPUs: 64}}, {small}}, 1, small},
		"spot and on-demand are counted apart":    {using(sureGPU), [][]Slot{{sureGPU}, {spotGPU}}, 1, spotGPU},
		"a lowered limit holds back only its own": {using(spotGPU, spotGPU), [][]Slot{{small}}, 0, small},
	} {
		head, slot, ok := c.room.Next(c.heads)
		if !ok {
			head = -1
		}
		if head != c.head || slot != c.slot {
			t.Errorf("%s: head %d got %+v", name, head, slot)
		}
	}
}

func TestAnObstacleIsNamed(t *testing.T) {
	Equal(t, using(sureGPU).Obstacle(nil, sureGPU),
		"1 of its 1 on_demand machines of type g6.* are in use, and the task needs 1")
	Equal(t, using(sureGPU).Obstacle([]Slot{sureGPU}, sureGPU), "")
	Equal(t, using(small).Forbids(Slot{CPUs: 64}), "its limit of CPUs is 16, and the task needs 64")
}

// However many others keep coming behind it, the first in the queue
// is admitted by the time that those who were there before have left.
func TestNoLimitIsPassedAndNobodyStarves(t *testing.T) {
	kinds := rapid.SampledFrom([]Slot{small, small, large, spotGPU, sureGPU})
	Property(t, func(t *rapid.T) {
		var held []Slot
		for _, slot := range rapid.SliceOfN(kinds, 0, 12).Draw(t, "before") {
			if using(held...).Obstacle(nil, slot) == "" {
				held = append(held, slot)
			}
		}
		first, before := kinds.Draw(t, "first"), len(held)
		for {
			head, slot, ok := using(held...).Next([][]Slot{
				{first}, {kinds.Draw(t, "behind")}, {kinds.Draw(t, "behind")},
			})
			if ok {
				held = append(held, slot)
			}
			if slices.ContainsFunc(using(held...).Limits(), func(l task.QuotaLimit) bool { return l.Used > l.Limit }) {
				t.Fatalf("%v passes a limit", held)
			}
			switch {
			case ok && head == 0:
				return
			case !ok && before == 0:
				t.Fatalf("%v still waits, and only %v, which came later, run", first, held)
			case !ok:
				held, before = held[1:], before-1
			}
		}
	})
}
