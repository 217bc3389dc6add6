package orchestrator

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/protocol/userapi"
	"github.com/stint-run/stint/internal/protocol/wire"
	. "github.com/stint-run/stint/internal/testing/testkit"
	"github.com/stint-run/stint/orchestrator/internal/record"
	"github.com/stint-run/stint/shared/task"
)

const day = 24 * time.Hour

func (r *rig) sweepAfter(d time.Duration) {
	r.now = r.now.Add(d)
	OK(r.t, r.engine.Sweep(r.ctx))
}

func (r *rig) exists(id string) bool {
	_, err := r.peek().Status(r.ctx, id)
	return err == nil
}

// resumeAs submits a task again under another id, to go on from where it ended.
func (r *rig) resumeAs(id, from string) error {
	spec := Must(task.Parse(Must(r.peek().Spec(r.ctx, from))))
	spec.ID = id
	_, _, err := r.engine.Users().Submit(r.ctx, userapi.Submission{Spec: spec, Resume: from})
	r.deliver()
	return err
}

func fails(string) int { return 1 }

func TestABacklogOfExpiredTasksKeepsTheSweepFromNothingElse(t *testing.T) {
	const backlog = 3000
	r := newRig(t)
	for i := range backlog {
		OK(t, r.engine.Intake(r.ctx, port.Message{ID: fmt.Sprint("old", i), Body: []byte("junk")}))
	}
	r.now = r.now.Add(31 * day)
	r.running("silent-for-long")
	r.now = r.now.Add(time.Hour)
	Must(r.submit("{id: timer-lost, script: x}"))
	r.queue = nil
	orphan := port.Launch{
		Owner: port.Owner{Task: "gone", UID: "gone", Launch: 1}, Boot: port.Boot{StopAt: r.now.Add(day)},
	}
	Must(r.Cloud.Launch(r.ctx, orphan))
	r.Intake.Dead = []port.Message{{ID: "dead", Body: []byte("script: x")}}

	// Each call takes a tenth of a second, and the function dies after its time.
	const limit = 280 * time.Second
	diesAt := r.now.Add(limit)
	r.around = func(_ string, do func() error) error {
		r.now = r.now.Add(100 * time.Millisecond)
		if r.now.After(diesAt) {
			return errDown
		}
		return do()
	}
	ctx, cancel := context.WithTimeout(r.ctx, limit)
	defer cancel()
	report, _ := r.engine.Users().Sweep(ctx, false) // the function dies before it can report its last failures
	Equal(t, report.TasksDeleted > 0, true)
	report.TasksDeleted = 0
	Equal(t, report, userapi.SweepReport{TasksWoken: 2, MachinesReleased: 1, DeadLetters: 1})

	r.around = nil
	OK(t, r.engine.Sweep(r.ctx))
	Equal(t, r.Store.Len(record.Tasks.Name), 3)
}

func TestNoFailingJobOfTheSweepStopsAnother(t *testing.T) {
	for _, failing := range []string{"store.Due", "queue.Redrive"} {
		r := newRig(t)
		orphan := port.Launch{
			Owner: port.Owner{Task: "gone", UID: "gone", Launch: 1}, Boot: port.Boot{StopAt: r.now.Add(day)},
		}
		Must(r.Cloud.Launch(r.ctx, orphan))
		r.around = func(call string, do func() error) error {
			if call == failing {
				return errDown
			}
			return do()
		}
		Is(t, r.engine.Sweep(r.ctx), errDown)
		Equal(t, r.liveMachines(), 0)
	}
}

func TestAMemberExpiresWhenItsArrayDoes(t *testing.T) {
	r := newRig(t)
	r.Announcer.OnAnnounce = func(_ port.News, status task.Status) {
		Equal(t, status.ExpiresAt == nil, status.ID != "a")
	}
	r.submitAll("{id: a, script: x, timeout: 100d, array: {count: 2}}")
	OK(t, r.finish(r.boot(r.Cloud.VMs[0]), 1, "", 0))
	last := r.boot(r.Cloud.VMs[1])
	r.deliver()
	checkShown := func(want *time.Time) {
		t.Helper()
		listed := Must(r.peek().List(r.ctx, userapi.TaskQuery{Search: "a-0", Limit: 1})).Tasks[0]
		member := Must(r.peek().Members(r.ctx, "a", 0, 1)).Tasks[0]
		cancelled := Must(r.engine.Users().Cancel(r.ctx, "a-0"))
		for _, status := range []task.Status{r.status("a-0"), listed, member, cancelled} {
			Equal(t, status.ExpiresAt, want)
		}
	}
	checkShown(nil)
	r.now = r.now.Add(40 * day)
	OK(t, r.finish(last, 0, "", 0))
	r.deliver()
	checkShown(new(r.now.Add(30 * day)))
	OK(t, r.resumeAs("again", "a-0"))
}

func TestATaskForgetsBorrowersThatHaveExpired(t *testing.T) {
	r := newRig(t)
	r.submitAll("{id: t, script: x}")
	r.work(fails)
	for i := range 99 {
		OK(t, r.resumeAs(fmt.Sprint("early", i), "t"))
		r.work(fails)
	}
	r.now = r.now.Add(20 * day)
	OK(t, r.resumeAs("late", "t"))
	r.work(fails)
	r.sweepAfter(11 * day)
	OK(t, r.resumeAs("one-more", "t"))
	r.sweepAfter(2 * day)
	Equal(t, len(Must(record.Tasks.Get(r.ctx, r.Store, "t")).Value.Borrowers), 2)
}

func TestResultsStayForMembersThatAreNotMadeYet(t *testing.T) {
	r := newRig(t)
	r.submitAll("{id: early, script: x}", "{id: late, script: x}", "{id: parts, script: x, array: {count: 2}}",
		"{id: unused, script: x}")
	r.work(succeeds)
	r.submitAll(chain("a", 1, ", timeout: 100d", "early", "late", "parts-1"))
	first := r.boot(r.newestVM())
	reader := Must(record.Readers.Get(r.ctx, r.Store, Must(record.Tasks.Get(r.ctx, r.Store, "a")).Value.UID))
	OK(t, r.Store.Commit(r.ctx, port.Commit{Writes: []port.Write{reader.Delete()}})) // the first release wrote none
	r.wait(2 * time.Minute)
	r.sweepAfter(40 * day)
	Equal(t, r.exists("unused"), false)
	OK(t, r.finish(first, 0, "", 0))
	r.workFor(time.Minute)
	Equal(t, r.ending("a"), "succeeded : all 3 members succeeded")

	r.sweepAfter(40 * day)
	Equal(t, r.Store.Len(record.Tasks.Name)+r.Store.Len("reader"), 0)
}

func TestResumeSaysAtOnceThatAnInputHasExpired(t *testing.T) {
	for name, c := range map[string]struct{ text, refusal string }{
		"an input": {
			"{id: t, script: x, inputs: [{from: 'task:old', to: in}]}", "its input task:old has expired",
		},
		"a member's input":               {chain("t", 2, "", "new", "old"), "its input task:old has expired"},
		"only a finished member's input": {chain("t", 2, "", "old", "new"), ""},
		"a task that it only came after": {"{id: t, script: x, after: old}", ""},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.submitAll("{id: old, script: x}")
			r.work(succeeds)
			r.now = r.now.Add(20 * day)
			r.submitAll("{id: new, script: x}", c.text)
			r.work(func(id string) int { return strings.Count(" t t-1 ", " "+id+" ") })
			r.sweepAfter(11 * day)

			err := r.resumeAs("again", "t")
			if c.refusal != "" {
				Equal(t, wire.Is(err, wire.CodeConflict), true)
				Contains(t, err.Error(), c.refusal)
				return
			}
			OK(t, err)
			r.work(succeeds)
			Equal(t, r.status("again").State, task.StateSucceeded)
		})
	}
}
