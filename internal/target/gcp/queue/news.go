package queue

import (
	"context"
	"encoding/json"

	"cloud.google.com/go/pubsub/v2"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/shared/task"
)

// News is a port.Announcer on a topic.
type News struct {
	PubSub *pubsub.Client
	Topic  string
}

// Announce implements port.Announcer. Subscriptions can filter by the attributes.
func (n News) Announce(ctx context.Context, news port.News, status task.Status) error {
	body, err := json.Marshal(status)
	if err != nil {
		return err
	}
	return publish(ctx, n.PubSub, n.Topic, body,
		map[string]string{"news": string(news), "id": status.ID, "state": string(status.State)})
}
