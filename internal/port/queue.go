package port

import (
	"context"
	"time"
)

// Message is one delivery from a queue.
type Message struct {
	// ID stays the same over redeliveries, and through the dead letters.
	ID   string
	Body []byte
	// Redelivered is true if a handler may have begun on this message before.
	Redelivered bool
}

// Handler acknowledges a message by returning nil. After an error the message is
// delivered again, and after several it becomes a dead letter.
type Handler func(context.Context, Message) error

// Queue delivers each message at least once, in any order. Receiving is the
// host's business: a cloud calls a function, and the local worker runs a loop.
type Queue interface {
	// Send delivers body after delay. A queue that can't wait so long delivers as
	// late as it can, and the engine sends the message again.
	Send(ctx context.Context, body []byte, delay time.Duration) error
	// Redrive offers each dead letter to handle once, and removes those it acknowledges.
	Redrive(ctx context.Context, handle Handler) error
}
