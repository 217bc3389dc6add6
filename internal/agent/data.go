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

// fetchInputs downloads the inputs. If the task has saved its own files at an input's path, they are put back over the
// download: a model that is trained in place must not revert to the original when the task moves.
func (t *attempt) fetchInputs(ctx context.Context) error {
	had := map[string][]fs.DirEntry{}
	for _, in := range t.work.Inputs {
		to := path.Clean(in.To)
		if !filepath.IsLocal(to) || to == "." {
			// A value of the matrix was substituted into it.
			return fmt.Errorf("%q is not a path inside the workdir", in.To)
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
	defer t.updateNews(func(news *agentapi.Heartbeat) { news.Fetching = nil })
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

// moveAside moves paths of the workdir into the folder aside. The paths must be sorted, so that a path inside another
// has already moved with its parent.
func (t *attempt) moveAside(paths []string, aside string) (err error) {
	for _, name := range paths {
		moved := filepath.Join(aside, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(moved), 0o777),
			disk.IgnoreMissing(os.Rename(filepath.Join(t.workdir, name), moved)))
	}
	return err
}

// noteAdded marks as fetched, and so leaves out of checkpoints, only the entries that an input added to a folder that
// already existed. Leaving out the whole folder would lose its other entries at the next move.
func (t *attempt) noteAdded(folder string, had []fs.DirEntry) {
	has, _ := os.ReadDir(filepath.Join(t.workdir, folder)) // a file has none
	for _, entry := range has {
		if _, old := slices.BinarySearchFunc(had, entry.Name(),
			func(e fs.DirEntry, name string) int { return strings.Compare(e.Name(), name) }); !old {
			t.fetched = append(t.fetched, path.Join(folder, entry.Name()))
		}
	}
}

// slowInput is how long an input may take before its progress is shown in the task's status.
const slowInput = 2 * time.Second

// progressOf returns a function that puts an input's progress in the heartbeats. The first time, it triggers a
// heartbeat at once.
func (t *attempt) progressOf(in agentapi.Input) func(agentapi.CopyReport) {
	began := time.Now()
	return func(report agentapi.CopyReport) {
		t.updateNews(func(news *agentapi.Heartbeat) {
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

// sourcesAtOnce is how many members of an array are fetched in parallel, which hides the latency of many small ones.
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
				manifest, _ = manifest.Select(page.Outputs) // that task succeeded, so no output is missing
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
		err = group.Wait()
		query.From = page.Next
		if err != nil || page.Next == 0 {
			return err
		}
	}
}

// publish copies the outputs to the task's publish target. Being stopped meanwhile is no failure, since the next
// machine publishes again.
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

// copy runs the copier as a child process. It passes on the task's variables, where a cloud's SDK may look for
// credentials.
func (t *attempt) copy(ctx context.Context, job agentapi.Copy, progress func(agentapi.CopyReport)) error {
	self, err := os.Executable()
	var input bytes.Buffer
	if err = cmp.Or(err, gob.NewEncoder(&input).Encode(job)); err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, self)
	cmd.Args = []string{agentapi.CopierName}
	cmd.Env = append(os.Environ(), t.variables()...)
	cmd.Stdin = &input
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

// readReports passes the copier's reports to progress. It returns the failure that the copier reported, if any.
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
