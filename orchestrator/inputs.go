package orchestrator

import (
	"context"
	"maps"
	"slices"
	"strconv"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/protocol/agentapi"
	"github.com/stint-run/stint/internal/protocol/wire"
	"github.com/stint-run/stint/internal/spec/derive"
	"github.com/stint-run/stint/shared/task"
)

// assignData gives an attempt its inputs and where to publish. Secrets that are for those go into their options, and not to the script.
func assignData(work *agentapi.Assignment, spec task.Spec) {
	filled := func(field string, r task.Remote) agentapi.Remote {
		r.Options = maps.Clone(r.Options)
		for _, key := range slices.Sorted(maps.Keys(r.Options)) {
			if value, secret := work.Secrets[derive.OptionField(field, key)]; secret {
				r.Options[key], work.Masked = value, append(work.Masked, value)
				delete(work.Secrets, derive.OptionField(field, key))
			}
		}
		return agentapi.Remote(r)
	}
	for i, in := range spec.Inputs {
		if id, isTask := derive.SourceTask(in); isTask {
			work.Inputs = append(work.Inputs, agentapi.Input{Task: id, To: in.To})
		} else {
			work.Inputs = append(work.Inputs, agentapi.Input{From: filled(derive.InputField(i), in.From), To: in.To})
		}
	}
	if spec.Publish != nil {
		work.Publish = new(filled("publish", *spec.Publish))
	}
}

const sourcesAtOnce = 100

func (a agents) Sources(ctx context.Context, owner port.Owner, query agentapi.SourceQuery) (page agentapi.Sources, err error) {
	v, _, err := a.findHolder(ctx, owner)
	if err == nil {
		v, err = v.source(ctx, query.Task)
	}
	if err != nil {
		return page, err
	}
	spec, err := v.spec(ctx)
	if page.Outputs = spec.Outputs; err != nil {
		return page, err
	}
	sources := []*visit{v}
	if v.task.Array != nil {
		if sources, page.Next, err = v.members(ctx, max(query.From, 0), sourcesAtOnce); err != nil {
			return page, err
		}
	}
	for _, s := range sources {
		kept := manifests(&s.task)
		if len(kept) == 0 {
			return page, wire.Errorf(wire.CodeNotFound, "task %s has expired", s.task.Status.ID)
		}
		source := agentapi.Source{Task: s.task.Status.ID, Checkpoint: kept[0]}
		if s != v {
			source.Folder = strconv.Itoa(s.task.Index())
		}
		page.Sources = append(page.Sources, source)
	}
	return page, nil
}

// source returns a task whose outputs the visit's task has declared as an input, or a member of such a task.
func (v *visit) source(ctx context.Context, id string) (*visit, error) {
	spec, err := v.spec(ctx)
	if err != nil {
		return nil, err
	}
	declared := func(id string) bool {
		return slices.ContainsFunc(spec.Inputs, func(in task.Input) bool { named, isTask := derive.SourceTask(in); return isTask && named == id })
	}
	denied := wire.Errorf(wire.CodeDenied, "%.140q is not among the task's inputs", id)
	if parent, _, _ := derive.SplitMemberID(id); !declared(id) && !declared(parent) {
		return nil, denied
	}
	source, err := users{v.Engine}.find(ctx, id)
	switch {
	case err != nil:
		return nil, err
	case !declared(id) && !declared(source.task.Status.MemberOf), source.task.Status.State != task.StateSucceeded:
		return nil, denied
	}
	return source, nil
}
