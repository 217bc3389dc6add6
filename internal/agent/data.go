package agent

import (
	"bytes"
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stint-run/stint/internal/protocol/agentapi"
	"github.com/stint-run/stint/internal/storage/checkpoint"
	"github.com/stint-run/stint/internal/storage/disk"
	"github.com/stint-run/stint/shared/task"
)

// fetchInputs puts back what the task itself had saved in their places: a model that is trained
// where it was fetched must not go back to the original at a move.
func (t *attempt) fetchInputs(ctx context.Context) error {
	had := map[string][]fs.DirEntry{}
	for _, in := range t.work.Inputs {
		to := path.Clean(in.To)
		if !filepath.IsLocal(to) || to == "." {
			return fmt.Errorf("%q is not a path inside the workdir", in.To) // a matrix has made it so
		}
		if _, err := os.Lstat(filepath.Join(t.workdir, to)); err == nil {
			had[to], _ = os.ReadDir(filepath.Join(t.workdir, to)) // a file has none
		} else {
			t.fetched = append(t.fetched, to)
		}
	}
	aside := ""
	if len(had) > 0 && !strings.HasPrefix(t.saver.parentKey, "uploads/") {
		aside = filepath.Join(t.workdir, ".stint-restored")
		if err := t.moveAside(slices.Sorted(maps.Keys(had)), aside); err != nil {
			return err
		}
	}
	defer t.tell(func(news *agentapi.Heartbeat) { news.Fetching = nil })
	for _, in := range t.work.Inputs {
		if err := t.fetch(ctx, in); err != nil {
			return err
		}
	}
	for to, entries := range had {
		t.noteAdded(to, entries)
	}
	if aside == "" {
		return nil
	}
	return errors.Join(checkpoint.Merge(aside, t.workdir), disk.RemoveAll(aside))
}

// moveAside takes sorted paths, so one within another has gone with that.
func (t *attempt) moveAside(paths []string, aside string) (err error) {
	for _, name := range paths {
		moved := filepath.Join(aside, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(moved), 0o777),
			disk.IgnoreMissing(os.Rename(filepath.Join(t.workdir, name), moved)))
	}
	return err
}

// noteAdded leaves out of checkpoints only what is new in a folder
// that the workdir had, or the rest would be lost at the next move.
func (t *attempt) noteAdded(folder string, had []fs.DirEntry) {
	has, _ := os.ReadDir(filepath.Join(t.workdir, folder)) // a file has none
	for _, entry := range has {
		if _, old := slices.BinarySearchFunc(had, entry.Name(),
			func(e fs.DirEntry, name string) int { return strings.Compare(e.Name(), name) }); !old {
			t.fetched = append(t.fetched, path.Join(folder, entry.Name()))
		}
	}
}

// slowInput is how long an input may take before the status tells of it.
const slowInput = 2 * time.Second

// progressOf returns a function that passes an input's progress to the heartbeats, and hurries the first of them.
func (t *attempt) progressOf(in agentapi.Input) func(agentapi.CopyReport) {
	began := time.Now()
	return func(report agentapi.CopyReport) {
		t.tell(func(news *agentapi.Heartbeat) {
			if news.Fetching == nil && time.Since(began) < slowInput {
				return
			}
			if news.Fetching == nil {
				signal(t.beatNow)
			}
			news.Fetching = &task.Fetching{
				To: in.To, Files: report.Files, Bytes: report.Bytes, TotalBytes: report.TotalBytes,
				Retrying: t.logs.masked(report.Retrying),
			}
		})
	}
}

func (t *attempt) fetch(ctx context.Context, in agentapi.Input) (err error) {
	name := "task:" + in.Task
	if in.Task != "" {
		err = t.fetchOutputs(ctx, in.Task, filepath.Join(t.workdir, in.To), t.progressOf(in))
	} else {
		name = task.Remote(in.From).String()
		err = t.copy(ctx, agentapi.Copy{Remote: in.From, Path: t.workdir + "/" + in.To}, t.progressOf(in))
	}
	if err != nil {
		return fmt.Errorf("%s (to %s): %w", name, in.To, err)
	}
	return nil
}

// sourcesAtOnce hides the round trips of an array's many small members.
const sourcesAtOnce = 8

func (t *attempt) fetchOutputs(ctx context.Context, id, folder string, progress func(agentapi.CopyReport)) error {
	var files, bytes atomic.Int64
	for query := (agentapi.SourceQuery{Task: id}); ; {
		page, err := call[agentapi.Sources](ctx, t.agent, agentapi.SourcesPath, query)
		if err != nil {
			return err
		} else if len(page.Outputs) == 0 {
			return errors.New("that task names no outputs")
		}
		group, fetching := errgroup.WithContext(ctx)
		group.SetLimit(sourcesAtOnce)
		for _, source := range page.Sources {
			group.Go(func() error {
				objects := t.objectsOf(source.Task)
				manifest, err := checkpoint.Load(fetching, objects, source.Checkpoint.Key, source.Checkpoint.SHA256)
				if err != nil {
					return err
				}
				manifest, _ = manifest.Select(page.Outputs) // it succeeded, so none is missing
				var counted int64
				err = checkpoint.RestoreInto(fetching, objects, manifest, filepath.Join(folder, source.Folder),
					func(done, _ int64) {
						progress(agentapi.CopyReport{Files: int(files.Load()), Bytes: bytes.Add(done - counted)})
						counted = done
					})
				whole, _ := manifest.Size()
				files.Add(int64(whole))
				return err
			})
		}
		err, query.From = group.Wait(), page.Next
		if err != nil || page.Next == 0 {
			return err
		}
	}
}

// publish copies the outputs' files. A stop meanwhile is no failure: the next machine does it again.
func (t *attempt) publish(saved *checkpoint.Manifest) {
	outputs, _ := saved.Select(t.work.Outputs)
	err := t.copy(t.stop.asked,
		agentapi.Copy{Remote: *t.work.Publish, Path: t.workdir, Publish: true, Files: outputs.Files()},
		func(agentapi.CopyReport) {})
	if err != nil {
		t.result.Stopped = t.stop.why()
	}
	if t.result.Stopped == "" {
		t.fail(task.ReasonPublish,
			"the outputs are saved, but could not be published to "+task.Remote(*t.work.Publish).String(), err)
	}
}

// copy gives the copier the task's variables, among which a cloud's SDK may look for credentials.
func (t *attempt) copy(ctx context.Context, job agentapi.Copy, progress func(agentapi.CopyReport)) error {
	self, err := os.Executable()
	var input bytes.Buffer
	if err = cmp.Or(err, gob.NewEncoder(&input).Encode(job)); err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, self)
	cmd.Args, cmd.Env, cmd.Stdin = []string{agentapi.CopierName}, append(os.Environ(), t.variables()...), &input
	output, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	failure := readReports(output, progress)
	return cmp.Or(failure, cmd.Wait())
}

// readReports returns the copier's own word of its failure, if it gave one.
func readReports(output io.ReadCloser, progress func(agentapi.CopyReport)) error {
	defer output.Close()
	for reports := gob.NewDecoder(output); ; {
		var report agentapi.CopyReport
		if reports.Decode(&report) != nil {
			return nil // its exit code tells the rest
		}
		if report.Failure != "" {
			return errors.New(report.Failure)
		}
		progress(report)
	}
}
