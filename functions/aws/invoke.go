package main

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/aws/aws-lambda-go/events"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/protocol/userapi"
	"github.com/stint-run/stint/internal/target/aws/settings"
	"github.com/stint-run/stint/orchestrator"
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

func call[Event, Answer any](
	ctx context.Context, payload []byte, handle func(context.Context, Event) (Answer, error),
) ([]byte, error) {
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

func (f *function) sweep(ctx context.Context, _ events.EventBridgeEvent) (userapi.SweepReport, error) {
	engine, err := f.host.Engine(ctx)
	if err != nil {
		return userapi.SweepReport{}, err
	}
	return f.users(engine).Sweep(ctx, false)
}

// work handles a batch of SQS messages. All the messages of a batch come from one queue.
func (f *function) work(ctx context.Context, batch events.SQSEvent) (events.SQSEventResponse, error) {
	engine, keyErr := f.host.Engine(ctx)
	isIntake := len(batch.Records) > 0 && batch.Records[0].EventSourceARN == f.Intake.ARN
	queue := f.signals
	if isIntake {
		queue = f.intake
	}
	return queue.Receive(ctx, batch, f.host.Guard(func(ctx context.Context, message port.Message) error {
		switch {
		case keyErr != nil: // fail each message rather than the batch, since a failed message is redelivered sooner
			return keyErr
		case isIntake:
			return engine.Intake(ctx, message)
		}
		return f.signal(ctx, engine, message)
	})), nil
}

// signal handles a message of the signal queue. It turns EC2's events into notices, and passes timers to the engine. An
// event that becomes a dead letter is dropped: by then the machine's missed heartbeats have told the engine the same.
func (f *function) signal(ctx context.Context, engine *orchestrator.Engine, message port.Message) error {
	var event events.EventBridgeEvent
	if json.Unmarshal(message.Body, &event) != nil || event.Source != "aws.ec2" {
		return engine.Signal(ctx, message)
	}
	notice, ours, err := f.compute.Notice(ctx, event)
	if !ours {
		return err
	}
	return engine.Notice(ctx, notice)
}
