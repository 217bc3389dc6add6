// Package lifecycle is a task's state machine. It does no I/O, reads no clock and
// draws no random number. What must be done next is part of the state: see Owed.
package lifecycle

import (
	"fmt"
	"slices"
	"time"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/protocol/userapi"
	"github.com/stint-run/stint/orchestrator/internal/admission"
	"github.com/stint-run/stint/shared/task"
)

// Task is all that is known of one task, apart from its spec and its events.
// Its size does not grow with the task's history. Its JSON is a stored format.
type Task struct {
	Status task.Status `json:"status"`
	// UID names the task's data, events and machines. Unlike the id, it is never used again.
	UID    string `json:"uid"`
	Origin Origin `json:"origin,omitzero"`
	Rules  Rules  `json:"rules,omitzero"`

	// Machines are those asked for and not yet confirmed gone. At most one is Working.
	Machines []Machine `json:"machines,omitempty"`
	Launches int       `json:"launches,omitempty"`
	// LastGone is the highest launch whose machine has come and gone.
	LastGone int    `json:"last_gone,omitempty"`
	Search   Search `json:"search,omitzero"`

	// Slot is the part of its quota that the task keeps between attempts. It is nil until
	// the task is admitted, and while it has a Ticket.
	Slot   *admission.Slot `json:"slot,omitempty"`
	Ticket *Ticket         `json:"ticket,omitempty"`

	Awaits  Awaits  `json:"awaits,omitzero"`
	Waiters Waiters `json:"waiters,omitzero"`
	// Array is nil but for an array's parent, and Member but for one of its members.
	Array  *Array  `json:"array,omitempty"`
	Member *Member `json:"member,omitempty"`

	// Checkpoints are the ones kept, newest first.
	Checkpoints []Checkpoint `json:"checkpoints,omitempty"`
	// Trusted is the number of the newest checkpoint that no failing attempt has made.
	Trusted int `json:"trusted,omitempty"`
	// Dropped, unless 0, is the checkpoint that the last rollback went back from. It stays kept.
	Dropped int `json:"dropped,omitempty"`
	// Rollback is set from a rollback until the task has been seen to go on.
	Rollback *Rollback `json:"rollback,omitempty"`
	// Requests tracks users' requests for a checkpoint.
	Requests userapi.CheckpointRequests `json:"requests,omitzero"`
	Garbage  Garbage                    `json:"garbage,omitzero"`
	Told     Told                       `json:"told,omitzero"`
	Measures Measures                   `json:"measures,omitzero"`
	// Borrowers are the tasks that were resumed from this one, whose data stays as long as they do.
	Borrowers []Link `json:"borrowers,omitempty"`

	// Ran and Spent sum over attempts and machines that have ended.
	Ran   time.Duration `json:"ran,omitempty"`
	Spent float64       `json:"spent,omitempty"`
	// SpentOnDemand is what those would have cost with no spot.
	SpentOnDemand float64 `json:"spent_on_demand,omitempty"`
	// Warned is true once the budget's warning has been given.
	Warned bool `json:"warned,omitempty"`
	// Retries counts the script's failures that were tried again.
	Retries int `json:"retries,omitempty"`
	// BootFailures counts since a machine last booted, Losses since the last checkpoint.
	BootFailures int `json:"boot_failures,omitempty"`
	Losses       int `json:"losses,omitempty"`

	// Ending is why the task will end once its working machine has stopped.
	Ending      task.Reason `json:"ending,omitempty"`
	LastEventAt time.Time   `json:"last_event_at"`
	// WakeAt is the time of the task's timer. Nothing falls due before it. Once the
	// task is Done it is the expiry, which is left to the sweep. It is zero for a task that
	// only others can wake, and for a member that is Done, which expires with its array.
	WakeAt time.Time `json:"wake_at"`
}

// Origin is what came with the submission.
type Origin struct {
	Upload string `json:"upload,omitempty"`
	// HasSecrets is true until the upload's secrets are deleted.
	HasSecrets bool `json:"has_secrets,omitempty"`
	// RejectedBody is the bucket key of a message that was no valid task.
	RejectedBody string `json:"rejected_body,omitempty"`
	// Borrowed are the prefixes of its array, of the tasks that it was resumed from, and of a shared upload. It only reads them.
	Borrowed []string `json:"borrowed,omitempty"`
	// SharedUpload, unless empty, holds its workdir, and counts it among its users.
	SharedUpload string `json:"shared_upload,omitempty"`
	// ResumedAt, unless nil, is the checkpoint of the other task that it was asked to resume from.
	ResumedAt *int `json:"resumed_at,omitempty"`
}

// Rules are the parts of the spec and of the target that the state machine reads.
type Rules struct {
	Timeout time.Duration  `json:"timeout"`
	Retry   task.Retry     `json:"retry,omitzero"`
	Grace   *task.Duration `json:"grace,omitempty"`
	// Keep is how many checkpoints are kept, or 0 for the default.
	Keep int `json:"keep,omitempty"`
	// FinishOnNotice is true if the script runs on after a notice, so that its own exit still counts.
	FinishOnNotice bool `json:"finish_on_notice,omitempty"`
	// Announce is true on a target that publishes preemptions and final states.
	Announce bool `json:"announce,omitempty"`

	Priority int `json:"priority,omitempty"`

	Estimate time.Duration `json:"estimate,omitempty"`
	// Budget is in USD, or 0 for none.
	Budget float64 `json:"budget,omitempty"`
	// Auto leaves the choice of spot or on-demand to Stint. The next two are only for that.
	Auto            bool          `json:"auto,omitempty"`
	FallbackAfter   time.Duration `json:"fallback_after,omitempty"`
	CheckpointEvery time.Duration `json:"checkpoint_every,omitempty"`
	InCluster       bool          `json:"in_cluster,omitempty"`
}

// Phase is how far a machine has come. It only moves forward.
type Phase string

// The phases, in order.
const (
	Launching Phase = "launching" // recorded; the cloud may or may not have it
	Booting   Phase = "booting"   // it exists, and its agent has not called
	Ready     Phase = "ready"     // its agent waits for the lease
	Working   Phase = "working"   // it holds the lease
	Releasing Phase = "releasing" // it is not wanted
)

// Machine is one launch, from before the call until the cloud says that it is gone.
type Machine struct {
	Launch int `json:"launch"`
	// Attempt is given once the machine is known to exist, so refused and abandoned launches use no number.
	Attempt int       `json:"attempt,omitempty"`
	Phase   Phase     `json:"phase"`
	Pool    port.Pool `json:"pool"`
	ID      string    `json:"id,omitempty"`
	// Why is the policy's reason for the launch, until its event has told it.
	Why string `json:"why,omitempty"`
	// Addresses and Scheduling wait here while the status describes another machine.
	Addresses  []string         `json:"addresses,omitempty"`
	Scheduling *task.Scheduling `json:"scheduling,omitempty"`
	// Billed is its cost until RepricedAt, from when Pool.Price holds. Capped means that the budget set StopAt.
	Billed     float64   `json:"billed,omitempty"`
	RepricedAt time.Time `json:"repriced_at,omitzero"`
	Capped     bool      `json:"capped,omitempty"`

	AskedAt    time.Time `json:"asked_at"`
	StopAt     time.Time `json:"stop_at"`
	LaunchedAt time.Time `json:"launched_at,omitzero"`
	// Pending is true if the cloud has accepted the launch, Unsure if an answer was lost.
	Pending bool `json:"pending,omitempty"`
	Unsure  bool `json:"unsure,omitempty"`
	// CalledAt, unless zero, is when a function took on the call that has not been answered.
	CalledAt time.Time `json:"called_at,omitzero"`
	// Operation is the cloud's own name for a Pending launch, if it has one.
	Operation string `json:"operation,omitempty"`
	// WaitsFor is what the cloud last said that a Pending launch waits for.
	WaitsFor string `json:"waits_for,omitempty"`
	// SettleAt is when "not found" begins to mean that there is no machine.
	SettleAt time.Time `json:"settle_at,omitzero"`

	// CallAt is the earliest time for the next call to the cloud. Tries sets the backoff.
	CallAt time.Time `json:"call_at,omitzero"`
	Tries  int       `json:"tries,omitempty"`

	Boot string `json:"boot,omitempty"`
	// Revision is its agent's agentapi.AgentRevision.
	Revision int       `json:"revision,omitempty"`
	HeardAt  time.Time `json:"heard_at,omitzero"`
	// Probes counts the checks that found the gateway working and the machine silent.
	Probes int `json:"probes,omitempty"`

	LeasedAt  time.Time `json:"leased_at,omitzero"`
	StartedAt time.Time `json:"started_at,omitzero"`
	// Worked is the script's own running time in the attempt's last checkpoint, which was committed at SavedAt.
	Worked  time.Duration `json:"worked,omitempty"`
	SavedAt time.Time     `json:"saved_at,omitzero"`
	// Ran is the running time that the agent last told of, at RanAt. ScriptEnded means that it is all.
	Ran           time.Duration `json:"ran,omitempty"`
	RanAt         time.Time     `json:"ran_at,omitzero"`
	ScriptEnded   bool          `json:"script_ended,omitempty"`
	FollowedUntil time.Time     `json:"followed_until,omitzero"`
	// LeaveBy is set once the machine is told to stop. It loses the lease then.
	LeaveBy   time.Time `json:"leave_by,omitzero"`
	Preempted bool      `json:"preempted,omitempty"`
	AtRisk    bool      `json:"at_risk,omitempty"`
	// Moving means that it makes way for another. FailedMoves counts those others that did not boot, or came too late.
	Moving      bool `json:"moving,omitempty"`
	FailedMoves int  `json:"failed_moves,omitempty"`
	// Save is the last of the attempt's saves that was committed or given up.
	Save int `json:"save,omitempty"`
	// FailedSaves counts those given up since the last commit.
	FailedSaves int `json:"failed_saves,omitempty"`
	// Restored is the number of the checkpoint that the attempt began with, and RestoredCaught is true if that was not clean.
	Restored       int  `json:"restored,omitempty"`
	RestoredCaught bool `json:"restored_caught,omitempty"`
	// Interval, unless 0, is the lengthened interval that an event has told of.
	Interval time.Duration `json:"interval,omitempty"`
	// Fetches is true once an event has told of a slow input.
	Fetches bool `json:"fetches,omitempty"`
}

// Ref returns what the compute port needs to find one of the task's machines.
func (t *Task) Ref(m *Machine) port.Ref {
	return port.Ref{Owner: port.Owner{Task: t.Status.ID, UID: t.UID, Launch: m.Launch}, Pool: m.Pool, ID: m.ID, Operation: m.Operation}
}

// Machine returns the live machine of a launch, or nil.
func (t *Task) Machine(launch int) *Machine {
	return t.find(func(m Machine) bool { return m.Launch == launch })
}

// Holder returns the machine that holds the lease, or nil.
func (t *Task) Holder() *Machine {
	return t.find(func(m Machine) bool { return m.Phase == Working })
}

// Active returns the machine that the task counts on to do its work, or nil.
func (t *Task) Active() *Machine {
	return t.find(func(m Machine) bool { return m.wanted() })
}

func (t *Task) find(match func(Machine) bool) *Machine {
	if i := slices.IndexFunc(t.Machines, match); i >= 0 {
		return &t.Machines[i]
	}
	return nil
}

// AttemptOver reports whether an attempt will write no more.
func (t *Task) AttemptOver(attempt int) bool {
	if attempt > t.Status.Attempts {
		return t.Status.State.Final()
	}
	return t.find(func(m Machine) bool { return m.Attempt == attempt && m.Phase != Releasing }) == nil
}

// Done reports whether the task has ended and nothing is owed but its expiry.
func (t *Task) Done() bool {
	return t.Over() && !t.needsTidying() && t.News() == "" && !t.Waiters.Owed
}

// Prefix is where all of the task's objects are, apart from its upload.
func (t *Task) Prefix() string { return "tasks/" + t.UID + "/" }

// DataPrefix is where the task's checkpoints are, as <attempt>/<save>/<n>.
func (t *Task) DataPrefix() string { return t.Prefix() + "data/" }

// AttemptPrefix is where one attempt writes its checkpoints.
func (t *Task) AttemptPrefix(attempt int) string {
	return fmt.Sprintf("%s%d/", t.DataPrefix(), attempt)
}

// LogPrefix is where one attempt writes its logs.
func (t *Task) LogPrefix(attempt int) string { return fmt.Sprintf("%slogs/%d/", t.Prefix(), attempt) }

// OwnPrefixes are where the manifests and packs are that go with the task.
func (t *Task) OwnPrefixes() []string {
	if t.Origin.Upload == "" {
		return []string{t.DataPrefix()}
	}
	return []string{t.DataPrefix(), UploadPrefix(t.Origin.Upload)}
}

// CheckpointPrefixes are all that its checkpoints may name.
func (t *Task) CheckpointPrefixes() []string { return append(t.OwnPrefixes(), t.Origin.Borrowed...) }

// UploadPrefix is where a client puts a workdir.
func UploadPrefix(upload string) string { return "uploads/" + upload + "/" }
