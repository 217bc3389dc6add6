//go:build chaos

package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	. "github.com/stint-run/stint/internal/testing/testkit"
	"github.com/stint-run/stint/shared/client"
	"github.com/stint-run/stint/shared/task"
)

var chaosSeed = flag.Uint64("seed", 1, "seeds the choice of victims; real processes keep their own time")

const (
	chaosTasks = 200
	chaosSteps = 12
	// chaosScript hashes its input again and again. With CALL set, two files must agree.
	chaosScript = `
[ -f state ] || { echo "0 $(cat input)" > next; mv next state; }
read -r step hash < state
[ -z "$CALL" ] || [ "$(cat twin 2>/dev/null || echo 0)" = "$step" ] || exit 99
while [ "$step" -lt "$STEPS" ]; do
  hash=$(echo "$hash" | sha256sum); hash=${hash%% *}; step=$((step + 1))
  echo "$step $hash" > next; mv next state
  sleep 0.2
  [ -z "$CALL" ] || { echo $step > twin; $STINT_CHECKPOINT; }
done
echo "$hash" > result
echo done`
)

// undisturbed is the script's result, worked out apart from Stint.
func undisturbed(input string) string {
	for range chaosSteps {
		input = fmt.Sprintf("%x", sha256.Sum256([]byte(input+"\n")))
	}
	return input + "\n"
}

type chaos struct {
	*testing.T
	home   home
	client *client.Client

	mu    sync.Mutex
	tally map[string]int
	// fullFrom and fullUntil bound the times at which the disk was full.
	fullFrom, fullUntil time.Time
}

func (c *chaos) count(what string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tally[what]++
}

// TestChaos needs the right to mount, which `make chaos` gets from a user namespace.
func TestChaos(t *testing.T) {
	disk := t.TempDir()
	OK(t, syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=256m"))
	t.Cleanup(func() { OK(t, syscall.Unmount(disk, syscall.MNT_DETACH)) })
	c := &chaos{T: t, home: home(disk + "/home"), tally: map[string]int{}}
	c.client = c.home.client()
	t.Cleanup(func() { c.home.shutDown(t) })

	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
	defer cancel()
	Contains(t, c.home.run(t, "run", "--env", fmt.Sprint("STEPS=", chaosSteps), "--", "bash", "-ec",
		"echo x > input"+chaosScript+"; cat result"), undisturbed("x"))
	c.aTaskFillsTheDisk(ctx)

	storm, calm := context.WithCancel(ctx)
	var saboteurs sync.WaitGroup
	saboteurs.Go(func() { c.kill(storm, "worker", 3*time.Second) })
	saboteurs.Go(func() { c.kill(storm, "machine", 600*time.Millisecond) })
	var users errgroup.Group
	users.SetLimit(20)
	for i := range chaosTasks {
		if i == chaosTasks/2 {
			saboteurs.Go(func() { c.fill(disk, 5*time.Second) })
		}
		users.Go(func() error { return c.runTask(ctx, i) })
	}
	err := users.Wait()
	calm()
	saboteurs.Wait()
	t.Log(c.tally)
	if err != nil {
		log, _ := os.ReadFile(string(c.home) + "/local/worker.log")
		t.Fatalf("%v\n%s", err, log[max(0, len(log)-3000):])
	}
	if c.tally["worker killed"] < 5 || c.tally["machine killed"] < 20 || c.tally["right result"] < chaosTasks*3/4 {
		t.Error("too little chaos, or too few results, to show anything")
	}
	Eventually(t, "every process to leave by itself", func() bool { return len(c.home.processes("")) == 0 })
	for _, environ := range Must(filepath.Glob("/proc/[0-9]*/environ")) {
		if data, _ := os.ReadFile(environ); bytes.Contains(data, []byte("STINT_HOME="+c.home)) {
			t.Errorf("a script's process is left: %s", environ)
		}
	}
}

func (c *chaos) aTaskFillsTheDisk(ctx context.Context) {
	Must(c.client.Submit(ctx, task.Spec{ID: "glutton", Script: "cat /dev/urandom > big"}, client.SubmitOptions{}))
	status := Must(c.client.Wait(ctx, "glutton"))
	Equal(c, status.State, task.StateFailed)
	Contains(c, status.Message, "the disk is full")
	Contains(c, c.home.run(c, "logs", "glutton"), "No space left on device")
	Contains(c, c.home.run(c, "events", "glutton", "--follow"), "released")
}

func (c *chaos) kill(ctx context.Context, role string, every time.Duration) {
	random := rand.New(rand.NewPCG(*chaosSeed, uint64(every)))
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Duration(random.Int64N(int64(2 * every)))):
		}
		if pids := c.home.processes(role); len(pids) > 0 &&
			syscall.Kill(pids[random.IntN(len(pids))], syscall.SIGKILL) == nil {
			c.count(role + " killed")
		}
	}
}

// fill keeps the disk full, the store's and the bucket's part too, taking whatever is freed.
func (c *chaos) fill(disk string, d time.Duration) {
	c.mu.Lock()
	c.fullFrom, c.fullUntil = time.Now(), time.Now().Add(d+time.Second)
	c.mu.Unlock()
	file, block := Must(os.Create(disk+"/filler")), make([]byte, 1<<20)
	for end := time.Now().Add(d); time.Now().Before(end); {
		if _, err := file.Write(block); err != nil {
			time.Sleep(10 * time.Millisecond)
		}
	}
	Must(0, errors.Join(file.Close(), os.Remove(file.Name())))
}

// insist repeats a call that a full disk may refuse.
func insist[V any](ctx context.Context, call func() (V, error)) (V, error) {
	for {
		if value, err := call(); err == nil || ctx.Err() != nil {
			return value, err
		}
		time.Sleep(200 * time.Millisecond)
	}
}

func (c *chaos) runTask(ctx context.Context, i int) error {
	id, dir := fmt.Sprint("t", i), c.TempDir()
	WriteFiles(c, dir, map[string]string{"input": id})
	spec := task.Spec{
		ID: id, Script: chaosScript, Workdir: dir, Outputs: []string{"result"},
		Env:        map[string]string{"STEPS": fmt.Sprint(chaosSteps)},
		Checkpoint: task.Checkpoint{Every: task.Interval(300 * time.Millisecond)},
	}
	if i%4 == 0 {
		spec.Env["CALL"], spec.Checkpoint.Every = "1", task.Never
	}
	status, err := insist(ctx, func() (task.Status, error) {
		return c.client.Submit(ctx, spec, client.SubmitOptions{})
	})
	if err == nil {
		status, err = insist(ctx, func() (task.Status, error) { return c.client.Wait(ctx, id) })
	}
	logs, _ := insist(ctx, func() (string, error) {
		var logs strings.Builder
		err := c.client.Logs(ctx, id, &logs, client.LogOptions{})
		return logs.String(), err
	})
	if err == nil {
		err = c.judge(ctx, status, dir, logs)
	}
	if err != nil {
		events, _ := c.home.command("events", id).CombinedOutput()
		return fmt.Errorf("%s: %w\n%s\n%s", id, err, logs, events)
	}
	return nil
}

func (c *chaos) judge(ctx context.Context, s task.Status, dir, logs string) error {
	if s.Attempts > 1 {
		c.count("moved")
	}
	c.mu.Lock()
	metFullDisk := s.FinishedAt.After(c.fullFrom) && s.SubmittedAt.Before(c.fullUntil)
	c.mu.Unlock()
	// The reason is the script's exit code if it was the script that failed to write.
	saysSo := regexp.MustCompile(`(?i)is full|no space`).MatchString(s.Message + logs)
	switch {
	case s.State == task.StateSucceeded:
		if _, err := insist(ctx,
			func() (client.Pulled, error) { return c.client.Pull(ctx, s.ID, dir, client.PullOptions{}) }); err != nil {
			return err
		}
		if got, _ := os.ReadFile(dir + "/result"); string(got) != undisturbed(s.ID) {
			return fmt.Errorf("the result is %q", got)
		}
		if !strings.HasSuffix(logs, "done\n") && !metFullDisk {
			return errors.New("its last line is lost")
		}
		c.count("right result")
	case metFullDisk && saysSo &&
		(s.Reason == task.ReasonDiskFull || s.Reason == task.ReasonExitCode && *s.ExitCode != 99):
		c.count("failed for the full disk, as " + string(s.Reason))
	default:
		return fmt.Errorf("%s for no true reason: %s: %s", s.State, s.Reason, s.Message)
	}
	return nil
}
