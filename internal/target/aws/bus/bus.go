// Package bus publishes news of tasks on the default bus of Amazon EventBridge.
package bus

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge/types"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/target/aws/settings"
	"github.com/stint-run/stint/shared/task"
)

// Users' EventBridge rules match these detail types.
var detailTypes = map[port.News]string{port.Preempted: "Task Preempted", port.Finished: "Task Finished"}

// Bus is a port.Announcer.
type Bus struct {
	Client *eventbridge.Client
	// Resource is on each event, so that a rule can tell deployments apart.
	Resource string
}

// Announce implements port.Announcer.
func (b Bus) Announce(ctx context.Context, news port.News, status task.Status) error {
	detail, err := json.Marshal(status)
	if err != nil {
		return err
	}
	answer, err := b.Client.PutEvents(ctx, &eventbridge.PutEventsInput{Entries: []types.PutEventsRequestEntry{{
		Source: new(settings.EventSource), DetailType: new(detailTypes[news]), Detail: new(string(detail)),
		Resources: []string{b.Resource},
	}}})
	if err != nil {
		return err
	}
	for _, entry := range answer.Entries { // an entry can fail even though the call answers 200
		if entry.ErrorCode != nil {
			return fmt.Errorf("EventBridge refused the event: %s: %s",
				*entry.ErrorCode, aws.ToString(entry.ErrorMessage))
		}
	}
	return nil
}
