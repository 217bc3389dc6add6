package orchestrator

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/spec/derive"
	"github.com/stint-run/stint/orchestrator/internal/admission"
	"github.com/stint-run/stint/orchestrator/internal/lifecycle"
	"github.com/stint-run/stint/orchestrator/internal/placement"
	"github.com/stint-run/stint/shared/task"
)

// The kinds of record.
const (
	kindTask   = "task"   // by id
	kindSpec   = "spec"   // by the task's UID
	kindUpload = "upload" // by the client's id for it
	kindHealth = "health" // by region
	kindLedger = "ledger" // by quota
	kindTicket = "ticket" // by the task's UID and its line
	kindGate   = "gate"   // by the id that is waited for
	kindProbe  = "probe"  // when the gateway last proved that it can write
)

// versioned begins everything that the engine stores or sends to itself.
type versioned struct {
	Format int `json:"format"`
}

var current = versioned{Format: 1}

func (v versioned) format() int { return v.Format }

type stored interface{ format() int }

type storedTask struct {
	versioned
	lifecycle.Task
}

type storedSpec struct {
	versioned
	Spec       task.Spec `json:"spec"`
	SearchPath string    `json:"search_path,omitempty"`
	// These two are the submission's.
	ManifestFormat int  `json:"manifest_format,omitempty"`
	Queued         bool `json:"queued,omitempty"`
}

type storedEvent struct {
	versioned
	task.Event
}

type storedUpload struct {
	versioned
	Secrets []string `json:"secrets,omitempty"`
	// Closed is true once a task has claimed the upload, or the sweep has.
	Closed bool   `json:"closed,omitempty"`
	Task   string `json:"task,omitempty"`
	// Shared is true for a workdir that any number of tasks may have. Users counts those that have not expired.
	Shared bool `json:"shared,omitempty"`
	Users  int  `json:"users,omitempty"`
}

type storedHealth struct {
	versioned
	placement.Health
}

type storedProbe struct {
	versioned
	At time.Time `json:"at"`
}

type storedLedger struct {
	versioned
	admission.Ledger
}

type storedTicket struct {
	versioned
	Task  string           `json:"task"`
	Wants []admission.Slot `json:"wants"`
}

type storedGate struct {
	versioned
	// Stream has Count entries, each a storedWaiter. Retired ones are yet to be deleted.
	Stream  string   `json:"stream,omitempty"`
	Count   int      `json:"count,omitempty"`
	Retired []string `json:"retired,omitempty"`
}

type storedWaiter struct {
	versioned
	lifecycle.Link
}

// signal is a task's timer, the poke of one of its members, or word that a quota's queue may move.
type signal struct {
	versioned
	Task   string    `json:"task"`
	At     time.Time `json:"at"`
	Member *int      `json:"member,omitempty"`
	// PutOff stands for a redelivery.
	PutOff bool   `json:"put_off,omitempty"`
	Quota  string `json:"quota,omitempty"`
}

// jsonOptions write what encoding/json would, less its escapes for HTML. That package
// reads three times slower, and most of a step's time goes to reading and writing.
var jsonOptions = json.JoinOptions(
	json.Deterministic(true), // an unchanged task must give the same bytes
	jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true),
	jsonv1.OmitEmptyWithLegacySemantics(true), jsonv1.FormatDurationAsNano(true),
)

func encode[T stored](v T) []byte {
	data, err := json.Marshal(&v, jsonOptions)
	if err != nil {
		panic(err) // these types hold nothing that JSON can't
	}
	return data
}

// decode refuses a newer format, which it would damage by writing it back.
func decode[T stored](data []byte) (T, error) {
	var v T
	err := json.Unmarshal(data, &v, jsonOptions)
	if v.format() > current.Format { // it comes first, so it is read before any field that has changed
		err = fmt.Errorf("stored in format %d by a newer version of Stint", v.format())
	}
	return v, err
}

func get[T stored](ctx context.Context, store port.Store, key port.Key) (T, port.Record, error) {
	var v T
	record, err := store.Get(ctx, key)
	if err == nil {
		v, err = decode[T](record.Data)
	}
	if err != nil {
		err = fmt.Errorf("%s %s: %w", key.Kind, key.ID, err)
	}
	return v, record, err
}

// orderOf sorts tasks by age. An array's members come together, and in a listing after it and in order.
func orderOf(t *lifecycle.Task) string {
	if parent, index, isMember := lifecycle.SplitUID(t.UID); isMember {
		return fmt.Sprintf("%012x+%s-%06d", t.Status.SubmittedAt.UnixMilli(), parent, task.MaxMembers-index)
	}
	return fmt.Sprintf("%012x-%s", t.Status.SubmittedAt.UnixMilli(), t.UID)
}

// membersStart returns, for a member's order, what sorts before all of its array's.
func membersStart(order string) (start string, isMember bool) {
	start, _, _ = strings.Cut(order, "-")
	return start, strings.Contains(start, "+")
}

func taskRecord(t lifecycle.Task, version int64) port.Record {
	return port.Record{
		Key:     port.Key{Kind: kindTask, ID: t.Status.ID},
		Version: version,
		Data:    encode(storedTask{current, t}),
		Due:     t.WakeAt,
		Order:   orderOf(&t),
		Group:   string(t.Status.State),
	}
}

// readSpec finds a task's spec by its UID. A member's follows from its parent's.
func (e *Engine) readSpec(ctx context.Context, uid string) (storedSpec, error) {
	uid, index, isMember := lifecycle.SplitUID(uid)
	stored, _, err := get[storedSpec](ctx, e.d.Store, port.Key{Kind: kindSpec, ID: uid})
	if err == nil && isMember && stored.Spec.Array != nil {
		stored.Spec = derive.Member(stored.Spec, index)
	}
	return stored, err
}

func (v *visit) spec(ctx context.Context) (task.Spec, error) {
	if v.cachedSpec == nil {
		stored, err := v.readSpec(ctx, v.task.UID)
		if err != nil {
			return task.Spec{}, err
		}
		v.cachedSpec = &stored
	}
	return v.cachedSpec.Spec, nil
}
