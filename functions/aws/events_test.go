package main

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-lambda-go/events"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/target/aws/awstest"
	"github.com/stint-run/stint/internal/target/aws/settings"
	"github.com/stint-run/stint/internal/target/config"
	"github.com/stint-run/stint/internal/testing/fake"
	. "github.com/stint-run/stint/internal/testing/testkit"
	"github.com/stint-run/stint/orchestrator"
	"github.com/stint-run/stint/shared/task"
)

const sampleInstance = "i-0123456789abcdef0"

// sampled is a function with the booting task "sample". Its ports are fakes, and the few
// calls that go past them get canned answers.
type sampled struct {
	*function
	t      *testing.T
	engine *orchestrator.Engine
	fakes  *fake.Deployment
	now    time.Time
	log    bytes.Buffer

	mu sync.Mutex
	// state is what EC2 says of the instance, and requests holds the last body of each JSON call.
	state    string
	requests map[string][]byte
}

func newSampled(t *testing.T, name settings.Function) *sampled {
	s := &sampled{
		t: t, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), state: "running", requests: map[string][]byte{},
	}
	now := func() time.Time { return s.now }
	s.fakes = fake.NewDeployment(now, "us-east-1a", "us-east-1b")
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	s.function = Must(newFunction(settings.Settings{
		Deployment: settings.Deployment{Name: "stint", Region: awstest.Region}, Function: name,
		Intake: settings.Queue{ARN: "arn:aws:sqs:us-east-1:123456789012:stint-intake"},
	}, config.Config{}, awstest.Config(server.URL, awstest.Admin), now, slog.New(slog.NewJSONHandler(&s.log, nil))))
	s.ports.Store, s.ports.Signals, s.ports.Intake, s.ports.Bucket = s.fakes.Store, s.fakes.Signals, s.fakes.Intake,
		s.fakes.Bucket
	s.ports.Compute = s.fakes.Cloud
	s.fakes.Cloud.OnLaunch = func(vm *fake.VM) { vm.ID = strings.Replace(vm.ID, "vm1", sampleInstance, 1) }
	s.engine = Must(s.host.Engine(t.Context()))
	OK(t, s.engine.Intake(t.Context(), port.Message{ID: "sample", Body: []byte("script: x")}))
	return s
}

func (s *sampled) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, call, isJSON := strings.Cut(r.Header.Get("X-Amz-Target"), "."); isJSON {
		s.requests[call] = Must(io.ReadAll(r.Body))
		Must(io.WriteString(w, `{"Parameter": {"Value": "key"}}`))
		return
	}
	tags := ""
	for key, value := range map[string]string{
		"deployment": "stint@us-east-1", "task": "sample", "uid": s.fakes.Cloud.VMs[0].Owner.UID, "launch": "1",
	} {
		tags += "<item><key>stint:" + key + "</key><value>" + value + "</value></item>"
	}
	Must(fmt.Fprintf(w,
		`<DescribeInstancesResponse><reservationSet><item><instancesSet><item><instanceId>%s</instanceId>
		<instanceState><name>%s</name></instanceState><tagSet>%s</tagSet></item></instancesSet></item></reservationSet></DescribeInstancesResponse>`,
		sampleInstance, s.state, tags))
}

func sample(name string) string {
	return string(Must(os.ReadFile("../../events/aws/" + name + ".json")))
}

// replay returns the function's answer, or for a URL its status and body.
func (s *sampled) replay(payload string) string {
	answer := Must(s.Invoke(s.t.Context(),
		[]byte(strings.Replace(payload, "TOKEN", s.fakes.Cloud.VMs[0].Boot.Token, 1))))
	var response events.LambdaFunctionURLResponse
	OK(s.t, json.Unmarshal(answer, &response))
	if response.StatusCode == 0 {
		return string(answer)
	}
	return fmt.Sprintf("%d %s", response.StatusCode, Must(base64.StdEncoding.DecodeString(response.Body)))
}

func (s *sampled) history(id string) (types []task.EventType) {
	for _, event := range Must(s.engine.Users().Events(s.t.Context(), id, 0, 100)).Events {
		types = append(types, event.Type)
	}
	return types
}

const acknowledged = `{"batchItemFailures":[]}`

func TestEverySampleIsReplayed(t *testing.T) {
	cases := map[string]struct {
		function settings.Function
		prepare  func(*sampled)
		answer   string
		// history is what the task must then have seen.
		task, history string
	}{
		"intake": {settings.Worker, nil, acknowledged, "hello", "[submitted launched]"},
		"interruption": {
			settings.Worker, nil, acknowledged, "sample", "[submitted launched preempted launched released]",
		},
		"rebalance": {settings.Worker, nil, acknowledged, "sample", "[submitted launched at_risk]"},
		"state-change": {settings.Worker, func(s *sampled) {
			s.state = "terminated"
		}, acknowledged, "sample", "[submitted launched lost released launched]"},
		"timer": {settings.Worker, func(s *sampled) {
			Must(s.engine.Users().Cancel(s.t.Context(), "sample"))
		}, acknowledged, "sample", "[submitted launched cancelled released]"},
		"schedule": {settings.Sweep, func(s *sampled) {
			s.now = s.now.Add(time.Hour)
		}, `"tasks_woken":1`, "sample", "[submitted launched]"},
		"api":    {settings.API, nil, `201 {"id":"hello"`, "hello", "[submitted]"},
		"reader": {settings.Reader, nil, `200 {"events":[{"seq":2,`, "sample", "[submitted launched]"},
		"gateway": {
			settings.Gateway, nil, `200 {"heartbeat":"30s","assignment":{"task":"sample"`,
			"sample", "[submitted launched]",
		},
	}
	for _, path := range Must(filepath.Glob("../../events/aws/*")) {
		name := strings.TrimSuffix(filepath.Base(path), ".json")
		if name == "published" {
			continue // it goes the other way, and is the next test's
		}
		t.Run(name, func(t *testing.T) {
			test, known := cases[name]
			Equal(t, known, true)
			s := newSampled(t, test.function)
			if test.prepare != nil {
				test.prepare(s)
			}
			Contains(t, s.replay(sample(name)), test.answer)
			Equal(t, fmt.Sprint(s.history(test.task)), test.history)
		})
		delete(cases, name)
	}
	Equal(t, len(cases), 0)
}

func TestWhatIsPublishedIsAsInItsSample(t *testing.T) {
	s := newSampled(t, settings.Worker)
	Must(s.engine.Users().Cancel(t.Context(), "sample"))
	s.replay(sample("timer"))
	var want events.EventBridgeEvent
	var got struct {
		Entries []struct {
			Source, DetailType, Detail string
			Resources                  []string
		}
	}
	OK(t, json.Unmarshal([]byte(sample("published")), &want))
	OK(t, json.Unmarshal(s.requests["PutEvents"], &got))
	entry := got.Entries[0]
	Equal(t, entry.Source, want.Source)
	Equal(t, entry.DetailType, want.DetailType)
	Equal(t, entry.Resources, want.Resources)
	Covers(t, entry.Detail, string(want.Detail))
	Covers(t, s.log.String(),
		`{"Deployment": "stint", "TasksCancelled": 1, "task": "sample", "_aws": {"Timestamp": 1893456000000,
		"CloudWatchMetrics": [{"Namespace": "Stint", "Dimensions": [["Deployment"]],
			"Metrics": [{"Name": "TasksCancelled", "Unit": "Count"}]}]}}`)
}

func TestOnlyTheMessagesThatFailedComeAgain(t *testing.T) {
	s := newSampled(t, settings.Worker)
	var batch, ended events.SQSEvent
	OK(t, json.Unmarshal([]byte(sample("rebalance")), &batch))
	OK(t, json.Unmarshal([]byte(sample("state-change")), &ended))
	batch.Records = append(batch.Records, ended.Records[0], events.SQSMessage{MessageId: "junk", Body: "{"})
	// EC2 still describes the instance as running.
	Equal(t, s.replay(string(Must(json.Marshal(batch)))),
		`{"batchItemFailures":[{"itemIdentifier":"`+ended.Records[0].MessageId+`"}]}`)
	Contains(t, string(s.requests["ChangeMessageVisibility"]), `"VisibilityTimeout":4`)
	Equal(t, fmt.Sprint(s.history("sample")), "[submitted launched at_risk]")

	s.now = s.now.Add(time.Minute)
	Equal(t, s.replay(sample("state-change")), acknowledged)
}

func TestEachURLServesOnlyItsOwnRoutes(t *testing.T) {
	Contains(t, newSampled(t, settings.Gateway).replay(sample("api")), "404 ")
	Contains(t, newSampled(t, settings.API).replay(sample("gateway")), "404 ")
	Contains(t, newSampled(t, settings.Reader).replay(sample("api")), "403 ")
	Contains(t, newSampled(t, settings.API).replay(strings.Replace(sample("api"), "/v1/tasks", "/%zz", 1)), "400 ")
}
