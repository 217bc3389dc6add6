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
	m.NextCall = machine.NextCall{At: j.afterBackoff(m.NextCall.Tries), Tries: m.NextCall.Tries + 1}
}
