package orchestrator

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/protocol/agentapi"
	"github.com/stint-run/stint/internal/protocol/wire"
	"github.com/stint-run/stint/internal/spec/derive"
	"github.com/stint-run/stint/internal/spec/script"
	"github.com/stint-run/stint/internal/storage/checkpoint"
	"github.com/stint-run/stint/orchestrator/internal/lifecycle"
	"github.com/stint-run/stint/shared/task"
)

// agents is the engine as the gateway sees it.
type agents struct{ *Engine }

func (a agents) find(ctx context.Context, owner port.Owner) (*visit, error) {
	v, err := a.visit(ctx, owner.Task)
	if errors.Is(err, port.ErrNotFound) || err == nil && v.task.UID != owner.UID {
		return nil, agentError(lifecycle.ErrOver)
	}
	return v, err
}

func agentError(err error) error {
	switch {
	case errors.Is(err, lifecycle.ErrOver):
		return wire.Errorf(wire.CodeOver, "%v", err)
	case errors.Is(err, lifecycle.ErrOutOfTurn):
		return wire.Errorf(wire.CodeConflict, "%v", err)
	}
	return err
}

func (a agents) Hello(ctx context.Context, owner port.Owner, hello agentapi.Hello) (agentapi.Welcome, error) {
	welcome := agentapi.Welcome{Heartbeat: task.Duration(a.d.Timing.Heartbeat)}
	v, err := a.find(ctx, owner)
	if err == nil {
		err = v.answer(ctx, lifecycle.Hello{Launch: owner.Launch, Hello: hello})
	}
	if err != nil {
		return welcome, agentError(err)
	}
	if m := v.task.Holder(); m != nil && m.Launch == owner.Launch {
		welcome.Assignment, err = v.assignment(ctx, m)
	}
	return welcome, agentError(err)
}

func (v *visit) assignment(ctx context.Context, m *lifecycle.Machine) (*agentapi.Assignment, error) {
	spec, err := v.spec(ctx)
	if err != nil {
		return nil, err
	}
	work := &agentapi.Assignment{
		Task: v.task.Status.ID, UID: v.task.UID, Attempt: m.Attempt, Zone: m.Pool.Zone, Container: spec.Container,
		ArrayIndex: v.task.Status.ArrayIndex, Env: spec.Env, SearchPath: v.cachedSpec.SearchPath, Exclude: spec.Exclude, Outputs: spec.Outputs,
		CheckpointEvery: spec.Checkpoint.Every, Grace: spec.Checkpoint.Grace, Checkpoints: manifests(&v.task),
		NoHold: spec.Checkpoint.Hold != nil && !*spec.Checkpoint.Hold, OnNotice: spec.Checkpoint.OnNotice,
		DataPrefix: v.task.AttemptPrefix(m.Attempt), LogPrefix: v.task.LogPrefix(m.Attempt),
	}
	// A client of the first release must still be able to pull what it submits, and the results of a queue's tasks.
	work.ManifestFormat, work.PlainLast = min(v.cachedSpec.ManifestFormat, checkpoint.PagedFormat), v.cachedSpec.Queued
	if v.cachedSpec.Queued {
		work.ManifestFormat = checkpoint.PagedFormat
	}
	if len(v.task.Checkpoints) > 0 {
		work.Caught = v.task.Checkpoints[0].Caught
	}
	if work.Script, err = script.Body(spec.Script, spec.ScriptBase64); err != nil {
		return nil, err
	}
	if work.StartupScript, err = script.Body(spec.StartupScript, spec.StartupScriptBase64); err != nil {
		return nil, err
	}
	work.Secrets, err = v.secrets(ctx, spec)
	if errors.Is(err, port.ErrNotFound) || errors.Is(err, port.ErrDenied) || errors.Is(err, port.ErrInvalid) {
		err = v.answer(ctx, lifecycle.Unrunnable{Reason: task.ReasonSecret, Why: err.Error()})
	}
	assignData(work, spec)
	return work, err
}

// secrets reads the values anew for each attempt, so that a rotated one is found.
func (v *visit) secrets(ctx context.Context, spec task.Spec) (map[string]string, error) {
	values := map[string]string{}
	if len(derive.ClientSecrets(spec)) > 0 {
		upload := v.task.Origin.Upload
		if v.task.Member != nil {
			upload = v.task.Member.Upload
		}
		handed, err := v.d.Secrets.Get(ctx, upload)
		if err != nil {
			return nil, fmt.Errorf("the task's secrets can't be read from the secret store: %w", err)
		}
		maps.Copy(values, handed)
	}
	references := derive.Secrets(spec)
	for _, name := range slices.Sorted(maps.Keys(references)) {
		if reference := references[name]; !derive.FromClient(reference) {
			value, err := v.d.Secrets.Resolve(ctx, reference)
			if err != nil {
				return nil, fmt.Errorf("%s: %s: %w", derive.SecretField(name), reference, err)
			}
			values[name] = value
		}
	}
	return values, nil
}

func (a agents) Wanted(ctx context.Context, owner port.Owner) error {
	v, err := a.find(ctx, owner)
	if err != nil {
		return err
	}
	if m := v.task.Machine(owner.Launch); m == nil || m.Phase == lifecycle.Releasing {
		return agentError(lifecycle.ErrOver)
	}
	return nil
}

func (a agents) Start(ctx context.Context, owner port.Owner, start agentapi.Start) (agentapi.Orders, error) {
	return a.tell(ctx, owner, lifecycle.Start{Launch: owner.Launch, Start: start})
}

func (a agents) Heartbeat(ctx context.Context, owner port.Owner, beat agentapi.Heartbeat) (agentapi.Orders, error) {
	return a.tell(ctx, owner, lifecycle.Heartbeat{Launch: owner.Launch, Heartbeat: beat})
}

func (a agents) Commit(ctx context.Context, owner port.Owner, saved agentapi.Saved) (agentapi.Orders, error) {
	if err := checkSaved(&saved); err != nil {
		return agentapi.Orders{}, err
	}
	return a.tell(ctx, owner, lifecycle.Commit{Launch: owner.Launch, Saved: saved})
}

func (a agents) Finish(ctx context.Context, owner port.Owner, finish agentapi.Finish) (agentapi.Orders, error) {
	if err := checkSaved(finish.Saved); err != nil {
		return agentapi.Orders{}, err
	}
	if len(finish.Failure) > 64 || len(finish.Stopped) > 64 {
		return agentapi.Orders{}, wire.Errorf(wire.CodeInvalid, "failure and stopped are codes, of up to 64 bytes")
	}
	return a.tell(ctx, owner, lifecycle.Finish{Launch: owner.Launch, Finish: finish})
}

func checkSaved(saved *agentapi.Saved) error {
	if saved != nil && !sha256Pattern.MatchString(saved.SHA256) {
		return wire.Errorf(wire.CodeInvalid, "sha256 must be 64 hex digits")
	}
	if saved != nil && len(saved.Kind) > 64 {
		return wire.Errorf(wire.CodeInvalid, "kind is a code, of up to 64 bytes")
	}
	return nil
}

func (a agents) tell(ctx context.Context, owner port.Owner, in lifecycle.Input) (agentapi.Orders, error) {
	v, err := a.find(ctx, owner)
	if err == nil {
		err = v.answer(ctx, in)
	}
	if err != nil {
		return agentapi.Orders{}, agentError(err)
	}
	return v.orders(owner), nil
}

func (v *visit) orders(owner port.Owner) agentapi.Orders {
	m, now, timing := v.task.Machine(owner.Launch), v.now(), v.d.Timing
	if m == nil || m.Phase != lifecycle.Working {
		return agentapi.Orders{}
	}
	orders := agentapi.Orders{
		TimeLeft:    task.Duration(v.task.Rules.Timeout - v.task.Ran),
		LogsEvery:   task.Duration(timing.Logs),
		LogsAtFirst: task.Duration(timing.FollowedLogs / 2),
	}
	if requests := v.task.Requests; requests.Asked > requests.Answered {
		orders.Checkpoint = requests.Asked
	}
	if m.FollowedUntil.After(now) {
		orders.LogsEvery = task.Duration(timing.FollowedLogs)
	}
	if orders.Stop = v.task.StopCause(m); orders.Stop != "" {
		orders.StopIn = task.Duration(max(m.LeaveBy.Sub(now), 0))
	}
	return orders
}

func (a agents) findHolder(ctx context.Context, owner port.Owner) (*visit, *lifecycle.Machine, error) {
	v, err := a.find(ctx, owner)
	if err != nil {
		return nil, nil, err
	}
	m := v.task.Holder()
	if m == nil || m.Launch != owner.Launch {
		return nil, nil, agentError(lifecycle.ErrOver)
	}
	return v, m, nil
}

// Grants lets the holder read its task's checkpoints and those that it declared as inputs, and write under its own attempt.
func (a agents) Grants(ctx context.Context, owner port.Owner, request wire.GrantRequest) (wire.Grants, error) {
	v, m, err := a.findHolder(ctx, owner)
	readable := v
	if err == nil && request.Source != "" {
		readable, err = v.source(ctx, request.Source)
	}
	if err != nil {
		return wire.Grants{}, err
	}
	return a.grant(ctx, request, map[string][]string{
		http.MethodGet: readable.task.CheckpointPrefixes(),
		http.MethodPut: {v.task.AttemptPrefix(m.Attempt), v.task.LogPrefix(m.Attempt)},
	})
}

// Health writes as well as reads: a heartbeat that can't be stored does not count as heard.
func (a agents) Health(ctx context.Context) error {
	key := port.Key{Kind: kindProbe, ID: "gateway"}
	last, record, err := get[storedProbe](ctx, a.d.Store, key)
	if ignoreNotFound(err) != nil {
		return err
	}
	if a.now().Sub(last.At).Abs() < a.d.Timing.Retry {
		return nil
	}
	record.Key, record.Data = key, encode(storedProbe{current, a.now()})
	err = a.d.Store.Commit(ctx, port.Commit{Writes: []port.Write{{Record: record}}})
	if errors.Is(err, port.ErrConflict) {
		return nil // another probe has just written
	}
	return err
}
