package agent

import (
	"context"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stint-run/stint/internal/port"
	. "github.com/stint-run/stint/internal/testing/testkit"
	"github.com/stint-run/stint/shared/task"
)

func TestWhenTheSignalsOfAStopCome(t *testing.T) {
	for name, test := range map[string]struct {
		cause  port.StopCause
		finish bool
		grace  *task.Duration
		// The seconds at which the stop begins, SIGTERM no longer waits for a write, and SIGKILL follows that SIGTERM.
		want [3]float64
	}{
		"a preemption": {port.CausePreempted, false, nil, [3]float64{0, 30, 60}},
		"a long grace": {
			port.CausePreempted, false, new(task.Duration(time.Hour)), [3]float64{0, 30, 80},
		},
		"a cancel":                 {port.CauseCancelled, true, nil, [3]float64{0, 10, 15}},
		"a script that may finish": {port.CausePreempted, true, nil, [3]float64{80, 90, 107}},
		"and that has a longer grace": {
			port.CausePreempted, true, new(task.Duration(40 * time.Second)), [3]float64{60, 75, 100},
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, began := newStopper(t.Context(), func(error) {}), time.Now()
				s.setGrace(test.grace)
				s.letFinish(test.finish)
				s.order(test.cause, 2*time.Minute)
				at := func(ctx context.Context) float64 {
					<-ctx.Done()
					return time.Since(began).Round(time.Second).Seconds()
				}
				asked, overdue := at(s.asked), at(s.overdue)
				s.startGrace()
				Equal(t, [3]float64{asked, overdue, at(s.forced)}, test.want)
			})
		})
	}
}

func TestOnlyAKillWithTheKernelsCountIsCalledOutOfMemory(t *testing.T) {
	Equal(t, exit{signal: syscall.SIGKILL, memoryRanOut: true}.cause(),
		"it was killed by signal 9 (SIGKILL): the machine ran out of memory")
	Equal(t, exit{signal: syscall.SIGKILL}.cause(),
		"it was killed by signal 9 (SIGKILL); the usual cause is a lack of memory, but the kernel's counters show none")
	Equal(t, exit{signal: syscall.SIGSEGV, memoryRanOut: true}.cause(), "it was killed by signal 11 (SIGSEGV)")
	Equal(t, exit{code: 1, memoryRanOut: true}.cause(), "")
}
