package porttest

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stint-run/stint/internal/port"
	. "github.com/stint-run/stint/internal/testing/testkit"
)

// Queue tests a queue adapter. open must return an empty queue that delivers to handle until the test ends.
func Queue(t *testing.T, open func(t *testing.T, handle port.Handler) port.Queue) {
	collect := func(t *testing.T, verdict func(port.Message) error) (port.Queue, chan port.Message) {
		got := make(chan port.Message, 1000)
		return open(t, func(_ context.Context, m port.Message) error {
			got <- m
			return verdict(m)
		}), got
	}
	accept := func(port.Message) error { return nil }

	t.Run("every message arrives under an id of its own", func(t *testing.T) {
		q, got := collect(t, accept)
		for i := range 30 {
			OK(t, q.Send(t.Context(), []byte("é\n"+strconv.Itoa(i)), 0))
		}
		for bodies := map[string]string{}; len(bodies) < 30; {
			m := Receive(t, got)
			if before, seen := bodies[m.ID]; m.ID == "" || seen && before != string(m.Body) {
				t.Fatalf("id %q stands for %q and %q", m.ID, before, m.Body)
			}
			bodies[m.ID] = string(m.Body)
		}
	})

	t.Run("a delay holds a message back, and no other", func(t *testing.T) {
		q, got := collect(t, accept)
		sent := time.Now()
		OK(t, q.Send(t.Context(), []byte("much later"), 24*time.Hour))
		OK(t, q.Send(t.Context(), []byte("later"), time.Second))
		Equal(t, string(Receive(t, got).Body), "later")
		if time.Since(sent) < time.Second {
			t.Errorf("it came after %v", time.Since(sent))
		}
	})

	t.Run("a failing message comes again, then waits as a dead letter", func(t *testing.T) {
		q, got := collect(t, func(port.Message) error { return errors.New("no") })
		OK(t, q.Send(t.Context(), []byte("poison"), 0))
		first, second := Receive(t, got), Receive(t, got)
		Equal(t, first.Redelivered, false)
		Equal(t, second, port.Message{ID: first.ID, Body: first.Body, Redelivered: true})

		var offered atomic.Int32
		redrive := func(verdict error) int32 {
			offered.Store(0)
			OK(t, q.Redrive(t.Context(), func(_ context.Context, m port.Message) error {
				offered.Add(1)
				Equal(t, m, second)
				return verdict
			}))
			return offered.Load()
		}
		Eventually(t, "a dead letter", func() bool { return redrive(errors.New("not yet")) > 0 })
		Eventually(t, "the dead letter again", func() bool { return redrive(nil) == 1 })
		Equal(t, redrive(nil), 0)
	})
}
