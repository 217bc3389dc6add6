// Package sqsqueue is the queue on Amazon SQS.
package sqsqueue

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"sync"
	"time"

	"github.com/aws/aws-lambda-go/events"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/stint-run/stint/internal/port"
)

const (
	maxDelay = 900 * time.Second
	// A dead letter is hidden for redriveHold while it is retried, and one sweep retries at most maxRedriven.
	redriveHold = 4 * time.Minute
	maxRedriven = 1000
	// reportTime is reserved before the function's deadline, to report which messages failed.
	reportTime = 3 * time.Second
)

// Queue is a port.Queue.
type Queue struct {
	Client       *sqs.Client
	URL, DeadURL string
}

var _ port.Queue = Queue{}

// Send implements port.Queue. It rounds the delay up, since a timer that fires early has to be sent again.
func (q Queue) Send(ctx context.Context, body []byte, delay time.Duration) error {
	seconds := int32(math.Ceil(min(delay, maxDelay).Seconds()))
	_, err := q.Client.SendMessage(ctx, &sqs.SendMessageInput{
		QueueUrl: &q.URL, MessageBody: new(string(body)), DelaySeconds: seconds,
	})
	return err
}

// Receive handles a batch from Lambda's trigger, all at once, and names the messages that failed.
func (q Queue) Receive(ctx context.Context, batch events.SQSEvent, handle port.Handler) events.SQSEventResponse {
	work := ctx
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		work, cancel = context.WithDeadline(ctx, deadline.Add(-reportTime))
		defer cancel()
	}
	failed := make([]bool, len(batch.Records))
	var handlers sync.WaitGroup
	for i, record := range batch.Records {
		handlers.Go(func() {
			// Without a receive count, the message is treated as a possible redelivery.
			count, _ := strconv.Atoi(record.Attributes["ApproximateReceiveCount"])
			failed[i] = handle(work, port.Message{
				ID: record.MessageId, Body: []byte(record.Body), Redelivered: count != 1,
			}) != nil
			if failed[i] {
				// Retry soon. If this call fails, the message stays hidden for several times the function's timeout,
				// which only delays the retry.
				_ = q.setVisibility(ctx, q.URL, &record.ReceiptHandle, 2<<min(max(count, 0), 6))
			}
		})
	}
	handlers.Wait()
	answer := events.SQSEventResponse{BatchItemFailures: []events.SQSBatchItemFailure{}}
	for i, record := range batch.Records {
		if failed[i] {
			answer.BatchItemFailures = append(answer.BatchItemFailures,
				events.SQSBatchItemFailure{ItemIdentifier: record.MessageId})
		}
	}
	return answer
}

func (q Queue) setVisibility(ctx context.Context, url string, receipt *string, seconds int32) error {
	ctx, cancel := context.WithTimeout(ctx, reportTime/2)
	defer cancel()
	_, err := q.Client.ChangeMessageVisibility(ctx,
		&sqs.ChangeMessageVisibilityInput{QueueUrl: &url, ReceiptHandle: receipt, VisibilityTimeout: seconds})
	return err
}

// Redrive implements port.Queue.
func (q Queue) Redrive(ctx context.Context, handle port.Handler) error {
	// Asking first saves an idle sweep the wait of a long poll.
	const visible = types.QueueAttributeNameApproximateNumberOfMessages
	counts, err := q.Client.GetQueueAttributes(ctx,
		&sqs.GetQueueAttributesInput{QueueUrl: &q.DeadURL, AttributeNames: []types.QueueAttributeName{visible}})
	if err != nil || counts.Attributes[string(visible)] == "0" {
		return err
	}
	kept, err := q.retryDeadLetters(ctx, handle)
	for _, receipt := range kept {
		_ = q.setVisibility(ctx, q.DeadURL, receipt, 0) // if this fails, the letter is still visible by the next sweep
	}
	return err
}

// retryDeadLetters passes each dead letter to handle.
// It returns the receipts of the letters that failed again, which are still hidden.
func (q Queue) retryDeadLetters(ctx context.Context, handle port.Handler) (kept []*string, failures error) {
	for offered := map[string]bool{}; len(offered) < maxRedriven; {
		page, err := q.Client.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{
			QueueUrl: &q.DeadURL, MaxNumberOfMessages: 10, WaitTimeSeconds: 1,
			VisibilityTimeout: int32(redriveHold.Seconds()),
		})
		if err != nil || len(page.Messages) == 0 {
			return kept, errors.Join(failures, err)
		}
		for _, letter := range page.Messages {
			id := aws.ToString(letter.MessageId)
			if offered[id] {
				continue
			}
			offered[id] = true
			if handle(ctx, port.Message{ID: id, Body: []byte(aws.ToString(letter.Body)), Redelivered: true}) != nil {
				kept = append(kept, letter.ReceiptHandle)
			} else if _, err := q.Client.DeleteMessage(ctx,
				&sqs.DeleteMessageInput{QueueUrl: &q.DeadURL, ReceiptHandle: letter.ReceiptHandle}); err != nil {
				failures = fmt.Errorf("dead letter %s was handled, and not deleted: %w", id, err)
			}
		}
	}
	return kept, failures
}
