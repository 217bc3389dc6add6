package agent

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/stint-run/stint/internal/testing/testkit"
	"github.com/stint-run/stint/shared/task"
)

// docker stands in for Docker: it logs its calls, and runs what is to run in the container
// here. As Docker does, it keeps that apart from its own process and its output.
const docker = `#!/bin/bash
echo "$*" >>"$CALLS"
case "$1 ${*: -1}" in
  "image "*) exit 1 ;;
  "pull missing") echo "manifest unknown" >&2 && exit 1 ;;
  "pull "*) cat "$DOCKER_CONFIG/config.json" >>"$CALLS" || true ;;
  "exec "*) env -i FROM_IMAGE=yes PATH=/usr/bin:/bin setsid --wait "${@:4}" >/dev/null 2>&1 ;;
esac
`

// These tests are not parallel, since the agent finds docker on its own PATH.
func containerBench(t *testing.T, spec task.Spec) (b *bench, calls func() string) {
	bin := t.TempDir()
	// The machine has a GPU.
	for name, script := range map[string]string{"docker": docker, "nvidia-smi": "#!/bin/sh\n"} {
		OK(t, os.WriteFile(filepath.Join(bin, name), []byte(script), 0o755))
	}
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	t.Setenv("CALLS", filepath.Join(bin, "calls"))
	b = serialBench(t, spec)
	b.host.Containers = true
	return b, func() string { return string(Must(os.ReadFile(filepath.Join(bin, "calls")))) }
}

func TestScriptsRunInOneContainerWithTheImagesEnvironment(t *testing.T) {
	b, calls := containerBench(t, task.Spec{
		Container: "--privileged", Env: map[string]string{"MINE": "a 'b'\nc", authVariable: "login"},
		StartupScript: "echo prepared", Script: `echo "$FROM_IMAGE $MINE ${CALLS-}"; cat; $STINT_CHECKPOINT; exit 3`,
	})
	status, err := b.run()
	OK(t, err)
	Equal(t, *status.ExitCode, 3)
	Equal(t, status.Checkpoints, 1)
	Equal(t, b.logs(), "prepared\nyes a 'b'\nc \n")
	Contains(t, calls(), "login", "--volume "+b.workdir+":"+b.workdir, "--gpus all", "-- --privileged\nexec",
		"kill "+b.host.Machine)
	Equal(t, strings.Count(calls(), "run --detach"), 1)
	if strings.Contains(calls(), "MINE") {
		t.Fatalf("a variable of the task is in Docker's arguments: %s", calls())
	}
}

func TestAChildInAContainerSavesAndIsHeardAfterItsShellHasGone(t *testing.T) {
	b, _ := containerBench(t, task.Spec{Container: "image", Script: `
bash -c 'trap "while kill -0 $PPID 2>/dev/null; do :; done; echo saving; touch saved; exit" TERM; touch begun; sleep 600 & wait' &
wait`})
	notices := make(chan time.Duration, 1)
	b.host.Notices = notices
	go func() {
		Eventually(t, "the script", func() bool { _, err := os.Stat(b.workdir + "/begun"); return err == nil })
		notices <- time.Minute
	}()
	status, err := b.run()
	OK(t, err)
	Equal(t, status.Preemptions, 1)
	Contains(t, b.logs(), "saving\n")
	Must(os.Stat(b.workdir + "/saved"))
}

func TestAnImageThatIsNotThereFailsTheTaskAtOnce(t *testing.T) {
	b, _ := containerBench(t, task.Spec{Container: "missing", Script: "echo never"})
	status, err := b.run()
	OK(t, err)
	Equal(t, status.Reason, task.ReasonContainer)
	Equal(t, b.logs(), "manifest unknown\n")
}
