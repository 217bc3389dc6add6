package lifecycle

import (
	"time"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/protocol/agentapi"
)

// Follow is a reader waiting for new logs. The holder then uploads them more often.
type Follow struct{}

// WantsFollow reports whether Follow would change anything. A young attempt
// uploads often as it is.
func (t *Task) WantsFollow(now time.Time, timing port.Timing) bool {
	m := t.Holder()
	return m != nil && !m.StartedAt.IsZero() &&
		now.Sub(m.StartedAt) >= agentapi.LogPaceDivisor*timing.FollowedLogs &&
		m.FollowedUntil.Sub(now) < timing.Heartbeat
}

func (Follow) apply(s *step) error {
	if !s.WantsFollow(s.now, s.timing) {
		return nil
	}
	m := s.Holder()
	if !m.FollowedUntil.After(s.now) {
		s.nudge(m)
	}
	m.FollowedUntil = s.now.Add(4 * s.timing.Heartbeat)
	return nil
}
