package orchestrator

import (
	"testing"
	"time"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/protocol/agentapi"
	"github.com/stint-run/stint/internal/protocol/userapi"
	"github.com/stint-run/stint/internal/protocol/wire"
	. "github.com/stint-run/stint/internal/testing/testkit"
	"github.com/stint-run/stint/shared/task"
)

func TestACloudsSecretNeedsNoClientAndOutlivesItsTask(t *testing.T) {
	r := newRig(t)
	r.Secrets["ssm:ml/token"] = map[string]string{"": "value"}
	OK(t, r.engine.Intake(r.ctx, port.Message{ID: "t", Body: []byte(`{script: x, secrets: {TOKEN: "ssm:ml/token"}}`)}))
	vm := r.Cloud.VMs[0]
	r.around = func(call string, do func() error) error {
		if call == "secrets.Resolve" {
			r.around = nil
			return errDown
		}
		return do()
	}
	_, err := r.hello(vm, "boot")
	Equal(t, wire.Is(err, wire.CodeUnavailable), true)
	Equal(t, Must(r.engine.Agents().Hello(r.ctx, vm.Owner, agentapi.Hello{Boot: "boot"})).Assignment.Secrets,
		map[string]string{"TOKEN": "value"})
	OK(t, r.start(vm))
	OK(t, r.finish(vm, 0, "", 0))
	r.deliver()
	Equal(t, len(r.Secrets), 1)
}

func TestAMissingSecretFailsItsTaskByName(t *testing.T) {
	r := newRig(t)
	Must(r.submit(`{script: x, secrets: {TOKEN: "ssm:ml/tokn"}}`))
	r.deliver()
	_, err := r.hello(r.Cloud.VMs[0], "boot")
	Equal(t, wire.Is(err, wire.CodeOver), true)
	r.deliver()
	Equal(t, r.status("t").Reason, task.ReasonSecret)
	Contains(t, r.status("t").Message, "secrets.TOKEN: ssm:ml/tokn: not found")
	Equal(t, r.liveMachines(), 0)
}

func TestASecretThatASlowCopyOfARequestWroteLateIsDeleted(t *testing.T) {
	r, upload := newRig(t), wire.RandomID()
	Must(r.engine.Users().OpenUpload(r.ctx, upload, userapi.NewUpload{Secrets: map[string]string{"KEY": "hunter2"}}))
	OK(t, r.withUpload("t", upload))
	Must(r.engine.Users().Cancel(r.ctx, "t"))
	r.wait(time.Minute)
	Equal(t, len(r.Secrets), 0)
	// The first copy's write takes effect only now, and its function dies.
	OK(t, r.Secrets.Put(r.ctx, upload, map[string]string{"KEY": "hunter2"}))
	r.wait(15 * time.Minute)
	OK(t, r.engine.Sweep(r.ctx))
	Equal(t, len(r.Secrets), 0)
	Equal(t, r.Store.Len("upload"), 1)
}
