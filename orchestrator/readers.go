package orchestrator

import (
	"context"
	"errors"
	"slices"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/spec/derive"
	"github.com/stint-run/stint/orchestrator/internal/lifecycle"
	"github.com/stint-run/stint/orchestrator/internal/record"
	"github.com/stint-run/stint/shared/task"
)

// A task keeps its inputs from expiring by waiting at their gates. A member that is not made yet waits at no gate.
// So an array whose members have inputs of their own is listed as a reader, and the sweep works those inputs out.

// newReader returns the write that lists an array as a reader.
func newReader(array lifecycle.Link) port.Write {
	entry := record.Readers.New(array.UID, record.Reader{Task: array.ID})
	entry.Order, entry.Group = array.UID, record.Readers.Name
	return entry.Put()
}

// ensureListedAsReader is for an array that the first release has made.
func (v *visit) ensureListedAsReader(ctx context.Context, spec task.Spec) error {
	if !membersHaveOwnInputs(spec) {
		return nil
	}
	_, err := v.d.Store.Get(ctx, record.Readers.Key(v.task.UID))
	if errors.Is(err, port.ErrNotFound) {
		err = v.d.Store.Commit(ctx, port.Commit{Writes: []port.Write{newReader(v.link())}})
	}
	return err
}

// inputsToCome returns the ids of the tasks that arrays' members will read and may not wait for yet.
// It reads the list of readers once in a sweep, and takes off it the arrays that have ended.
func (s *sweep) inputsToCome(ctx context.Context) (map[string]bool, error) {
	if s.futureInputs == nil && s.futureInputsErr == nil {
		s.futureInputs, s.futureInputsErr = s.readInputsToCome(ctx)
	}
	return s.futureInputs, s.futureInputsErr
}

func (s *sweep) readInputsToCome(ctx context.Context) (map[string]bool, error) {
	ids := map[string]bool{}
	for listing := (port.Listing{Kind: record.Readers.Name, Limit: 100}); ; {
		page, err := s.d.Store.List(ctx, listing)
		if err != nil {
			return nil, err
		}
		for _, listed := range page {
			if err := s.addInputsOfReader(ctx, listed, ids); err != nil {
				return nil, err
			}
			listing.Before = listed.Order
		}
		if len(page) < listing.Limit {
			return ids, nil
		}
	}
}

func (s *sweep) addInputsOfReader(ctx context.Context, listed port.Record, ids map[string]bool) error {
	reader, err := record.Readers.Decode(listed.Data)
	if err != nil {
		return err
	}
	v, err := s.visitLinked(ctx, lifecycle.Link{ID: reader.Task, UID: listed.Key.ID})
	if errors.Is(err, port.ErrNotFound) || err == nil && v.task.IsFinal() {
		s.do(nil, func() error { return s.deleteReader(ctx, listed) })
		return nil
	}
	if err != nil {
		return err
	}
	spec, err := v.spec(ctx)
	if err != nil {
		return err
	}
	array := v.task.Array
	// Only these parts matter, and the rest would be copied for each of up to 100,000 members.
	spec = task.Spec{ID: spec.ID, Array: spec.Array, Inputs: spec.Inputs}
	for index := range array.Size {
		if index < array.Made && array.Member(index) == nil {
			continue
		}
		for _, id := range derive.SourceTasks(derive.Member(spec, index)) {
			ids[id] = true
			if arrayID, _, mayBeMember := derive.SplitMemberID(id); mayBeMember {
				ids[arrayID] = true
			}
		}
	}
	return nil
}

func (s *sweep) deleteReader(ctx context.Context, listed port.Record) error {
	err := s.d.Store.Commit(ctx, port.Commit{Writes: []port.Write{{Record: listed, Delete: true}}})
	if errors.Is(err, port.ErrConflict) {
		return nil // the listing was stale, and the record is gone
	}
	return err
}

// membersHaveOwnInputs reports whether a spec is an array's, and names a task as an input by a variable.
func membersHaveOwnInputs(spec task.Spec) bool {
	return spec.Array != nil && slices.ContainsFunc(spec.Inputs, derive.VariesByMember)
}
