package wire

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Retry is a policy for retrying transient failures, with exponential backoff.
type Retry struct {
	// MaxPause is the longest pause between tries.
	MaxPause time.Duration
	// Patience is how long to keep trying. Zero means until the context ends.
	Patience time.Duration
}

// Do repeats call while it fails with CodeUnavailable.
func (r Retry) Do(ctx context.Context, call func() error) error {
	pauses := &backoff.ExponentialBackOff{
		InitialInterval: r.MaxPause / 64, MaxInterval: r.MaxPause, Multiplier: 2, RandomizationFactor: 0.3,
	}
	var last error
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		last = call()
		if Is(last, CodeUnavailable) {
			return struct{}{}, last
		}
		return struct{}{}, nil
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(r.Patience))
	if err != nil {
		return err
	}
	return last
}
