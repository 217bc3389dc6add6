package port

import "time"

// This file has what the engine and every agent must agree on, whatever protocol is between them.

// StopCause is why Stint stops a script.
type StopCause string

// The causes.
const (
	CausePreempted StopCause = "preempted"
	CauseCancelled StopCause = "cancelled"
	CauseTimeout   StopCause = "timeout"
	CauseMoved     StopCause = "moved"
	CauseBudget    StopCause = "budget"
)

const (
	// MaxCaught limits how many half-written files a checkpoint names.
	MaxCaught = 3
	// Probation is the time after a restore in which a script's failure may be the fault of the checkpoint.
	Probation = 5 * time.Minute
	// StopGrace is the time between SIGTERM and SIGKILL at a cancel or a timeout, for a task that sets none.
	StopGrace = 5 * time.Second
	// LogPaceDivisor slows the uploads of logs as an attempt ages: the pause between them is its age divided by this.
	LogPaceDivisor = 20
)
