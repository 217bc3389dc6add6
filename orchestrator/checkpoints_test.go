package orchestrator

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/protocol/agentapi"
	"github.com/stint-run/stint/internal/protocol/userapi"
	"github.com/stint-run/stint/internal/protocol/wire"
	. "github.com/stint-run/stint/internal/testing/testkit"
	"github.com/stint-run/stint/shared/task"
)

func (r *rig) kept() (numbers []int) {
	for _, c := range Must(r.peek().Checkpoints(r.ctx, "t")).Checkpoints {
		numbers = append(numbers, c.Number)
	}
	return numbers
}

func TestOlderCheckpointsAreKeptEverFurtherApart(t *testing.T) {
	r := newRig(t)
	vm := r.running("t")
	want := map[int][]int{
		3: {1, 2, 3}, 10: {4, 8, 9, 10}, 60: {32, 48, 56, 58, 59, 60},
		1100: {768, 1024, 1072, 1088, 1096, 1098, 1099, 1100},
	}
	for n := 1; n <= 1100; n++ {
		OK(t, r.commit(vm))
		if want[n] != nil {
			Equal(t, r.kept(), want[n])
		}
	}
}

func TestTheNewestCleanCheckpointIsKeptHoweverFewAreAskedFor(t *testing.T) {
	r := newRig(t)
	Must(r.submit(`{script: x, checkpoint: {keep: 1}}`))
	r.deliver()
	vm := r.Cloud.VMs[0]
	Must(r.hello(vm, "boot"))
	OK(t, r.start(vm))
	OK(t, r.commit(vm))
	r.caught = []string{"model"}
	for range 5 {
		OK(t, r.commit(vm))
	}
	Equal(t, r.kept(), []int{1, 6})
	r.caught = nil
	OK(t, r.commit(vm))
	Equal(t, r.kept(), []int{7})
}

func TestARequestForACheckpointAlwaysGetsAnAnswer(t *testing.T) {
	r := newRig(t)
	vm, users, agents := r.running("t"), r.engine.Users(), r.engine.Agents()
	requests := func() userapi.CheckpointRequests { return Must(users.Checkpoints(r.ctx, "t")).Requests }
	Must(users.RequestCheckpoint(r.ctx, "t"))
	Equal(t, Must(agents.Heartbeat(r.ctx, vm.Owner, agentapi.Heartbeat{})).Checkpoint, 1)
	OK(t, r.commit(vm)) // it was begun before the request
	Equal(t, requests(), userapi.CheckpointRequests{Asked: 1})
	saved := r.nextSave(vm)
	saved.Request = 1
	Equal(t, Must(agents.Commit(r.ctx, vm.Owner, *saved)).Checkpoint, 0)
	Equal(t, requests(), userapi.CheckpointRequests{Asked: 1, Answered: 1, Number: 2})

	Must(users.RequestCheckpoint(r.ctx, "t"))
	Must(agents.Heartbeat(r.ctx, vm.Owner, agentapi.Heartbeat{
		Failure: &agentapi.SaveFailure{Save: 3, Message: "full", Request: 2},
	}))
	Equal(t, requests(), userapi.CheckpointRequests{Asked: 2, Answered: 2, Failure: "full"})

	Must(users.RequestCheckpoint(r.ctx, "t"))
	Must(users.Preempt(r.ctx, "t", userapi.Drill{Hard: true}))
	Equal(t, requests(), userapi.CheckpointRequests{Asked: 3, Answered: 3, Failure: "the attempt ended first"})

	r.deliver()
	old := r.Cloud.VMs[1]
	welcome := Must(agents.Hello(r.ctx, old.Owner, agentapi.Hello{Boot: "first release"}))
	Must(agents.Start(r.ctx, old.Owner, agentapi.Start{Restored: welcome.Assignment.Checkpoints[0].Key}))
	_, err := users.RequestCheckpoint(r.ctx, "t")
	Contains(t, err.Error(), "takes no checkpoint on request")
}

func TestASharedUploadGoesWithItsLastTask(t *testing.T) {
	const id = "0123456789abcdef"
	r := newRig(t)
	users := r.engine.Users()
	prefix := Must(users.OpenUpload(r.ctx, id, userapi.NewUpload{Shared: true})).Prefix
	OK(t, r.Bucket.Put(r.ctx, prefix+"0", nil))
	submit := func(n int) error {
		spec := task.Spec{ID: fmt.Sprint("t", n), Script: "x"}
		_, _, err := users.Submit(r.ctx, userapi.Submission{
			Spec: spec, SharedUpload: id, Workdir: strings.Repeat("a", 64),
		})
		return err
	}
	for _, n := range []int{0, 1, 1} { // a repeated submission is no further user
		OK(t, submit(n))
	}
	_, err := users.UploadGrants(r.ctx, id, wire.GrantRequest{Method: "PUT", Keys: []string{prefix + "9"}})
	Equal(t, wire.AsError(err).Code, wire.CodeConflict)

	for n, left := range []int{1, 0} {
		Must(users.Cancel(r.ctx, fmt.Sprint("t", n)))
		r.deliver()
		r.now = r.now.Add(31 * 24 * time.Hour)
		for range 2 {
			OK(t, r.engine.Sweep(r.ctx))
		}
		_, err := users.Status(r.ctx, fmt.Sprint("t", n))
		Equal(t, wire.AsError(err).Code, wire.CodeNotFound)
		Equal(t, len(Must(r.Bucket.List(r.ctx, prefix))), left)
	}
	Equal(t, wire.AsError(submit(2)).Code, wire.CodeConflict)
}

func TestOnlyReadersThatKnowPagedManifestsGetThem(t *testing.T) {
	r := newRig(t)
	for id, format := range map[string]int{"old": 0, "new": 2, "newer": 3} {
		_, _, err := r.engine.Users().Submit(r.ctx,
			userapi.Submission{Spec: task.Spec{ID: id, Script: "x"}, ManifestFormat: format})
		OK(t, err)
	}
	OK(t, r.engine.Intake(r.ctx, port.Message{ID: "queued", Body: []byte("script: x")}))
	r.deliver()
	got := map[string]string{}
	for _, vm := range r.Cloud.VMs {
		work := Must(r.engine.Agents().Hello(r.ctx, vm.Owner, agentapi.Hello{Boot: "boot"})).Assignment
		got[work.Task] = fmt.Sprint(work.ManifestFormat, work.PlainLast)
	}
	Equal(t, got, map[string]string{"old": "0 false", "new": "2 false", "newer": "2 false", "queued": "2 true"})
}

func TestALengthenedIntervalGetsAnEventEachTimeItDoubles(t *testing.T) {
	r := newRig(t)
	vm := r.running("t")
	for _, held := range []time.Duration{4 * time.Second, 5 * time.Second, 9 * time.Second} {
		saved := r.nextSave(vm)
		saved.Held, saved.Interval = task.Duration(held), task.Duration(19*held)
		Must(r.engine.Agents().Commit(r.ctx, vm.Owner, *saved))
		r.saves[vm]++
		r.lastKey[vm] = Must(r.peek().Files(r.ctx, "t")).Checkpoint.Key
	}
	var told []string
	for _, e := range Must(r.peek().Events(r.ctx, "t", 0, 100)).Events {
		if e.Type == task.EventCheckpointSlowed {
			told = append(told, strings.Split(e.Message, ";")[0])
		}
	}
	Equal(t, told, []string{
		"the script was paused for 4s, so checkpoints are now about 1m16s apart",
		"the script was paused for 9s, so checkpoints are now about 2m51s apart",
	})
}
