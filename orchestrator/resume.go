package orchestrator

import (
	"context"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/protocol/userapi"
	"github.com/stint-run/stint/internal/protocol/wire"
	"github.com/stint-run/stint/orchestrator/internal/lifecycle"
)

// borrow returns the finished task that a submission resumes, and the write that keeps its data for the new task.
func (e *Engine) borrow(ctx context.Context, s userapi.Submission, newUID string) (*lifecycle.Task, port.Write, error) {
	v, err := users{e}.findMade(ctx, s.Resume)
	if err != nil {
		return nil, port.Write{}, err
	}
	out := v.preview(lifecycle.Lend{To: lifecycle.Link{ID: s.Spec.ID, UID: newUID}})
	if out.Refusal != nil {
		return nil, port.Write{}, wire.Errorf(wire.CodeConflict, "task %s can't be resumed: %v", s.Resume, out.Refusal)
	}
	if err := checkResumable(v.task, s); err != nil {
		return nil, port.Write{}, err
	}
	// Only the loan is taken from the step, since any other change would need the step's events and timer too.
	v.task.Borrowers = out.Task.Borrowers
	lender := withTask(v.entry, *v.task)
	return v.task, lender.Put(), nil
}

func checkResumable(t *lifecycle.Task, s userapi.Submission) error {
	has, wants := 0, 0
	if t.Array != nil {
		has = t.Array.Size
	}
	if s.Spec.Array != nil {
		wants = s.Spec.Array.Size()
	}
	if has != wants {
		return wire.Errorf(wire.CodeInvalid, "array: task %s has %d members, and one that resumes it must have as many, not %d", s.Resume, has, wants)
	}
	if s.Checkpoint == nil {
		return nil
	}
	_, err := keptCheckpoint(t, *s.Checkpoint)
	return err
}
