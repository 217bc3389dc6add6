package lifecycle

import (
	"time"

	"github.com/stint-run/stint/internal/port"
)

// Follow says that a reader waits for new logs. The holder then uploads them more often for a while.
type Follow struct{}

// WantsFollow reports whether Follow would change anything. A young attempt uploads its logs often anyway.
func (t *Task) WantsFollow(now time.Time, timing port.Timing) bool {
	holder := t.Holder()
	if holder == nil || !holder.hasStarted() {
		return false
	}
	isYoung := now.Sub(holder.StartedAt) < port.LogPaceDivisor*timing.FollowedLogs
	return !isYoung && holder.FollowedUntil.Sub(now) < timing.Heartbeat
}

func (Follow) apply(s *step) error {
	if !s.WantsFollow(s.now, s.timing) {
		return nil
	}
	holder := s.Holder()
	if !holder.FollowedUntil.After(s.now) {
		s.asJob().nudge(holder)
	}
	holder.FollowedUntil = s.now.Add(4 * s.timing.Heartbeat)
	return nil
}
