package task

import "time"

// EventType says what happened. Later versions add more.
type EventType string

// The types of event. A task has exactly one of the last four.
const (
	EventSubmitted     EventType = "submitted"
	EventLaunchRefused EventType = "launch_refused"
	EventWaiting       EventType = "waiting" // for capacity, a launch, its quota or other tasks
	// what it waited for has come: its turn in the quota, other tasks' success, or money
	EventAdmitted          EventType = "admitted"
	EventMemberFailed      EventType = "member_failed"
	EventLaunched          EventType = "launched"
	EventStarted           EventType = "started"
	EventCheckpointed      EventType = "checkpointed"
	EventCheckpointFailed  EventType = "checkpoint_failed"
	EventCheckpointDamaged EventType = "checkpoint_damaged"
	// the interval was lengthened, since the script is held for long
	EventCheckpointSlowed EventType = "checkpoint_slowed"
	EventRolledBack       EventType = "rolled_back" // the task goes on from an earlier checkpoint
	EventFetching         EventType = "fetching"    // an input takes a while
	EventWarning          EventType = "warning"     // the results may not be whole
	EventAtRisk           EventType = "at_risk"     // the cloud expects to take the machine back
	EventPreempted        EventType = "preempted"
	EventSuspect          EventType = "suspect" // the machine is silent
	EventLost             EventType = "lost"
	// for a cancel, the timeout or the budget, or as a machine is not needed
	EventStopping            EventType = "stopping"
	EventMoving              EventType = "moving" // the script is stopped, to go on on a machine that has booted
	EventBudgetWarning       EventType = "budget_warning"
	EventDeadlineUnreachable EventType = "deadline_unreachable"
	EventExited              EventType = "exited"
	EventReleased            EventType = "released"

	EventSucceeded EventType = "succeeded"
	EventFailed    EventType = "failed"
	EventCancelled EventType = "cancelled"
	EventRejected  EventType = "rejected"
)

// Event is one entry of a task's history. Events are numbered from 1 with no
// gap, and never change.
type Event struct {
	Seq  int       `json:"seq"`
	Time time.Time `json:"time"`
	Type EventType `json:"type"`
	// Attempt is 0 for an event about no one machine.
	Attempt int    `json:"attempt"`
	Message string `json:"message"`

	// The details that apply to the type.
	Reason       Reason       `json:"reason,omitempty"`
	Zone         string       `json:"zone,omitempty"`
	Machine      string       `json:"machine,omitempty"`
	MachineID    string       `json:"machine_id,omitempty"`
	Provisioning Provisioning `json:"provisioning,omitempty"`
	Flavor       string       `json:"flavor,omitempty"`
	ExitCode     *int         `json:"exit_code,omitempty"`
	// Checkpoint is the one saved, restored, damaged or gone back to. The submitted workdir is 0.
	Checkpoint *int `json:"checkpoint,omitempty"`
	// Bytes is how much a checkpoint uploaded.
	Bytes int64 `json:"bytes,omitempty"`
	// Repeats counts the failures before this event that had none of their own.
	Repeats int `json:"repeats,omitempty"`
}
