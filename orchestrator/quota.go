package orchestrator

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/protocol/userapi"
	"github.com/stint-run/stint/internal/spec/strict"
	"github.com/stint-run/stint/orchestrator/internal/admission"
	"github.com/stint-run/stint/orchestrator/internal/lifecycle"
	"github.com/stint-run/stint/shared/task"
)

// quota returns nil where machines are not counted. One that has left the configuration keeps the default one's limits.
func (e *Engine) quota(name string) *port.Quota {
	if len(e.d.Quotas) == 0 {
		return nil
	}
	if at := slices.IndexFunc(e.d.Quotas, func(q port.Quota) bool { return q.Name == name }); at >= 0 {
		return &e.d.Quotas[at]
	}
	return &port.Quota{Name: cmp.Or(name, port.DefaultQuota), Limits: e.d.Quotas[0].Limits}
}

func (e *Engine) admitQuota(spec task.Spec) []task.Problem {
	var names []string
	for _, q := range e.d.Quotas {
		names = append(names, q.Name)
	}
	if spec.Quota == "" || slices.Contains(names, spec.Quota) {
		return nil
	}
	return []task.Problem{{Field: "quota", Message: fmt.Sprintf("%s is not one of the deployment's quotas, %v%s", spec.Quota, names, strict.Suggest(spec.Quota, names))}}
}

// allowed leaves out the pools that even an empty quota has no room for.
func (e *Engine) allowed(spec task.Spec, pools []port.Pool) ([]port.Pool, error) {
	quota, why := e.quota(spec.Quota), ""
	if quota == nil || len(pools) == 0 {
		return pools, nil
	}
	pools = slices.DeleteFunc(pools, func(p port.Pool) bool {
		obstacle := admission.Room{Quota: *quota}.Forbids(admission.SlotOf(p))
		why = cmp.Or(why, obstacle)
		return obstacle != ""
	})
	if len(pools) == 0 {
		return nil, fmt.Errorf("%w: quota %s can never admit the task: %s", port.ErrInvalid, quota.Name, why)
	}
	return pools, nil
}

// book is a quota's ledger as it was read or last written.
type book struct {
	admission.Room
	version int64
}

func ledgerKey(quota string) port.Key { return port.Key{Kind: kindLedger, ID: quota} }

func (e *Engine) readBook(ctx context.Context, name string, into *book) error {
	stored, record, err := get[storedLedger](ctx, e.d.Store, ledgerKey(name))
	if ignoreNotFound(err) != nil {
		return err
	}
	*into = book{admission.Room{Quota: *cmp.Or(e.quota(name), &port.Quota{Name: name}), Ledger: stored.Ledger}, record.Version}
	return nil
}

// room returns nil for a task whose machines are not counted. What it points to is read again at each conflict.
func (v *visit) room(ctx context.Context) (*admission.Room, error) {
	if v.task.Status.Quota == "" {
		return nil, nil
	}
	if v.book == nil {
		var b book
		if err := v.readBook(ctx, v.task.Status.Quota, &b); err != nil {
			return nil, err
		}
		v.book = &b
	}
	return &v.book.Room, nil
}

func (v *visit) rereadBook(ctx context.Context) error {
	if v.book == nil {
		return nil
	}
	return v.readBook(ctx, v.task.Status.Quota, v.book)
}

func (v *visit) changesLedger(after *lifecycle.Task) bool {
	return !slices.Equal(v.task.Slots(), after.Slots()) || lineOf(&v.task) != lineOf(after)
}

func lineOf(t *lifecycle.Task) string { return cmp.Or(t.Ticket, &lifecycle.Ticket{}).Line }

// ticketKey has the line in it, so that a ticket is written once and its version is known.
func ticketKey(t *lifecycle.Task) port.Key {
	return port.Key{Kind: kindTicket, ID: t.UID + "-" + lineOf(t)}
}

// account returns the writes that keep the ledger and the queue true to the task, and what to do once they are committed.
func (v *visit) account(ctx context.Context, after *lifecycle.Task) (writes []port.Write, committed func(), err error) {
	if !v.changesLedger(after) {
		return nil, func() {}, nil
	}
	had, has, left, joined := v.task.Slots(), after.Slots(), lineOf(&v.task), lineOf(after)
	if _, err := v.room(ctx); err != nil {
		return nil, nil, err
	}
	ledger := v.book.Swap(had, has).Move(left, joined)
	record := port.Record{Key: ledgerKey(after.Status.Quota), Version: v.book.version, Data: encode(storedLedger{current, ledger})}
	if ledger.Waiting() > 0 {
		record.Due = v.now() // the sweep then makes up for a lost signal
	}
	writes = []port.Write{{Record: record}}
	if left != joined && left != "" {
		writes = append(writes, port.Write{Record: port.Record{Key: ticketKey(&v.task), Version: 1}, Delete: true})
	}
	if left != joined && joined != "" {
		writes = append(writes, port.Write{Record: port.Record{
			Key: ticketKey(after), Group: joined, Order: after.Turn() + "-" + joined, Data: encode(storedTicket{current, after.Status.ID, after.Ticket.Wants}),
		}})
	}
	return writes, func() {
		v.book.Ledger, v.book.version = ledger, v.book.version+1
		freed := len(had) > 0 && len(has) <= len(had) || left != "" && len(has) == 0
		fits := joined != "" && slices.ContainsFunc(after.Ticket.Wants, func(s admission.Slot) bool { return v.book.Obstacle(nil, s) == "" })
		v.queueMayMove = v.queueMayMove || ledger.Waiting() > 0 && (freed || fits)
	}, nil
}

func (u users) Quotas(ctx context.Context) (userapi.Quotas, error) {
	all := userapi.Quotas{Quotas: []task.Quota{}}
	for _, q := range u.d.Quotas {
		var b book
		if err := u.readBook(ctx, q.Name, &b); err != nil {
			return all, err
		}
		all.Quotas = append(all.Quotas, task.Quota{Name: q.Name, Waiting: b.Waiting(), Limits: b.Limits()})
	}
	return all, nil
}
