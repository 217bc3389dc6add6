package gcp

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/server/host"
	"github.com/stint-run/stint/internal/target/gcp/queue"
	"github.com/stint-run/stint/internal/testing/fake"
	. "github.com/stint-run/stint/internal/testing/testkit"
	"github.com/stint-run/stint/orchestrator"
)

// pushOf is what Pub/Sub sends for a message.
func pushOf(id string, data []byte, try int) []byte {
	return Must(json.Marshal(map[string]any{
		"message": map[string]any{"messageId": id, "data": data}, "deliveryAttempt": try,
	}))
}

// replay sends a request to a function over fakes, which has the booting task "sample".
// It returns the status, and the history of a task.
func replay(t *testing.T, name, path, body, id string, cancelled bool) string {
	fakes := fake.NewDeployment(func() time.Time {
		return time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	}, "us-central1-a", "us-central1-b")
	fakes.Cloud.OnLaunch = func(vm *fake.VM) { vm.ID = vm.Owner.Name() }
	f := &function{
		settings: settings{Function: name}, ports: fakes.Ports(), intake: queue.Queue{Tries: tries},
		signals: queue.Queue{Tries: tries},
	}
	readKey := func(context.Context, bool) ([]byte, error) { return f.ports.Key, nil }
	f.host = &host.Host{Role: host.Role(name), Ports: &f.ports, ReadKey: readKey, WorkerRoutes: f.workerRoutes}
	engine := orchestrator.New(f.ports)
	OK(t, engine.Intake(t.Context(), port.Message{ID: "sample", Body: []byte("script: x")}))
	if cancelled {
		Must(engine.Users().Cancel(t.Context(), "sample"))
	}
	if strings.Contains(body, "protoPayload") { // the sink publishes it
		body = string(pushOf("1", []byte(strings.Replace(body, "UID", fakes.Cloud.VMs[0].Owner.UID, 1)), 1))
	}
	request, answer := httptest.NewRequest(http.MethodPost, path, strings.NewReader(body)), httptest.NewRecorder()
	request.Header.Set("X-CloudTasks-TaskRetryCount", "0")
	f.ServeHTTP(answer, request)
	got := fmt.Sprint(answer.Code)
	for _, event := range Must(engine.Users().Events(t.Context(), id, 0, 100)).Events {
		got += " " + string(event.Type)
	}
	return got
}

func TestEverySampleIsReplayed(t *testing.T) {
	cases := map[string]struct {
		path, task string
		cancelled  bool
		want       string
	}{
		"intake.json":    {"/intake", "hello", false, "204 submitted launched"},
		"signal.json":    {"/signals", "sample", true, "204 submitted launched cancelled released"},
		"timer.json":     {timerPath, "sample", true, "204 submitted launched cancelled released"},
		"preempted.json": {"/signals", "sample", false, "204 submitted launched preempted launched released"},
	}
	paths := Must(filepath.Glob("../../events/gcp/*"))
	Equal(t, len(paths), len(cases))
	for _, path := range paths {
		test := cases[filepath.Base(path)]
		Equal(t, replay(t, worker, test.path, string(Must(os.ReadFile(path))), test.task, test.cancelled), test.want)
	}
}

func TestABadMessageIsRejectedAndAcknowledged(t *testing.T) {
	for _, data := range []string{"{", "", strings.Repeat("x", 2<<20)} {
		Equal(t, replay(t, worker, "/intake", string(pushOf("42", []byte(data), 1)), "42", false),
			"204 submitted rejected")
	}
}

func TestAnotherDeploymentsPreemptionChangesNothing(t *testing.T) {
	entry := strings.Replace(string(Must(os.ReadFile("../../events/gcp/preempted.json"))), "UID", "0123", 1)
	Equal(t, replay(t, worker, "/signals", entry, "sample", false), "204 submitted launched")
}

func TestOnlyTheWorkerTakesMessages(t *testing.T) {
	for _, name := range []string{gateway, api, reader} {
		Equal(t, replay(t, name, "/sweep", "", "sample", false), "404 submitted launched")
	}
	Equal(t, replay(t, reader, "/v1/tasks/sample/cancel", "", "sample", false), "403 submitted launched")
}
