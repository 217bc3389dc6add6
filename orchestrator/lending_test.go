package orchestrator

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stint-run/stint/internal/port"
	. "github.com/stint-run/stint/internal/testing/testkit"
	"github.com/stint-run/stint/shared/task"
)

const soldOut = "script: x, zone: west-a"

func TestTasksThatFindNoCapacityLendTheirSlots(t *testing.T) {
	for _, c := range []struct{ quota, soldOut int }{{100, 100}, {10, 100}, {1, 30}} {
		r := newRig(t)
		r.limit(c.quota)
		r.Cloud.Refuse["west-a"] = port.ErrNoCapacity
		for i := range c.soldOut {
			Must(r.submit(fmt.Sprintf("{id: gpu%d, %s}", i, soldOut)))
		}
		r.wait(10 * time.Minute)
		Must(r.submit("{id: small, script: x}"))
		r.wait(time.Minute)
		Equal(t, r.status("small").State, task.StateProvisioning)
	}
}

func TestALenderKeepsItsPlaceInLine(t *testing.T) {
	r := newRig(t)
	r.limit(1)
	r.Cloud.Refuse["west-a"] = port.ErrNoCapacity
	r.submitAll("{id: gpu, "+soldOut+"}", "{id: borrower, script: x}", "{id: later, script: x}")
	borrower := r.boot(r.waitForLaunch(time.Minute))
	r.wait(time.Hour)
	clear(r.Cloud.Refuse)
	OK(t, r.finish(borrower, 0, "", time.Hour))
	Equal(t, r.work(succeeds), []string{"gpu", "later"})
}

func TestLendingAgainAndAgainAddsNoEvents(t *testing.T) {
	r := newRig(t)
	r.limit(1)
	r.Cloud.Refuse["west-a"] = port.ErrNoCapacity
	r.submitAll("{id: a, "+soldOut+"}", "{id: b, "+soldOut+"}", "{id: c, "+soldOut+"}")
	r.wait(10 * time.Minute)
	before := r.status("a")
	r.wait(time.Hour)
	Equal(t, r.status("a").Seq, before.Seq)
	Equal(t, r.status("a").Reason, task.ReasonNoCapacity)
	Equal(t, strings.Count(r.history("a"), "lends its slot"), 1)
	if tries := r.status("a").Refusals - before.Refusals; tries < 30 {
		t.Errorf("it asked for a machine only %d times in an hour", tries)
	}
}

func TestAMomentWithoutCapacityCostsATaskNoSlot(t *testing.T) {
	r := newRig(t)
	r.limit(1)
	r.submitAll("{id: first, "+soldOut+"}", "{id: second, script: x}")
	r.Cloud.Refuse["west-a"] = port.ErrNoCapacity
	r.notice(r.boot(r.newestVM()), 0)
	r.wait(5 * time.Second)
	clear(r.Cloud.Refuse)
	Equal(t, r.waitForLaunch(time.Minute).Owner.Task, "first")
}

func TestATaskThatWaitsForAGoodPriceLendsItsSlotUnlessItsDeadlineIsNear(t *testing.T) {
	for deadline, launches := range map[string]int{"20h": 1, "110m": 0} {
		r := newRig(t)
		r.limit(1)
		r.Cloud.NoSpot = true
		r.submitAll("{id: paced, script: x, estimate: 1h, deadline: " + deadline + "}")
		r.wait(time.Minute)
		r.submitAll("{id: other, script: x, scheduling: {provisioning: on_demand}}")
		r.wait(time.Minute)
		Equal(t, r.status("other").Attempts, launches)
	}
}

func TestAYoungTaskGetsATurnThoughEachRefusalIsSlow(t *testing.T) {
	r := newRig(t)
	r.limit(2)
	r.Cloud.Refuse["west-a"], r.Cloud.Deciding = port.ErrNoCapacity, 30*time.Second
	for i := range 40 {
		r.submitAll(fmt.Sprintf("{id: gpu%d, %s}", i, soldOut))
	}
	r.submitAll("{id: small, script: x}")
	r.wait(time.Hour)
	Equal(t, r.status("small").Attempts > 0, true)
}
