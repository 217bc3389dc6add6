// Package queue is the queue on Pub/Sub, with Cloud Tasks for messages that must wait.
//
// Pub/Sub gives a dead letter a new id, and Cloud Tasks has no dead letters. So this package itself publishes a message
// that keeps failing to the dead-letter topic, together with its original id.
package queue

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"time"

	"cloud.google.com/go/pubsub/v2"
	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/api/cloudtasks/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stint-run/stint/internal/port"
)

const (
	// maxDelay is within the 30 days of Cloud Tasks.
	maxDelay = 29 * 24 * time.Hour
	// firstID is the attribute in which a dead letter carries its original message id.
	firstID = "stint_message_id"
	// A pull waits up to pullWait for messages. The messages that it returns are hidden for holdSeconds.
	pullWait    = 3 * time.Second
	holdSeconds = 240
	maxRedriven = 1000
)

// Queue is a port.Queue. Its resource names are full paths that begin with "projects/".
type Queue struct {
	PubSub                      *pubsub.Client
	Topic, DeadTopic, DeadQueue string
	// Tries is how often a message is handled before it becomes a dead letter.
	Tries int

	Tasks *cloudtasks.Service
	// Timers is the queue of Cloud Tasks, which calls TimerURL with a token of Caller for Audience.
	Timers, TimerURL, Caller, Audience string
}

var _ port.Queue = Queue{}

// publish sends one message directly.
// The client's batching would work in the background, after a function has answered and lost its CPU.
func publish(
	ctx context.Context, client *pubsub.Client, topic string, body []byte, attributes map[string]string,
) error {
	_, err := client.TopicAdminClient.Publish(ctx,
		&pb.PublishRequest{Topic: topic, Messages: []*pb.PubsubMessage{{Data: body, Attributes: attributes}}})
	return err
}

// Send implements port.Queue.
func (q Queue) Send(ctx context.Context, body []byte, delay time.Duration) error {
	if delay <= 0 {
		return publish(ctx, q.PubSub, q.Topic, body, nil)
	}
	// The task is left unnamed, since a name can't be used again for a day after its task has run.
	_, err := q.Tasks.Projects.Locations.Queues.Tasks.Create(q.Timers,
		&cloudtasks.CreateTaskRequest{Task: &cloudtasks.Task{
			ScheduleTime: time.Now().Add(min(delay, maxDelay)).UTC().Format(time.RFC3339Nano),
			HttpRequest: &cloudtasks.HttpRequest{
				HttpMethod: http.MethodPost, Url: q.TimerURL, Body: base64.StdEncoding.EncodeToString(body),
				OidcToken: &cloudtasks.OidcToken{ServiceAccountEmail: q.Caller, Audience: q.Audience},
			},
		}}).Context(ctx).Do()
	return err
}

// Delivery is one delivery of a message. Try counts from 1, and is 0 if it is unknown.
type Delivery struct {
	ID   string
	Body []byte
	Try  int
}

// Pushed reads the body of a push from Pub/Sub.
func Pushed(_ http.Header, body []byte) (Delivery, error) {
	var push struct {
		Message struct {
			ID   string `json:"messageId"`
			Data []byte `json:"data"`
		} `json:"message"`
		Try int `json:"deliveryAttempt"`
	}
	if json.Unmarshal(body, &push) != nil || push.Message.ID == "" {
		return Delivery{}, errors.New("this is no push from Pub/Sub")
	}
	return Delivery{push.Message.ID, push.Message.Data, push.Try}, nil
}

// Dispatched reads a request from Cloud Tasks.
func Dispatched(header http.Header, body []byte) (Delivery, error) {
	retries, err := strconv.Atoi(header.Get("X-CloudTasks-TaskRetryCount"))
	if err != nil {
		return Delivery{}, errors.New("this is no request from Cloud Tasks")
	}
	return Delivery{header.Get("X-CloudTasks-TaskName"), body, retries + 1}, nil
}

// Receive returns nil if the delivery is to be acknowledged.
func (q Queue) Receive(ctx context.Context, d Delivery, handle port.Handler) error {
	err := handle(ctx, port.Message{ID: d.ID, Body: d.Body, Redelivered: d.Try != 1})
	if err == nil || d.Try < q.Tries {
		return err
	}
	// The handler may have used up the context's time.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	return publish(ctx, q.PubSub, q.DeadTopic, d.Body, map[string]string{firstID: d.ID})
}

// Redrive implements port.Queue.
func (q Queue) Redrive(ctx context.Context, handle port.Handler) (err error) {
	subscriptions := q.PubSub.SubscriptionAdminClient
	hide := func(seconds int32, receipts ...string) {
		if len(receipts) > 0 { // if the call fails, the letters only become visible sooner or later than intended
			_ = subscriptions.ModifyAckDeadline(ctx,
				&pb.ModifyAckDeadlineRequest{Subscription: q.DeadQueue, AckIds: receipts, AckDeadlineSeconds: seconds})
		}
	}
	var kept []string
	defer func() { hide(0, kept...) }()
	for offered := map[string]bool{}; len(offered) < maxRedriven; {
		letters, pullErr := q.pull(ctx)
		if len(letters) == 0 {
			return errors.Join(err, pullErr)
		}
		for _, letter := range letters {
			hide(holdSeconds, letter.AckId)
			// A letter that Pub/Sub itself moved here, when the worker was down for hours, has only its new id.
			id := cmp.Or(letter.Message.Attributes[firstID], letter.Message.MessageId)
			if offered[letter.Message.MessageId] ||
				handle(ctx, port.Message{ID: id, Body: letter.Message.Data, Redelivered: true}) != nil {
				kept = append(kept, letter.AckId)
			} else {
				err = cmp.Or(err, subscriptions.Acknowledge(ctx, &pb.AcknowledgeRequest{
					Subscription: q.DeadQueue, AckIds: []string{letter.AckId},
				}))
			}
			offered[letter.Message.MessageId] = true
		}
	}
	return err
}

func (q Queue) pull(ctx context.Context) ([]*pb.ReceivedMessage, error) {
	brief, cancel := context.WithTimeout(ctx, pullWait)
	defer cancel()
	answer, err := q.PubSub.SubscriptionAdminClient.Pull(brief,
		&pb.PullRequest{Subscription: q.DeadQueue, MaxMessages: 10})
	if ctx.Err() == nil && (status.Code(err) == codes.DeadlineExceeded || errors.Is(err, context.DeadlineExceeded)) {
		err = nil
	}
	return answer.GetReceivedMessages(), err
}
