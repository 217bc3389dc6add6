package main

import (
	"context"
	"encoding/json"
	"fmt"
	"runtime/debug"

	"github.com/aws/aws-lambda-go/events"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/protocol/userapi"
	"github.com/stint-run/stint/internal/target/aws/settings"
)

// Invoke implements lambda.Handler.
func (f *function) Invoke(ctx context.Context, payload []byte) ([]byte, error) {
	switch f.Function {
	case settings.Worker:
		return call(ctx, payload, f.work)
	case settings.Sweep:
		return call(ctx, payload, f.sweep)
	case settings.API, settings.Reader, settings.Gateway:
		return call(ctx, payload, f.serve)
	}
	return nil, fmt.Errorf("%s names no function of Stint: %q", settings.Variable, f.Function)
}

func call[Event, Answer any](ctx context.Context, payload []byte, handle func(context.Context, Event) (Answer, error)) ([]byte, error) {
	var event Event
	if err := json.Unmarshal(payload, &event); err != nil {
		return nil, err
	}
	answer, err := handle(ctx, event)
	if err != nil {
		return nil, err
	}
	return json.Marshal(answer)
}

func (f *function) sweep(ctx context.Context, _ events.EventBridgeEvent) (report userapi.SweepReport, err error) {
	if err = f.open(ctx); err == nil {
		report, err = countedUsers{f.engine.Users(), f.metrics}.Sweep(ctx, false)
	}
	return report, err
}

// work takes a batch, which is all from one queue.
func (f *function) work(ctx context.Context, batch events.SQSEvent) (events.SQSEventResponse, error) {
	// Without the key each message fails, and so comes again sooner than if the call did.
	closed := f.open(ctx)
	queue, handle := f.signals, f.signal
	if len(batch.Records) > 0 && batch.Records[0].EventSourceARN == f.Intake.ARN {
		queue, handle = f.intake, f.engine.Intake
	}
	return queue.Receive(ctx, batch, func(ctx context.Context, message port.Message) (err error) {
		defer func() {
			if p := recover(); p != nil { // one message must not take its batch to the dead letters
				err = fmt.Errorf("panic: %v\n%s", p, debug.Stack())
			}
			if err != nil {
				f.ports.Log.Warn("a message failed", "message", message.ID, "error", err)
			}
		}()
		if closed != nil {
			return closed
		}
		return handle(ctx, message)
	}), nil
}

// signal takes EC2's events out of the signal queue, and leaves the timers to the engine.
// An event that becomes a dead letter is dropped: by then the machine's silence has told the same.
func (f *function) signal(ctx context.Context, message port.Message) error {
	var event events.EventBridgeEvent
	if json.Unmarshal(message.Body, &event) != nil || event.Source != "aws.ec2" {
		return f.engine.Signal(ctx, message)
	}
	notice, ours, err := f.compute.Notice(ctx, event)
	if !ours {
		return err
	}
	return f.engine.Notice(ctx, notice)
}
