package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/stint-run/stint/internal/testing/testkit"
	"github.com/stint-run/stint/internal/testing/vmtest"
	"github.com/stint-run/stint/shared/client"
	"github.com/stint-run/stint/shared/task"
)

func TestASweepUnderAQuotaWithPreemptionsFeedsASum(t *testing.T) {
	t.Parallel()
	const members, quota = 200, 8
	h, dir := newHome(t), t.TempDir()
	WriteFiles(t, string(h), map[string]string{
		"config.yaml": fmt.Sprintf("quotas: [{name: team, machines: %d}]", quota),
	})
	sum := task.Spec{
		ID: "sum", Quota: "team", Script: vmtest.Sum, Outputs: []string{"sum"},
		Inputs: []task.Input{{From: task.Remote{URL: "task:squares"}, To: "parts"}},
	}
	WriteFiles(t, dir, map[string]string{
		"tasks.yaml": "---\n" + string(Must(json.Marshal(sum))) + "\n---\n" + vmtest.Squares(members),
	})
	Equal(t, h.run(t, "submit", dir+"/tasks.yaml"), "sum\nsquares\n")

	// The machines' folders are counted as the sweep runs, and the events afterwards.
	most, watched, ended := 0, make(chan struct{}), make(chan struct{})
	go func() {
		defer close(watched)
		for ticker := time.Tick(50 * time.Millisecond); ; {
			select {
			case <-ended:
				return
			case <-ticker:
				most = max(most, len(Must(os.ReadDir(string(h)+"/local/machines"))))
			}
		}
	}()
	status := vmtest.PreemptAtRandom(t, h.client(), true, 100*time.Millisecond)
	close(ended)
	<-watched
	h.run(t, "wait", "sum")
	h.run(t, "pull", "sum", dir)
	Equal(t, string(Must(os.ReadFile(dir+"/sum"))), fmt.Sprintln((members-1)*members*(2*members-1)/6))
	if byEvents := mostMachines(t, h.client()); most > quota || byEvents != quota || status.Preemptions < members/5 {
		t.Errorf("%d machines were seen at once, and %d by the events; there were %d preemptions",
			most, byEvents, status.Preemptions)
	}
	t.Logf("%d preemptions, and at most %d machines", status.Preemptions, most)
}

func mostMachines(t *testing.T, c *client.Client) (most int) {
	var changes []task.Event
	for member, err := range c.Members(t.Context(), "squares") {
		for event, err := range c.Events(t.Context(), Must(member, err).ID, client.EventOptions{}) {
			OK(t, err)
			if event.Type == task.EventLaunched || event.Type == task.EventReleased {
				changes = append(changes, event)
			}
		}
	}
	slices.SortFunc(changes, func(a, b task.Event) int {
		return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(b.Type, a.Type))
	})
	live := 0
	for _, event := range changes {
		live += map[task.EventType]int{task.EventLaunched: 1, task.EventReleased: -1}[event.Type]
		most = max(most, live)
	}
	return most
}

func TestTheExamplesOfWorkloads(t *testing.T) {
	t.Parallel()
	h, out := newHome(t), t.TempDir()
	WriteFiles(t, string(h), map[string]string{
		"config.yaml": string(Must(os.ReadFile("../../examples/quotas/stint.config.yaml"))),
	})
	h.run(t, "submit", "../../examples/pipeline/tasks.yaml")
	logs := h.run(t, "run", "../../examples/sweep/task.yaml", "--output", out)
	Equal(t, strings.Count(logs, "==> "), 12)
	Equal(t, string(Must(os.ReadFile(out+"/7/loss.txt"))), "0.000000 lr=0.1 steps=100\n")
	Equal(t, h.run(t, "logs", "primes-total", "--follow"), "9592\n")
	h.run(t, "run", "../../examples/quotas/task.yaml", "--target", "local", "--id", "gpu")
	Contains(t, h.run(t, "status", "gpu"), "cheap", "vision")
}
