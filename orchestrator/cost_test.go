package orchestrator

import (
	"context"
	"testing"
	"time"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/protocol/agentapi"
	"github.com/stint-run/stint/internal/protocol/userapi"
	"github.com/stint-run/stint/internal/protocol/wire"
	. "github.com/stint-run/stint/internal/testing/testkit"
)

// shortTask counts all that a task with a workdir, a secret and a 20 s script costs, on a
// cloud that takes a minute to boot a machine and half a minute to end one. The
// cloud's own word of that end counts as a message.
func shortTask(t testing.TB) (commits, messages int) {
	r := newRig(t)
	r.Cloud.Ending = 30 * time.Second
	r.around = func(call string, do func() error) error {
		switch call {
		case "store.Commit":
			commits++
		case "queue.Send":
			messages++
		}
		return do()
	}
	OK(t, r.withUpload("t", wire.RandomID()))
	r.deliver()
	r.wait(time.Minute)
	vm := r.Cloud.VMs[0]
	Must(r.hello(vm, "boot"))
	OK(t, r.start(vm))
	r.wait(20 * time.Second)
	OK(t, r.finish(vm, 0, "", 20*time.Second))
	r.deliver()
	r.wait(r.Cloud.Ending)
	OK(t, r.engine.Notice(context.Background(), port.Notice{Machine: vm.Seen(r.now)}))
	r.wait(time.Hour)
	Equal(t, Must(r.engine.Busy(r.ctx)), false)
	return commits, messages + 1
}

func TestAShortTaskTakesAtMostTenCommitsAndFiveMessages(t *testing.T) {
	if commits, messages := shortTask(t); commits > 10 || messages > 5 {
		t.Errorf("%d commits and %d messages", commits, messages)
	}
}

func BenchmarkShortTask(b *testing.B) {
	commits, messages := shortTask(b)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(commits), "commits")
	b.ReportMetric(float64(messages), "messages")
}

func TestCopiesOfATimerThatRaceLeaveOne(t *testing.T) {
	r := newRig(t)
	vm := r.running("t")
	timer := r.queue[0]
	r.queue, r.now = nil, timer.at
	Must(r.engine.Agents().Heartbeat(r.ctx, vm.Owner, agentapi.Heartbeat{}))
	timer, r.queue = r.queue[0], nil
	r.now = timer.at
	r.around = func(call string, do func() error) error {
		if call == "store.Commit" {
			r.around = nil
			OK(t, r.engine.Signal(r.ctx, timer.Message)) // the copy overtakes
		}
		return do()
	}
	OK(t, r.engine.Signal(r.ctx, timer.Message))
	Equal(t, len(r.queue), 1)
}

func TestASlowStartTakesNothingFromTheTimeout(t *testing.T) {
	r := newRig(t)
	Must(r.submit("{script: x, timeout: 1m}"))
	r.deliver()
	Must(r.hello(r.Cloud.VMs[0], "boot"))
	r.around = func(_ string, do func() error) error {
		r.now = r.now.Add(20 * time.Second)
		return do()
	}
	Equal(t, Must(r.engine.Agents().Start(r.ctx, r.Cloud.VMs[0].Owner, agentapi.Start{})).TimeLeft.String(), "1m")
}

func TestExpiredTasksLeaveASweepHalfItsTime(t *testing.T) {
	r := newRig(t)
	for _, id := range []string{"a", "b", "c"} {
		OK(t, r.finish(r.running(id), 0, "", 0))
		r.deliver()
	}
	r.running("live")
	r.now = r.now.Add(31 * 24 * time.Hour)
	r.around = func(call string, do func() error) error {
		if call == "store.DeleteEvents" {
			r.now = r.now.Add(time.Hour)
		}
		return do()
	}
	ctx, cancel := context.WithTimeout(r.ctx, time.Hour)
	defer cancel()
	Equal(t, Must(r.engine.Users().Sweep(ctx, false)), userapi.SweepReport{TasksWoken: 1, TasksDeleted: 1})
}
