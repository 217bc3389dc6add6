// Package upgrade tests that the engine takes over, on any store, the live tasks that the first release left there.
//
// testdata/format1 is all that the first release's engine had written, sent and launched at one moment.
// Never rewrite it.
package upgrade

import (
	"bytes"
	_ "embed" // for the fixture
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/protocol/userapi"
	"github.com/stint-run/stint/internal/server/gateway"
	"github.com/stint-run/stint/internal/testing/fake"
	. "github.com/stint-run/stint/internal/testing/testkit"
	"github.com/stint-run/stint/orchestrator"
	"github.com/stint-run/stint/shared/task"
)

//go:embed testdata/format1/deployment.json
var format1 []byte

type fixture struct {
	Now     time.Time
	Records []struct {
		port.Record
		Data json.RawMessage
	}
	Events []struct {
		port.Event
		Data json.RawMessage
	}
	Signals  []signal
	Machines []struct {
		port.Launch
		agent
		EndsAt    time.Time
		Preempted bool
	}
}

type signal struct {
	At   time.Time
	Body json.RawMessage
}

// agent is how far a machine's agent has come. It speaks as the agent of the first release does.
type agent struct {
	Started bool
	Saves   int
	// LastKey is the checkpoint that its workdir holds.
	LastKey  string
	finished bool
}

type deployment struct {
	t       *testing.T
	now     time.Time
	cloud   *fake.Cloud
	engine  *orchestrator.Engine
	gateway http.Handler
	signals []signal
	agents  map[*fake.VM]*agent
}

// TakeOver fills an empty store, and sees every task through to its success. The tasks are running,
// being preempted, waiting for their quota, waiting for each other, and half way through an array.
func TakeOver(t *testing.T, store port.Store) {
	d := load(t, store)
	for range 30 {
		d.deliverSignals()
		for _, vm := range d.cloud.VMs {
			d.work(vm)
		}
		d.now = d.now.Add(5 * time.Second)
	}

	users := d.engine.Users()
	results := map[string]string{}
	for _, status := range Must(users.List(t.Context(), userapi.TaskQuery{Limit: 100, NoMembers: true})).Tasks {
		results[status.ID] = fmt.Sprintf("%s after %d attempts, with %d checkpoints",
			status.State, status.Attempts, status.Checkpoints)
		Equal(t, len(Must(users.Events(t.Context(), status.ID, 0, 100)).Events), status.Seq)
		Equal(t, status.LiveMachines, 0)
	}
	const once = "succeeded after 1 attempts, with 1 checkpoints"
	Equal(t, results, map[string]string{
		"running":   "succeeded after 1 attempts, with 2 checkpoints",
		"preempted": "succeeded after 2 attempts, with 3 checkpoints",
		"array":     "succeeded after 6 attempts, with 6 checkpoints",
		"in-queue":  once, "first-in-queue": once, "after": once, "after-unmade": once,
	})
	Equal(t, len(Must(d.cloud.List(t.Context()))), 0)
	Equal(t, Must(users.Quotas(t.Context())).Quotas, []task.Quota{
		{Name: port.DefaultQuota, Limits: []task.QuotaLimit{{Resource: "machines", Limit: 5}}},
	})
}

func load(t *testing.T, store port.Store) *deployment {
	var left fixture
	OK(t, json.Unmarshal(format1, &left))
	var commit port.Commit
	for _, record := range left.Records {
		record.Record.Data = record.Data
		commit.Writes = append(commit.Writes, port.Write{Record: record.Record})
	}
	for _, event := range left.Events {
		event.Event.Data = event.Data
		commit.Events = append(commit.Events, event.Event)
	}
	OK(t, store.Commit(t.Context(), commit))

	d := &deployment{t: t, now: left.Now, signals: left.Signals, agents: map[*fake.VM]*agent{}}
	fakes := fake.NewDeployment(func() time.Time { return d.now }, "east-a", "east-b", "west-a")
	fakes.Signals.OnSend = func(body []byte, delay time.Duration) {
		d.signals = append(d.signals, signal{d.now.Add(delay), body})
	}
	d.cloud = fakes.Cloud
	for i, machine := range left.Machines {
		Must(d.cloud.Launch(t.Context(), machine.Launch))
		vm := d.cloud.VMs[i]
		vm.EndsAt, vm.Preempted = machine.EndsAt, machine.Preempted
		d.agents[vm] = &machine.agent
	}
	ports := fakes.Ports()
	ports.Store = store
	ports.Quotas[0].Limits[0].Machines = new(5)
	d.engine = orchestrator.New(ports)
	d.gateway = gateway.Handler(d.engine.Agents(), ports.Key)
	return d
}

func (d *deployment) deliverSignals() {
	for {
		i := slices.IndexFunc(d.signals, func(s signal) bool { return !s.At.After(d.now) })
		if i < 0 {
			return
		}
		body := d.signals[i].Body
		d.signals = slices.Delete(d.signals, i, i+1)
		OK(d.t, d.engine.Signal(d.t.Context(), port.Message{ID: "signal", Body: body}))
	}
}

// work makes an agent's next calls.
func (d *deployment) work(vm *fake.VM) {
	if d.agents[vm] == nil {
		d.agents[vm] = &agent{}
	}
	switch a := d.agents[vm]; {
	case a.finished || !d.now.Before(vm.EndsAt):
	case a.Started:
		stopped := ""
		if vm.Preempted {
			stopped = `"stopped":"preempted",`
		}
		d.call(vm, "heartbeat", `{"ran":"1s"}`)
		d.call(vm, "finish", fmt.Sprintf(
			`{%s"exit_code":0,"ran":"1s","saved":{"save":%d,"sha256":%q,"parent":%q,"files":1,"uploaded":0}}`,
			stopped, a.Saves+1, strings.Repeat("0", 64), a.LastKey))
		a.finished = true
	default:
		d.start(vm, a)
	}
}

func (d *deployment) start(vm *fake.VM, a *agent) {
	var welcome struct {
		Assignment *struct{ Checkpoints []struct{ Key string } }
	}
	OK(d.t, json.Unmarshal(d.call(vm, "hello", `{"boot":"boot"}`), &welcome))
	if welcome.Assignment == nil {
		return
	}
	if checkpoints := welcome.Assignment.Checkpoints; len(checkpoints) > 0 {
		a.LastKey = checkpoints[0].Key
	}
	d.call(vm, "start", fmt.Sprintf(`{"restored":%q}`, a.LastKey))
	a.Started = true
}

func (d *deployment) call(vm *fake.VM, route, body string) []byte {
	request := httptest.NewRequestWithContext(d.t.Context(), http.MethodPost, "/agent/v1/"+route,
		bytes.NewBufferString(body))
	request.Header.Set("Authorization", "Bearer "+vm.Boot.Token)
	answer := httptest.NewRecorder()
	d.gateway.ServeHTTP(answer, request)
	if answer.Code != http.StatusOK {
		d.t.Fatalf("%s of %s was refused: %s", route, vm.Owner.Task, answer.Body)
	}
	return answer.Body.Bytes()
}
