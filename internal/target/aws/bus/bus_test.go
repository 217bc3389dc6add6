package bus

import (
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/eventbridge"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/target/aws/awstest"
	. "github.com/stint-run/stint/internal/testing/testkit"
	"github.com/stint-run/stint/shared/task"
)

func TestAnEventThatFailsInsideA200IsAnError(t *testing.T) {
	config, _ := awstest.Canned(t, `{"FailedEntryCount": 1, "Entries": [{"ErrorCode": "InternalFailure"}]}`)
	Contains(t, Bus{Client: eventbridge.NewFromConfig(config)}.Announce(t.Context(), port.Finished,
		task.Status{}).Error(), "InternalFailure")
}
