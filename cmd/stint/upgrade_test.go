//go:build upgrade

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	. "github.com/stint-run/stint/internal/testing/testkit"
)

const firstRelease = "c20ad2f"

// buildFirstRelease needs the repository's history.
func buildFirstRelease(t *testing.T) string {
	dir := t.TempDir()
	build := exec.Command("bash", "-c",
		`set -eo pipefail; git -C ../.. archive "$1" | tar -x -C "$2"; go -C "$2" build ./cmd/stint`,
		"-", firstRelease, dir)
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return filepath.Join(dir, "stint")
}

// liveTasks have scripts that count their starts in the workdir, and wait for the file GATE.
var liveTasks = strings.ReplaceAll(`
{id: running, outputs: [starts], script: "SCRIPT"}
---
{id: moved, outputs: [starts], script: "SCRIPT"}
---
{id: array, outputs: [starts], script: "if [ $STINT_ARRAY_INDEX -lt 2 ]; then touch starts; else SCRIPT; fi", array: {count: 5, max_parallel: 1}}
---
{id: after, script: "test -e in/4/starts", inputs: [{from: "task:array", to: in}], after: running}
`, "SCRIPT", "echo >> starts; echo waiting; until [ -e GATE ]; do sleep 0.1; done")

func TestUpgradeAndRollbackUnderLiveTasks(t *testing.T) {
	release := buildFirstRelease(t)
	for name, c := range map[string]struct{ from, to string }{
		"upgrade": {release, program}, "rollback": {program, release},
	} {
		t.Run(name, func(t *testing.T) {
			h, dir := newHome(t), t.TempDir()
			run := func(binary string, args ...string) string {
				t.Helper()
				cmd := h.command(args...)
				cmd.Path, cmd.Dir = binary, dir
				out, err := cmd.CombinedOutput()
				if err != nil {
					t.Fatalf("%v: %v\n%s", args, err, out)
				}
				return string(out)
			}
			gate := filepath.Join(t.TempDir(), "go")
			WriteFiles(t, string(h), map[string]string{"config.yaml": "quotas: [{name: default, machines: 3}]"})
			WriteFiles(t, dir, map[string]string{"tasks.yaml": strings.ReplaceAll(liveTasks, "GATE", gate)})
			run(c.from, "submit", "tasks.yaml")
			for _, id := range []string{"running", "moved", "array-2"} {
				Eventually(t, id+" to run", func() bool { return strings.Contains(run(c.from, "logs", id), "waiting") })
			}
			WriteFiles(t, dir, map[string]string{"late.yaml": `{id: in-queue, script: "true"}`})
			run(c.from, "submit", "late.yaml")
			Eventually(t, "the old worker to go", func() bool { return h.signal("worker", syscall.SIGTERM) == 0 })

			run(c.to, "preempt", "moved")
			Eventually(t, "the move", func() bool { return strings.Count(run(c.to, "logs", "moved"), "waiting") == 2 })
			OK(t, os.WriteFile(gate, nil, 0o600))
			for _, id := range []string{"running", "moved", "array", "after", "in-queue"} {
				run(c.to, "wait", id, "--timeout", "1m")
			}
			run(c.to, "pull", "running", "running")
			run(c.to, "pull", "moved", "moved")
			Equal(t, string(Must(os.ReadFile(dir+"/running/starts"))), "\n")
			Equal(t, string(Must(os.ReadFile(dir+"/moved/starts"))), "\n\n")
		})
	}
}
