package orchestrator

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stint-run/stint/internal/protocol/userapi"
	"github.com/stint-run/stint/internal/protocol/wire"
	. "github.com/stint-run/stint/internal/testing/testkit"
	"github.com/stint-run/stint/orchestrator/internal/record"
	"github.com/stint-run/stint/shared/task"
)

func (r *rig) resume(id, from string) error {
	spec := task.Spec{
		ID: id, Script: "x", Estimate: task.Duration(time.Hour),
		Deadline: task.Deadline{After: task.Duration(55 * time.Minute)},
	}
	_, _, err := r.engine.Users().Submit(r.ctx, userapi.Submission{Spec: spec, Resume: from})
	return err
}

func TestAResumedTaskReadsItsFormersDataAndKeepsIt(t *testing.T) {
	r := newRig(t)
	first := r.running("first")
	Contains(t, fmt.Sprint(r.resume("second", "first")), "it is running, and only a finished task")
	r.wait(40 * time.Minute)
	OK(t, r.finish(first, 1, "", 40*time.Minute))
	r.deliver()
	key := Must(r.peek().Files(r.ctx, "first")).Checkpoint.Key
	OK(t, r.Bucket.Put(r.ctx, key, nil))

	r.now = r.now.Add(29 * 24 * time.Hour)
	OK(t, r.resume("second", "first"))
	OK(t, r.resume("second", "first"))
	Equal(t, wire.Is(r.resume("second", "other"), wire.CodeNotFound), true)
	r.deliver()
	second := r.Cloud.VMs[1]
	Must(r.hello(second, "boot"))
	OK(t, r.start(second))
	// The forty minutes count as done, so the deadline is in reach, and on spot.
	Equal(t, fmt.Sprintln(r.status("second").ResumedFrom, r.status("second").DeadlineUnreachable,
		second.Pool.Provisioning, r.lastKey[second] == key), "first false spot true\n")
	Must(r.engine.Agents().Grants(r.ctx, second.Owner, wire.GrantRequest{Method: http.MethodGet, Keys: []string{key}}))
	_, err := r.engine.Agents().Grants(r.ctx, second.Owner,
		wire.GrantRequest{Method: http.MethodPut, Keys: []string{key}})
	Equal(t, wire.Is(err, wire.CodeDenied), true)
	for range 4 { // so that it no longer keeps the borrowed checkpoint itself
		OK(t, r.commit(second))
	}
	OK(t, r.finish(second, 0, "", 0))
	r.deliver()

	sweepAfter := func(days time.Duration) string {
		r.now = r.now.Add(days * 24 * time.Hour)
		deleted := Must(r.engine.Users().Sweep(r.ctx, false)).TasksDeleted
		_, kept := r.Bucket.Object(key)
		return fmt.Sprint(deleted, kept)
	}
	Equal(t, sweepAfter(2), "0 true")
	Equal(t, r.status("first").ExpiresAt.After(r.now), true)
	r.now = r.now.Add(24*time.Hour - time.Minute)
	Contains(t, fmt.Sprint(r.resume("third", "first")), "about to")
	Equal(t, sweepAfter(28), "1 true")
	Equal(t, sweepAfter(2), "1 false")
}

func TestAPlanIsWhatTheTaskThenDoes(t *testing.T) {
	r := newRig(t)
	r.Cloud.Offered[1].Price = new(0.5)
	const text = `{"id": "t", "script": "x", "estimate": "10h", "deadline": "20h"}`
	plan := Must(r.engine.Users().Plan(r.ctx, Must(task.Parse([]byte(text)))))
	order := ""
	for _, p := range plan.Pools {
		order += fmt.Sprintln(p.Zone, p.Provisioning, *p.Price, p.Later)
	}
	Equal(t, order,
		"east-b spot 0.5 false\neast-a spot 1 true\nwest-a spot 1 true\neast-a on_demand 3 true\neast-b on_demand 3 true\nwest-a on_demand 3 true\n")
	Equal(t, fmt.Sprintf("%.2f %.2f", *plan.ExpectedCostUSD, *plan.OnDemandCostUSD), "5.05 30.25")
	Equal(t, r.Store.Len(record.Tasks.Name), 0)

	Must(r.submit(text))
	r.deliver()
	vm := r.Cloud.VMs[0]
	r.wait(6 * time.Minute)
	Must(r.hello(vm, "boot"))
	OK(t, r.start(vm))
	r.wait(54 * time.Minute)
	OK(t, r.finish(vm, 0, "", 54*time.Minute))
	r.deliver()
	status := r.status("t")
	Equal(t, fmt.Sprintln(status.Zone, *status.CostUSD, *status.OnDemandCostUSD), "east-b 0.5 3\n")
}
