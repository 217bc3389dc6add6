package orchestrator

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/orchestrator/internal/admission"
	"github.com/stint-run/stint/orchestrator/internal/lifecycle"
	"github.com/stint-run/stint/orchestrator/internal/record"
)

// loadedLedger is a quota's ledger as it was last read or committed.
type loadedLedger struct {
	entry record.Entry[admission.Ledger]
	// room is the same ledger with the quota's limits.
	// Inputs point to it, so a step that is tried again sees what was read again.
	room admission.Room
}

func (e *Engine) loadLedger(ctx context.Context, quota string) (*loadedLedger, error) {
	entry, err := record.Ledgers.GetOrNew(ctx, e.d.Store, quota)
	if err != nil {
		return nil, err
	}
	limits := cmp.Or(e.quota(quota), &port.Quota{Name: quota})
	return &loadedLedger{entry, admission.Room{Quota: *limits, Ledger: entry.Value}}, nil
}

// room returns nil for a task whose machines are not counted.
func (v *visit) room(ctx context.Context) (*admission.Room, error) {
	if v.task.Status.Quota == "" {
		return nil, nil
	}
	if v.ledger == nil {
		ledger, err := v.loadLedger(ctx, v.task.Status.Quota)
		if err != nil {
			return nil, err
		}
		v.ledger = ledger
	}
	return &v.ledger.room, nil
}

func (v *visit) reloadLedger(ctx context.Context) error {
	if v.ledger == nil {
		return nil
	}
	fresh, err := v.loadLedger(ctx, v.task.Status.Quota)
	if err == nil {
		*v.ledger = *fresh
	}
	return err
}

func (v *visit) changesLedger(after *lifecycle.Task) bool {
	return !slices.Equal(v.task.Slots(), after.Slots()) || lineOf(v.task) != lineOf(after)
}

// lineOf returns the line that a task stands in, or "".
func lineOf(t *lifecycle.Task) string { return cmp.Or(t.Ticket(), &lifecycle.Ticket{}).Line }

// ticketID has the line in it. So a ticket is written only once, and its version is known without a read.
func ticketID(t *lifecycle.Task) string { return t.UID + "-" + lineOf(t) }

// ledgerChange keeps a quota's ledger and queue true to a change of one task.
type ledgerChange struct {
	// writes is empty if there is no change. Otherwise the first is that of entry.
	writes []port.Write
	entry  record.Entry[admission.Ledger]
}

func (v *visit) ledgerChange(ctx context.Context, after *lifecycle.Task) (change ledgerChange, err error) {
	if !v.changesLedger(after) {
		return change, nil
	}
	if _, err := v.room(ctx); err != nil {
		return change, err
	}
	oldLine, newLine := lineOf(v.task), lineOf(after)
	change.entry = v.ledger.entry
	change.entry.Value = v.ledger.room.Swap(v.task.Slots(), after.Slots()).Move(oldLine, newLine)
	change.entry.Due = time.Time{}
	if change.entry.Value.Waiting() > 0 {
		change.entry.Due = v.now() // so that the sweep makes up for a lost signal
	}
	change.writes = []port.Write{change.entry.Put()}
	if oldLine != newLine && oldLine != "" {
		old := port.Record{Key: record.Tickets.Key(ticketID(v.task)), Version: 1}
		change.writes = append(change.writes, port.Write{Record: old, Delete: true})
	}
	if oldLine != newLine && newLine != "" {
		ticket := record.Tickets.New(ticketID(after), record.Ticket{Task: after.Status.ID, Wants: after.Ticket().Wants})
		ticket.Group, ticket.Order = newLine, after.Turn()+"-"+newLine
		change.writes = append(change.writes, ticket.Put())
	}
	return change, nil
}

// ledgerCommitted is called while v.task is still the state before the commit.
func (v *visit) ledgerCommitted(change ledgerChange, after *lifecycle.Task) {
	if len(change.writes) == 0 {
		return
	}
	change.entry.Committed(change.writes[0])
	v.ledger.entry = change.entry
	room := &v.ledger.room
	room.Ledger = change.entry.Value

	had, has := len(v.task.Slots()), len(after.Slots())
	freedSlot := had > 0 && has <= had
	freedReservation := v.task.Ticket() != nil && has == 0
	fitsAtOnce := after.Ticket() != nil && slices.ContainsFunc(after.Ticket().Wants, func(s admission.Slot) bool {
		return room.Obstacle(nil, s) == ""
	})
	if room.Waiting() > 0 && (freedSlot || freedReservation || fitsAtOnce) {
		v.outbox.queueMayMove = true
	}
}
