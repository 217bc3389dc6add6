package gateway

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/protocol/agentapi"
	"github.com/stint-run/stint/internal/protocol/userapi"
	"github.com/stint-run/stint/internal/testing/fake"
	. "github.com/stint-run/stint/internal/testing/testkit"
	"github.com/stint-run/stint/orchestrator"
	"github.com/stint-run/stint/shared/task"
)

// The files in testdata/format1 are what agents of the first release say and expect.
// They are never to be changed.

func TestBootDataOfFormat1IsStillGood(t *testing.T) {
	var boot port.Boot
	data := Must(os.ReadFile("testdata/format1/boot.json"))
	OK(t, json.Unmarshal(data, &boot))
	Covers(t, string(Must(json.Marshal(boot))), string(data))
	owner, valid := agentapi.TokenOwner([]byte("key"), boot.Token)
	Equal(t, valid, true)
	Equal(t, owner, port.Owner{Task: "a.b", UID: "0123456789abcdef0123", Launch: 7})
}

// In agent.txt a line of call, machine and request is followed by one of status and answer.
func TestAnAgentOfFormat1IsStillServed(t *testing.T) {
	fakes := fake.NewDeployment(func() time.Time { return time.Unix(2e9, 0) }, "east-a", "east-b")
	engine := orchestrator.New(fakes.Ports())
	fakes.Signals.OnSend = func(body []byte, delay time.Duration) {
		if delay == 0 {
			OK(t, engine.Signal(t.Context(), port.Message{Body: body}))
		}
	}
	users, handler := engine.Users(), Handler(engine.Agents(), fakes.Ports().Key)
	Must(users.OpenUpload(t.Context(), "0123456789abcdef", userapi.NewUpload{Secrets: map[string]string{"K": "v"}}))
	_, _, err := users.Submit(t.Context(), userapi.Submission{
		Upload: "0123456789abcdef", Workdir: strings.Repeat("a", 64), SearchPath: "/bin",
		Spec: Must(task.Parse([]byte(`{id: t, script: echo hi,
			startup_script: true, env: {A: 1}, secrets: {K: "env:K"}, exclude: ["*.tmp"], outputs: [out], checkpoint: {grace: 10s}}`))),
	})
	OK(t, err)

	script := strings.ReplaceAll(string(Must(os.ReadFile("testdata/format1/agent.txt"))), "UID",
		fakes.Cloud.VMs[0].Owner.UID)
	for lines := strings.Split(strings.TrimSpace(script), "\n"); len(lines) > 0; lines = lines[2:] {
		call := strings.SplitN(lines[0], " ", 3)
		request := httptest.NewRequest(http.MethodPost, "/agent/v1/"+call[0], strings.NewReader(call[2]))
		answer := httptest.NewRecorder()
		request.Header.Set("Authorization", "Bearer "+fakes.Cloud.VMs[Must(strconv.Atoi(call[1]))-1].Boot.Token)
		handler.ServeHTTP(answer, request)
		status, want, _ := strings.Cut(lines[1], " ")
		if strconv.Itoa(answer.Code) != status {
			t.Fatalf("%s answered %d, want %s", call[0], answer.Code, status)
		}
		Covers(t, answer.Body.String(), want)
	}
	Contains(t, string(Must(json.Marshal(Must(users.Events(t.Context(), "t", 0, 100))))),
		"2 files, 10 B uploaded; a warning",
		"a failure", "some damage", "another failure", `"message":"a message","reason":"disk_full"`)
}
