package orchestrator

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/orchestrator/internal/admission"
	"github.com/stint-run/stint/orchestrator/internal/lifecycle"
	"github.com/stint-run/stint/orchestrator/internal/record"
)

func (e *Engine) triggerAdmission(ctx context.Context, quota string, delay time.Duration) error {
	return e.send(ctx, record.Signal{Quota: quota}, delay)
}

// maxAdmissions keeps one message within a function's time.
const maxAdmissions = 32

// line is the front of one line in a quota's queue.
type line struct {
	// listed are its first tickets. They come from an index, so some may be gone.
	listed []port.Record
	// head is the first of listed, once it has been read and found to be there still. Until then it is nil.
	head *record.Ticket
}

// admitNext gives the tasks in a quota's queue their turns, for as long as there is room.
func (e *Engine) admitNext(ctx context.Context, quota string) error {
	ledger, err := e.loadLedger(ctx, quota)
	if err != nil {
		return err
	}
	lines := map[string]*line{}
	for range maxAdmissions {
		waiting, indexLags, err := e.linesInTurn(ctx, ledger.room, lines)
		if err != nil {
			return err
		}
		next, slot := pickTurn(ledger.room, waiting)
		switch {
		case next == nil && indexLags:
			return e.triggerAdmission(ctx, quota, e.d.Timing.Retry)
		case next == nil:
			return nil
		}
		v, err := e.visit(ctx, next.head.Task)
		if err == nil {
			v.ledger = ledger
			err = v.answer(ctx, lifecycle.Admitted{Line: next.listed[0].Group, Slot: slot, Room: &ledger.room})
		}
		if ignoreNotFound(err) != nil && !errors.Is(err, lifecycle.ErrNoRoom) {
			return err
		}
		next.head = nil
	}
	return e.triggerAdmission(ctx, quota, 0)
}

// pickTurn returns the line whose head goes next, or nil, and the slot that it gets.
// A line that the quota can never admit, because its limits were lowered, goes first and gets no slot.
func pickTurn(room admission.Room, lines []*line) (*line, *admission.Slot) {
	var wants [][]admission.Slot
	for _, l := range lines {
		if !slices.ContainsFunc(l.head.Wants, func(s admission.Slot) bool { return room.Forbids(s) == "" }) {
			return l, nil
		}
		wants = append(wants, l.head.Wants)
	}
	if at, slot, fits := room.Next(wants); fits {
		return lines[at], &slot
	}
	return nil, nil
}

// linesInTurn returns the lines whose heads were found, in the order of their turns. indexLags is true if
// the ledger counts tasks in a line and the index shows none. known holds the lines that were read before.
func (e *Engine) linesInTurn(
	ctx context.Context, room admission.Room, known map[string]*line,
) (lines []*line, indexLags bool, err error) {
	if limits := room.Limits(); len(limits) > 0 && limits[0].Used >= max(limits[0].Limit, 1) {
		return nil, false, nil // every machine is in use, so nothing need be read
	}
	for _, name := range slices.Sorted(maps.Keys(room.Lines)) {
		if known[name] == nil {
			listing := port.Listing{
				Kind: record.Tickets.Name, Group: name, Limit: min(room.Lines[name], maxAdmissions) + 1,
			}
			listed, err := e.d.Store.List(ctx, listing)
			if err != nil {
				return nil, false, err
			}
			known[name] = &line{listed: listed}
		}
		l := known[name]
		if err := e.findHead(ctx, l); err != nil {
			return nil, false, err
		}
		if l.head != nil {
			lines = append(lines, l)
		} else {
			indexLags = true
		}
	}
	slices.SortFunc(lines, func(a, b *line) int { return strings.Compare(b.listed[0].Order, a.listed[0].Order) })
	return lines, indexLags, nil
}

// findHead passes over the listed tickets that are gone.
func (e *Engine) findHead(ctx context.Context, l *line) error {
	for l.head == nil && len(l.listed) > 0 {
		ticket, err := record.Tickets.Get(ctx, e.d.Store, l.listed[0].Key.ID)
		switch {
		case err == nil:
			l.head = &ticket.Value
		case errors.Is(err, port.ErrNotFound):
			l.listed = l.listed[1:]
		default:
			return err
		}
	}
	return nil
}
