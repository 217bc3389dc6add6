package agent

import (
	"context"
	"slices"
	"time"

	"github.com/stint-run/stint/internal/agent/proc"
	"github.com/stint-run/stint/internal/agent/writes"
	"github.com/stint-run/stint/shared/task"
)

const (
	// stopQuiet is how long SIGTERM waits for a quiet moment, when no file is being written.
	stopQuiet = 3 * time.Second
	// lastWrite is the longest that SIGKILL is delayed past the grace period, for a write to end.
	lastWrite = time.Second
	// stopCopyTime is the longest that SIGTERM is delayed to set aside a clean copy of the workdir.
	stopCopyTime = 5 * time.Second
)

// ending is what the script's end may have done to its files.
type ending struct {
	// signalledAt is when Stint sent its first SIGTERM, failedAt when the script failed by itself, and diedAt when
	// someone else's signal ended it or a part of it. Any may be zero.
	signalledAt, failedAt, diedAt time.Time
	// savingSince is zero unless Stint killed the script.
	// A file that changed after that time is assumed to be part of an unfinished save.
	savingSince time.Time
	// cut lists the files whose writers Stint ended in the middle of a write. interrupted lists the doubtful files:
	// those whose writer handles the signal, and those that may be logs.
	cut, interrupted []string
	// killedWriters lists the files that the script's leftover processes were still writing when Stint killed them.
	killedWriters []proc.OpenFile
}

// shutDown stops the script's processes without leaving a file half written, if time allows. It waits for all of them,
// because Bash dies at once while its child may still be saving. It reports whether there were any processes left to
// signal.
func (t *attempt) shutDown(ctx context.Context) (signalled bool) {
	release := t.holdForFirstSignal(ctx)
	plan := t.script.NewShutdown()
	t.ending.signalledAt = time.Now()
	signalled = !plan.Done()
	t.terminate(plan, plan.Due(false))
	release()
	grace := t.stop.startGrace()

	patient, losePatience := context.WithTimeout(t.stop.forced, grace/2)
	defer losePatience()
	for !plan.Done() && ctx.Err() == nil {
		if len(plan.Due(patient.Err() != nil)) > 0 {
			t.signalNext(ctx, patient, plan, grace/4)
		} else if !plan.Done() {
			sleep(patient, 10*time.Millisecond)
		}
	}
	if t.script.Family().Wait(t.stop.forced) {
		return signalled
	}
	by, _ := t.stop.deadlines()
	release = t.holdAfterWrites(ctx, ctx, min(lastWrite, grace/4, time.Until(by)/10))
	defer release()
	if len(t.script.Family().Members()) > 0 {
		t.remark("it was killed when its grace ran out, so if it was saving, raise checkpoint.grace")
		t.ending.cut = append(t.ending.cut, t.look().CaughtNames()...)
		t.ending.savingSince = time.Now().Add(-min(lastMoment, grace/4))
		t.script.Family().Kill()
	}
	return signalled
}

func (t *attempt) terminate(plan *proc.Shutdown, due []proc.Process) {
	moment := t.look()
	t.ending.interrupted = append(t.ending.interrupted, moment.InDoubt...)
	for _, open := range moment.Caught {
		switch {
		case !open.Writer.In(due):
		case open.Writer.SurvivesTerm():
			t.ending.interrupted = append(t.ending.interrupted, open.Path)
		default:
			t.ending.cut = append(t.ending.cut, open.Path)
		}
	}
	plan.Terminate(due)
}

// signalNext sends SIGTERM to the processes that were waiting for others to exit. A process that is writing a file
// first gets up to atMost to finish.
func (t *attempt) signalNext(ctx, patient context.Context, plan *proc.Shutdown, atMost time.Duration) {
	writing := func() bool {
		due := plan.Due(patient.Err() != nil)
		return slices.ContainsFunc(t.look().Caught, func(open proc.OpenFile) bool {
			return open.Writer.In(due) && !open.Writer.SurvivesTerm()
		})
	}
	waiting, cancel := context.WithTimeout(t.stop.forced, atMost)
	defer cancel()
	for waiting.Err() == nil && writing() {
		sleep(waiting, 5*time.Millisecond)
	}
	release := t.holdAfterWrites(ctx, waiting, 0)
	defer release()
	t.terminate(plan, plan.Due(patient.Err() != nil))
}

// waitAtStop returns the wait for a clean instant before a signal. It returns nil if no checkpoint will follow, or if
// there is no time.
func (t *attempt) waitAtStop(atMost time.Duration) *writes.Wait {
	watcher := t.watcher.Load()
	if watcher == nil || t.work.CheckpointEvery == task.Never || atMost <= 0 {
		return nil
	}
	return watcher.NewWait(atMost, stopQuiet)
}

// holdAfterWrites waits for a clean instant and pauses the script there, if the task allows that and it succeeds.
func (t *attempt) holdAfterWrites(ctx, waiting context.Context, atMost time.Duration) (release func()) {
	return t.tryHold(ctx, waiting, t.waitAtStop(atMost), nil)
}

func (t *attempt) tryHold(ctx, waiting context.Context, wait *writes.Wait, i *instant) (release func()) {
	if t.work.NoHold {
		if wait != nil {
			wait.Next(waiting)
		}
		return func() {}
	}
	// The signal matters more than the hold, which may never succeed.
	holding, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.stop.overdue, func() { time.AfterFunc(lastHold, cancel) })()
	release, err := t.saver.holdAtInstant(holding, waiting, wait, i)
	if err != nil {
		return func() {}
	}
	return release
}

// lastHold is how long pausing the script may take once the signal is overdue.
const lastHold = 2 * time.Second

// holdForFirstSignal pauses the script for its first SIGTERM. It first waits for a checkpoint that the script has asked
// for, and then for any write in progress. If it finds a clean instant, it sets a copy of the workdir aside
// (saver.stopCopy), in case the script is killed while it saves.
func (t *attempt) holdForFirstSignal(ctx context.Context) (release func()) {
	s := t.saver
	if !s.takeTurn(t.stop.overdue) {
		return t.holdAfterWrites(ctx, t.stop.overdue, 0)
	}
	defer s.endTurn()
	wait := t.waitAtStop(t.stop.untilOverdue())
	if wait == nil || t.work.NoHold {
		return t.tryHold(ctx, t.stop.overdue, wait, nil)
	}
	s.stopCopy = s.newInstant(ctx, s.saves+1)
	release = t.tryHold(ctx, t.stop.overdue, wait, s.stopCopy)
	by, _ := t.stop.deadlines()
	copying, cancel := context.WithTimeout(ctx, min(stopCopyTime, time.Until(by)/10))
	defer cancel()
	if !s.stopCopy.isHeld || len(s.stopCopy.moment.Caught) > 0 ||
		s.stopCopy.SetAside(copying, t.script.Mapped(), false) != nil {
		s.dropStopCopy()
	}
	return release
}
