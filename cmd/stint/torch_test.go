//go:build torch

package main

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	. "github.com/stint-run/stint/internal/testing/testkit"
	"github.com/stint-run/stint/shared/client"
	"github.com/stint-run/stint/shared/task"
)

var preemptions = flag.Int("preemptions", 50, "how often each trainer loses its machine")

const torchInterval = 2 * time.Second

// training is one task of the PyTorch example.
// Its output goes to a folder of the test's, since a lost machine loses its last logs.
type training struct {
	t      *testing.T
	client *client.Client
	dir    string
}

var (
	startLine = regexp.MustCompile(`(?m)^starting after step (\d+)$`)
	stepLine  = regexp.MustCompile(`(?m)^step (\d+) at ([\d.]+) s`)
	doneLine  = regexp.MustCompile(`(?m)^done: .*$`)
)

func (tr training) output(attempt int) string {
	text, _ := os.ReadFile(filepath.Join(tr.dir, strconv.Itoa(attempt))) // it may not have begun
	return string(text)
}

func (tr training) status() task.Status { return Must(tr.client.Status(tr.t.Context(), "t")) }

// awaitAttempt returns the first attempt after another that runs, and if asked that has begun to train.
func (tr training) awaitAttempt(after int, training bool) (attempt int) {
	Eventually(tr.t, "the next attempt", func() bool {
		status := tr.status()
		if status.State.Final() {
			tr.t.Fatalf("the task ended: %s\n%s", status.Message, tr.output(status.Attempt))
		}
		attempt = status.Attempt
		return attempt > after && status.State == task.StateRunning &&
			(!training || stepLine.MatchString(tr.output(attempt)))
	})
	return attempt
}

// redone returns the last step of all, and the most training time that any move has had to do again.
func (tr training) redone(attempts int) (last int, most time.Duration) {
	took := map[int]float64{}
	for attempt := 1; attempt <= attempts; attempt++ {
		text, seconds, previous := tr.output(attempt), 0.0, 0.0
		start := startLine.FindStringSubmatch(text)
		if start == nil {
			continue
		}
		from := Must(strconv.Atoi(start[1]))
		for step := from + 1; step <= last; step++ {
			seconds += took[step]
		}
		most, last = max(most, time.Duration(seconds*float64(time.Second))), from
		for _, line := range stepLine.FindAllStringSubmatch(text, -1) {
			at := Must(strconv.ParseFloat(line[2], 64))
			last = Must(strconv.Atoi(line[1]))
			took[last], previous = at-previous, at
		}
	}
	return last, most
}

func freePort() int {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	Must(0, listener.Close())
	return listener.Addr().(*net.TCPAddr).Port
}

// Each trainer is run in several ways, which take turns. None changes what it computes.
func TestPyTorchSurvivesPreemptions(t *testing.T) {
	const handles = " --workers 2 --save-on-sigterm"
	torchrun := fmt.Sprintf(
		"GLOO_SOCKET_IFNAME=lo torchrun --nproc-per-node 2 --master-addr 127.0.0.1 --master-port %d train.py $ARGS",
		freePort())
	for name, ways := range map[string][]string{
		"one process": {
			"python train.py $ARGS --save-every 1",
			"python train.py $ARGS" + handles + " | tee output.txt",
			"python train.py $ARGS --workers 2 | tee -a train.log",
		},
		"torchrun": {torchrun + handles + " | tee -a train.log", torchrun},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			preemptTraining(t, rand.New(rand.NewPCG(uint64(len(ways)), 0)), ways)
		})
	}
}

func preemptTraining(t *testing.T, random *rand.Rand, ways []string) {
	// Each way lasts for two attempts: one ends with a notice, and one without.
	command := fmt.Sprintf("case $(((STINT_ATTEMPT - 1) / 2 %% %d)) in\n", len(ways))
	for i, way := range ways {
		command += fmt.Sprintf("%d) %s ;;\n", i, way)
	}
	command += "esac"
	tr, workdir := training{t, newHome(t).client(), t.TempDir()}, t.TempDir()
	OK(t, os.CopyFS(workdir, os.DirFS("../../examples/pytorch")))
	// The number of steps is settled at the last preemption, so that the training outlasts them all.
	WriteFiles(t, tr.dir, map[string]string{"steps": "100000000"})
	script := fmt.Sprintf(
		"set -o pipefail\nexec >>%[1]s/$STINT_ATTEMPT 2>&1\nARGS=\"--log-every 1 --steps $(cat %[1]s/steps)\"\n%s",
		tr.dir, command)
	spec := task.Spec{
		ID: "t", Workdir: workdir, Script: script, Checkpoint: task.Checkpoint{Every: task.Interval(torchInterval)},
	}
	Must(tr.client.Submit(t.Context(), spec, client.SubmitOptions{}))

	attempt := 0
	for n := 1; n <= *preemptions; n++ {
		// One in ten comes while Python is still starting.
		trains, hard := n == *preemptions || random.IntN(10) > 0, n%2 == 0
		attempt = tr.awaitAttempt(attempt, trains)
		time.Sleep(time.Duration(random.Int64N(int64(5 * torchInterval / 2))))
		if n == *preemptions {
			last, _ := tr.redone(attempt)
			WriteFiles(t, tr.dir, map[string]string{"steps": strconv.Itoa(last + 500)})
		}
		handles := trains && !hard && strings.Contains(ways[(attempt-1)/2%len(ways)], "--save-on-sigterm")
		Must(tr.client.Preempt(t.Context(), "t", client.PreemptOptions{Attempt: attempt, Hard: hard}))
		if handles {
			tr.awaitAttempt(attempt, false)
			Contains(t, tr.output(attempt), "at SIGTERM")
		}
	}
	status := Must(tr.client.Wait(t.Context(), "t"))
	Equal(t, status.State, task.StateSucceeded)
	Equal(t, status.Preemptions, *preemptions)

	calm := exec.Command("bash", "-e", "-c", script)
	calm.Dir, calm.Env = workdir, append(os.Environ(), "STINT_ATTEMPT=0")
	OK(t, calm.Run())
	Contains(t, tr.output(0), "fingerprint")
	Equal(t, doneLine.FindString(tr.output(status.Attempts)), doneLine.FindString(tr.output(0)))

	steps, redone := tr.redone(status.Attempts)
	counts := map[string]int{}
	for event, err := range tr.client.Events(t.Context(), "t", client.EventOptions{}) {
		OK(t, err)
		counts[string(event.Type)]++
		counts["unclean"] += strings.Count(event.Message, "not clean")
	}
	t.Logf("%s: %d steps, %d checkpoints (%d not clean), %d rollbacks; the worst move did %v again",
		t.Name(), steps, status.Checkpoints, counts["unclean"], counts["rolled_back"],
		redone.Round(10*time.Millisecond))
	if redone > 2*torchInterval {
		t.Errorf("a move did %v of training again, with an interval of %v", redone, torchInterval)
	}
}
