package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/stint-run/stint/internal/testing/testkit"
)

// TestAHomeOfFormat1OpensWhole uses a home that the first release wrote. Its files are
// never to be changed. It holds a task that succeeded, a rejected message, and a task
// that was preempted and still waits for a machine. They expire in December 2036.
func TestAHomeOfFormat1OpensWhole(t *testing.T) {
	t.Parallel()
	h, out := newHome(t), t.TempDir()
	OK(t, os.CopyFS(string(h), os.DirFS("testdata/format1/home")))
	read := func(path ...string) string { return string(Must(os.ReadFile(filepath.Join(path...)))) }
	const want = "testdata/format1/want"

	Contains(t, h.run(t, "wait", "live"), "succeeded")
	for _, id := range []string{"done", "bad"} {
		Covers(t, h.run(t, "status", id, "--json"), read(want, id+"-status.json"))
	}
	for _, id := range []string{"done", "bad", "live"} {
		got := strings.Split(h.run(t, "events", id, "--json"), "\n")
		for i, event := range strings.Split(strings.TrimSpace(read(want, id+"-events.jsonl")), "\n") {
			Covers(t, got[i], event)
		}
	}
	Equal(t, h.run(t, "status", "bad", "--spec"), read(want, "bad-body.txt"))
	Equal(t, h.run(t, "logs", "done"), "working\n")
	Equal(t, h.run(t, "logs", "live"), "attempt 1 has a token of 12\nready\nattempt 2 has a token of 12\n")
	Contains(t, h.run(t, "target", "ls"), "https://prod.invalid")
	Equal(t, strings.Count(h.run(t, "ls", "--json"), `"submitted_at"`), 3)

	kept := Must(h.client().Checkpoints(t.Context(), "done"))
	Equal(t, kept[1].Time, *Must(h.client().Status(t.Context(), "done")).LastCheckpointAt)
	Equal(t, kept[1].Files > 0, true)

	h.run(t, "pull", "done", out, "--all")
	h.run(t, "pull", "live", out)
	Equal(t, read(out, "result")+read(out, "a b.txt"), "300000\ncafé\n")
	Equal(t, read(out, "steps"), "attempt 1 has a token of 12\nattempt 2 has a token of 12\n")
	Equal(t, read(out, "link") == strings.Repeat("a line that repeats\n", 300000), true)
	Equal(t, Must(os.Stat(out+"/empty")).Mode(), os.ModeDir|0o750)
}
