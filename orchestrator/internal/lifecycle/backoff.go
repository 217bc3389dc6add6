package lifecycle

import (
	"fmt"
	"hash/fnv"
	"time"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/orchestrator/internal/machine"
)

// maxBackoff is in units of Timing.Retry.
const maxBackoff = 12

// Backoff is the pause after so many tries. It doubles with each try, up to a limit. Its jitter
// comes from the task's UID, and spreads the tasks of a lost zone over time.
func (t *Task) Backoff(tries int, timing port.Timing) time.Duration {
	pause := timing.Retry * time.Duration(min(1<<min(tries, 8), maxBackoff))
	hash := fnv.New32a()
	_, _ = fmt.Fprint(hash, tries, t.UID)
	return pause/2 + pause*time.Duration(hash.Sum32()%512)/1024
}

func (s *step) afterBackoff(tries int) time.Time { return s.now.Add(s.Backoff(tries, s.timing)) }

// callLater puts off the next call to the cloud about a machine.
func (j jobStep) callLater(m *machine.Machine) {
	pause := j.Backoff(m.NextCall.Tries, j.timing)
	if m.NeedsLaunchCall() {
		pause = j.hurryForDeadline(pause)
	}
	m.NextCall = machine.NextCall{At: j.now.Add(pause), Tries: m.NextCall.Tries + 1}
}

// hurryForDeadline shortens the pause before a launch is tried again, by how little time the job can spare. When a
// zone is lost and the cloud throttles the launches of all its tasks, those with deadlines then get through first.
func (j jobStep) hurryForDeadline(pause time.Duration) time.Duration {
	if j.Status.DeadlineAt == nil {
		return pause
	}
	// Under throttling most tries fail, so the spare time must last for many.
	const tries = 200
	spare := j.Status.DeadlineAt.Sub(j.now) - j.workLeft() - j.usualBoot()
	shortest := pause / maxBackoff // this keeps the jitter
	return min(pause, max(spare/tries, shortest, j.timing.Retry/2))
}
