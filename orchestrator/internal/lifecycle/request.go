package lifecycle

import "errors"

// Why a request for a checkpoint is refused.
var (
	ErrNotRunning = errors.New("only a script that runs can be saved now")
	ErrOldAgent   = errors.New("its machine was launched by a release that takes no checkpoint on request")
)

// RequestCheckpoint is a user's wish for a checkpoint now.
type RequestCheckpoint struct{}

func (RequestCheckpoint) apply(s *step) error {
	m := s.Holder()
	switch {
	case m == nil || m.StartedAt.IsZero():
		return ErrNotRunning
	case m.Revision == 0:
		return ErrOldAgent
	}
	s.Requests.Asked++
	s.nudge(m)
	return nil
}

// answerRequests gives those up to a number their outcome: a checkpoint's number, or a failure.
func (s *step) answerRequests(upTo, number int, failure string) {
	if upTo = min(upTo, s.Requests.Asked); upTo > s.Requests.Answered {
		s.Requests.Answered, s.Requests.Number, s.Requests.Failure = upTo, number, clipTo(failure, maxWarningBytes)
	}
}

// watchHolder ends what depends on a machine that no longer has the lease.
func (s *step) watchHolder() {
	holder := s.Holder()
	if holder == nil || holder.StartedAt.IsZero() {
		s.answerRequests(s.Requests.Asked, 0, "the attempt ended first")
	}
	if holder == nil || !holder.Fetches {
		s.Status.Fetching = nil
	}
}
