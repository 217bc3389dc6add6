package lifecycle

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/protocol/agentapi"
	. "github.com/stint-run/stint/internal/testing/testkit"
	"github.com/stint-run/stint/orchestrator/internal/placement"
	"github.com/stint-run/stint/shared/task"
)

var (
	timing = port.CloudTiming()
	market = placement.Market{Pools: []port.Pool{
		{Region: "r", Zone: "a", Provisioning: task.Spot, Price: new(1.0)}, {Region: "r", Zone: "b", Provisioning: task.Spot, Price: new(2.0)},
		{Region: "r", Zone: "a", Provisioning: task.OnDemand, Price: new(4.0)},
	}}
)

// model steps one task, and checks after each step what must always hold.
type model struct {
	t    *rapid.T
	task Task
	now  time.Time
}

func pick[V any](m *model, values ...V) V { return rapid.SampledFrom(values).Draw(m.t, "") }

func begin(t *rapid.T) *model {
	m := &model{t: t, now: time.Unix(2e9, 0).UTC()}
	spec := task.Spec{ID: "t", Timeout: task.Duration(pick(m, 5*time.Minute, 24*time.Hour)), Retry: task.Retry{Max: pick(m, 0, 2)}}
	spec.Estimate, spec.Deadline.After = task.Duration(pick(m, 0, 20*time.Minute, 2*time.Hour)), task.Duration(pick(m, 0, 0, time.Hour, 150*time.Minute))
	spec.BudgetUSD, spec.Scheduling.Provisioning = pick(m, 0, 0, 1.0, 5), pick(m, "", task.Auto)
	m.task = Step(Task{}, Submitted{Spec: spec.WithDefaults(), UID: "uid"}, m.now, timing).Task
	return m
}

func (m *model) require(holds bool, what string) {
	if !holds {
		m.t.Fatalf("%s\n%s", what, Must(json.MarshalIndent(m.task, "", " ")))
	}
}

func (m *model) step(in Input) {
	before, stored := m.task, string(Must(json.Marshal(m.task)))
	out := Step(before, in, m.now, timing)
	m.require(string(Must(json.Marshal(before))) == stored, "Step changed its argument")
	// Going on from the stored form shows that nothing lives outside it.
	m.task = Task{}
	OK(m.t, json.Unmarshal(Must(json.Marshal(out.Task)), &m.task))
	was, is := before.Status, m.task.Status

	for i, e := range out.Events {
		m.require(e.Seq == was.Seq+i+1 && !e.Time.Before(before.LastEventAt), "events are out of order")
	}
	m.require(is.Seq == was.Seq+len(out.Events), "seq is not that of the last event")
	m.require(len(out.Events) > 0 || is.State == was.State && is.Reason == was.Reason, "the state changed with no event")
	m.require(!was.State.Final() || is.State == was.State && is.Reason == was.Reason && is.Checkpoints == was.Checkpoints, "a final task changed")
	m.require(len(m.task.Checkpoints) >= min(1, len(before.Checkpoints)) && len(m.task.Checkpoints) <= keptAtMost, "kept checkpoints")
	m.require(is.State != task.StateSucceeded || len(m.task.Checkpoints) > 0, "success with no checkpoint")
	m.require(m.task.Holder() != nil || m.task.Requests.Answered == m.task.Requests.Asked, "a request for a checkpoint has no answer")
	m.require(m.task.Retries <= m.task.Rules.Retry.Max, "too many retries")
	m.require(m.task.Done() || !m.task.WakeAt.IsZero() && m.task.WakeAt.Sub(m.now) <= 6*timing.Review, "a live task has no timer")

	working := 0
	for _, machine := range m.task.Machines {
		m.require(!is.State.Final() || machine.Phase == Releasing, "a final task wants a machine")
		if machine.Phase == Working {
			working++
		}
	}
	m.require(working <= 1, "two machines hold the lease")
	m.require(is.State != task.StateRunning || working == 1, "running with no machine")
	m.require(is.State.Final() || m.task.steady() == nil || is.State == task.StateRunning, "a script runs undisturbed, and the task does not")
	for _, action := range m.task.actions(timing) {
		m.require(!action.At.Before(m.task.WakeAt) || !m.task.WakeAt.After(m.now), "something falls due before the timer")
	}
	if is.Checkpoints > was.Checkpoints {
		m.require(strings.HasPrefix(m.task.Checkpoints[0].Key, before.AttemptPrefix(before.Holder().Attempt)), "a commit without the lease")
	}
}

// anyInput is drawn with no regard to whether it makes sense now.
func (m *model) anyInput() Input {
	if m.task.Launches == 0 { // nothing can be said of a launch before it is recorded
		return pick[Input](m, Tick{}, Follow{}, RequestCheckpoint{}, Offered{Market: market}, Drill{})
	}
	launch := max(1, m.task.Launches-pick(m, 0, 0, 0, 1, 2))
	ref := port.Ref{Owner: port.Owner{Launch: launch}, Pool: market.Pools[0]}
	seen := port.Machine{Ref: ref, State: pick(m, port.Alive, port.Alive, port.Pending, port.Ended), Preempted: pick(m, false, true)}
	saved := agentapi.Saved{Save: m.task.Status.Checkpoints + pick(m, 1, 1, 0), Worked: task.Duration(pick(m, 0, time.Minute, time.Hour))}
	if len(m.task.Checkpoints) > 0 {
		saved.Parent = pick(m, m.task.Checkpoints...).Key
	}
	saved.Caught, saved.Cut, saved.Request = pick(m, nil, nil, []string{"model"}), pick(m, false, true), pick(m, 0, 1, 9)
	inputs := []Input{
		Tick{}, Follow{}, RequestCheckpoint{}, Calling{launch}, Offered{Market: market}, Drill{Hard: pick(m, false, true)},
		Launched{ref, seen, pick(m, nil, nil, port.ErrNoCapacity, port.ErrQuota, port.ErrThrottled, errors.New("unknown"))},
		Observed{launch, seen, pick(m, nil, port.ErrNotFound, port.ErrThrottled), m.now, pick(m, false, true)},
		Noticed{Machine: seen, TakenAt: pick(m, time.Time{}, m.now.Add(time.Minute))},
		Hello{launch, agentapi.Hello{Boot: pick(m, "a", "a", "a", "b"), Revision: pick(m, 0, agentapi.AgentRevision)}},
		Start{launch, agentapi.Start{Restored: saved.Parent}},
		Heartbeat{launch, agentapi.Heartbeat{TakenIn: pick(m, nil, nil, new(task.Duration(time.Minute)))}},
		Commit{launch, saved},
		Finish{launch, agentapi.Finish{ExitCode: new(pick(m, 0, 1)), Stopped: pick(m, "", "", agentapi.CausePreempted), Saved: pick(m, &saved, nil)}},
	}
	return pick(m, inputs...)
}

// calmInput is what a healthy cloud and agent do next, or nil if there is only waiting.
func (m *model) calmInput() Input {
	if action, owed := m.task.Owed(m.now, timing); owed {
		switch action.Kind {
		case Place:
			return Offered{Market: market}
		case Launch:
			return Launched{Ref: m.task.Ref(action.Machine), Machine: port.Machine{State: port.Alive}}
		case Release:
			return Observed{Launch: action.Machine.Launch, Machine: port.Machine{State: port.Ended}}
		case Inspect:
			return Observed{Launch: action.Machine.Launch, Machine: port.Machine{State: port.Alive}}
		case Pass:
			return Passed{}
		case Tidy:
			return Tidied{Made: m.task.Garbage.Made}
		}
	}
	head := ""
	if len(m.task.Checkpoints) > 0 {
		head = m.task.Checkpoints[0].Key
	}
	switch holder, next := m.task.Holder(), m.task.Active(); {
	case holder != nil && holder.StartedAt.IsZero():
		return Start{holder.Launch, agentapi.Start{Restored: head}}
	case holder != nil:
		return Finish{holder.Launch, agentapi.Finish{ExitCode: new(0), Saved: &agentapi.Saved{Save: holder.Save + 1, Parent: head}}}
	case next != nil && next.Phase != Launching:
		return Hello{next.Launch, agentapi.Hello{Boot: next.Boot}}
	}
	return nil
}

func (m *model) wander() {
	for range rapid.IntRange(0, 120).Draw(m.t, "steps") {
		m.now = m.now.Add(pick(m, 0, 0, time.Second, time.Second, 30*time.Second, -time.Second, 11*time.Minute))
		in := m.calmInput()
		if _, ends := in.(Finish); in == nil || ends || rapid.Bool().Draw(m.t, "disturb") {
			in = m.anyInput()
		}
		m.step(in)
	}
}

func (m *model) settle() {
	for steps := 0; !m.task.Done(); steps++ {
		m.require(steps < 400, "the task does not end")
		in := m.calmInput()
		if in == nil {
			m.now, in = latest(m.now, m.task.WakeAt), Tick{}
		}
		m.step(in)
	}
}

func TestAfterAnyInputsTheTaskEndsAndItsMachinesGo(t *testing.T) {
	Property(t, func(t *rapid.T) {
		m := begin(t)
		m.wander()
		m.settle()
		m.wander()
		m.settle()
	})
}

func TestNothingOvertakesACancel(t *testing.T) {
	Property(t, func(t *rapid.T) {
		m := begin(t)
		m.wander()
		want := m.task.Status.State
		if !want.Final() {
			want = task.StateCancelled
		}
		m.step(Cancel{})
		m.wander()
		m.settle()
		Equal(t, m.task.Status.State, want)
	})
}
