package main

import (
	"os"
	"path/filepath"
	"testing"

	. "github.com/stint-run/stint/internal/testing/testkit"
)

// TestAHomeOfFormat2OpensWhole uses a home whose files are never to be changed. Two tasks share an upload
// of 2,500 files with a paged manifest, and one has had a rollback and a warning. They expire in December 2036.
func TestAHomeOfFormat2OpensWhole(t *testing.T) {
	t.Parallel()
	h, out := newHome(t), t.TempDir()
	OK(t, os.CopyFS(string(h), os.DirFS("testdata/format2/home")))
	read := func(path ...string) string { return string(Must(os.ReadFile(filepath.Join(path...)))) }
	Covers(t, h.run(t, "status", "rolled", "--json"), read("testdata/format2/want/rolled-status.json"))
	Covers(t, h.run(t, "checkpoints", "rolled", "--json"), read("testdata/format2/want/rolled-checkpoints.json"))

	h.run(t, "pull", "sibling", out, "--all")
	Equal(t, len(Must(filepath.Glob(out+"/*/*"))), 2500)
	Equal(t, read(out, "12/1234"), "changed\n")
	Equal(t, read(out, "24/2498"), "6")
	for number, want := range map[string]string{"2": "half\n", "3": "whole\n"} {
		h.run(t, "pull", "rolled", out, "--checkpoint", number, "--path", "model")
		Equal(t, read(out, "model"), want)
	}
	h.run(t, "resume", "rolled", "--checkpoint", "1", "--id", "again")
	Contains(t, h.run(t, "wait", "again"), "succeeded")
}
