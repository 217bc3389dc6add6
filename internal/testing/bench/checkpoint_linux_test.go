package bench

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stint-run/stint/internal/agent"
	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/protocol/userapi"
	"github.com/stint-run/stint/internal/protocol/wire"
	"github.com/stint-run/stint/internal/server/gateway"
	"github.com/stint-run/stint/internal/storage/checkpoint"
	"github.com/stint-run/stint/internal/storage/transfer"
	"github.com/stint-run/stint/internal/target/aws/s3bucket"
	"github.com/stint-run/stint/internal/target/aws/s3test"
	"github.com/stint-run/stint/internal/testing/fake"
	. "github.com/stint-run/stint/internal/testing/testkit"
	"github.com/stint-run/stint/orchestrator"
	"github.com/stint-run/stint/shared/task"
)

// TestMain is also the agent's program, so that its memory can be measured alone.
func TestMain(m *testing.M) {
	agent.ExitIfHelper()
	if report := os.Getenv("BENCH_REWRITE"); report != "" {
		rewrite(report)
		return
	}
	workdir := os.Getenv("BENCH_WORKDIR")
	if workdir == "" {
		m.Run()
		return
	}
	var boot port.Boot
	Must(0, json.NewDecoder(os.Stdin).Decode(&boot))
	dir := Must(os.MkdirTemp("", "agent"))
	defer os.RemoveAll(dir)
	Must(0, agent.Run(ctx, boot, agent.Host{
		Machine: wire.RandomID(), HTTP: transfer.NewHTTPClient(), Dir: dir, Freezer: true, Log: slog.Default(),
		Workdir: func(string) (string, error) { return workdir, nil },
	}))
	fmt.Printf("%s", regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(Must(os.ReadFile("/proc/self/status")))[1])
}

// race is a task and its peers, each with a bucket of its own on one S3 server.
type race struct {
	b      *testing.B
	server s3test.Server
	engine *orchestrator.Engine
	cloud  *fake.Cloud
	// peakMB is the most that an agent had resident.
	peakMB float64
}

// newRace submits a task whose script always fails, so that each attempt restores and saves.
func newRace(b *testing.B, server s3test.Server, script string, saving task.Checkpoint) *race {
	fakes, routes := fake.NewDeployment(time.Now, "east-a"), http.NewServeMux()
	front := httptest.NewServer(routes)
	b.Cleanup(front.Close)
	ports := fakes.Ports()
	ports.Bucket, ports.GatewayURL = s3bucket.New(server.Client, server.NewBucket(b)), front.URL
	r := &race{b: b, server: server, engine: orchestrator.New(ports), cloud: fakes.Cloud}
	routes.Handle("/", gateway.Handler(r.engine.Agents(), ports.Key))
	_, _, err := r.engine.Users().Submit(ctx, userapi.Submission{
		ManifestFormat: checkpoint.PagedFormat,
		Spec: task.Spec{
			ID: "t", Script: script + "\nexit 1", Retry: task.Retry{Max: 100}, Checkpoint: saving,
		},
	})
	OK(b, err)
	return r
}

// quiet writes out what the last contestant left in memory.
func quiet() { syscall.Sync() }

// attempt times an agent's whole life: a restore, if there is a checkpoint, the script, and a checkpoint.
func (r *race) attempt(workdir string) time.Duration {
	OK(r.b, r.engine.Signal(ctx, port.Message{Body: []byte(`{"format": 1, "task": "t"}`)}))
	cmd := exec.Command(Must(os.Executable()))
	cmd.Env, cmd.Stderr = append(os.Environ(), "BENCH_WORKDIR="+workdir), os.Stderr
	cmd.Stdin = bytes.NewReader(Must(json.Marshal(r.cloud.VMs[len(r.cloud.VMs)-1].Boot)))
	quiet()
	took := timed(func() {
		r.peakMB = max(r.peakMB, Must(strconv.ParseFloat(string(Must(cmd.Output())), 64))*1024/1e6)
	})
	Equal(r.b, Must(r.engine.Users().Status(ctx, "t")).Reason, task.ReasonRetry)
	return took
}

// makeFiles writes data that neither compresses nor repeats, a hundred files to a folder.
func makeFiles(b *testing.B, count int, size int64) string {
	dir, noise := b.TempDir(), rand.NewChaCha8([32]byte{})
	for i := range count {
		path := filepath.Join(dir, strconv.Itoa(i/100), strconv.Itoa(i))
		OK(b, os.MkdirAll(filepath.Dir(path), 0o755))
		file := Must(os.Create(path))
		Must(io.CopyN(file, noise, size))
		OK(b, file.Close())
	}
	return dir
}

// contestant sends a folder to the server, and fetches it into another.
type contestant struct {
	name        string
	send, fetch func(dir string) time.Duration
}

func (r *race) contestants(tuning []string) []contestant {
	withRclone := func(name string, flags []string) contestant {
		remote := "s3:" + r.server.NewBucket(r.b)
		return contestant{name,
			func(dir string) time.Duration { return r.rclone(dir, remote, flags).took },
			func(dir string) time.Duration { return r.rclone(remote, dir, flags).took }}
	}
	restic := r.newRestic()
	return []contestant{
		{"stint", r.attempt, r.attempt},
		withRclone("rclone-unchecked", slices.Concat(tuning, noChecks)),
		withRclone("rclone-checked", tuning),
		{"restic", func(dir string) time.Duration { return restic.backup(dir).took }, restic.restore},
	}
}

func compareWithPeers(b *testing.B, rounds, files int, size int64, tuning []string) {
	source := makeFiles(b, files, size)
	sent, fetched := map[string][]time.Duration{}, map[string][]time.Duration{}
	for round := range rounds {
		b.Run(fmt.Sprint("round", round+1), func(b *testing.B) {
			r := newRace(b, s3test.Start(b), "", task.Checkpoint{})
			// Each fetches straight after it has sent, and they take turns to go first.
			all := r.contestants(tuning)
			for _, c := range slices.Concat(all[round:], all[:round]) {
				dir := b.TempDir()
				sent[c.name] = append(sent[c.name], c.send(source))
				fetched[c.name] = append(fetched[c.name], c.fetch(dir))
				OK(b, exec.Command("diff", "-r", source, dir).Run())
				OK(b, os.RemoveAll(dir))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(r.peakMB, "agent-MB")
		})
	}
	if b.Failed() {
		return
	}
	for _, peer := range []string{"rclone-unchecked", "rclone-checked", "restic"} {
		b.Run("checkpoint/"+peer, func(b *testing.B) {
			beside(b, peer, "stint", median(sent[peer]), median(sent["stint"]), time.Second)
		})
		b.Run("restore/"+peer, func(b *testing.B) {
			beside(b, peer, "stint", median(fetched[peer]), median(fetched["stint"]), time.Second)
		})
	}
}

// BenchmarkLargeFiles is 2 GiB in four files. Target: ratios of at least 1, and under 256 MB.
func BenchmarkLargeFiles(b *testing.B) { compareWithPeers(b, 3, 4, 512<<20, fewFiles) }

// BenchmarkSmallFiles is 50,000 files of 4 KiB. Target: ratios of at least 1, and under 256 MB.
func BenchmarkSmallFiles(b *testing.B) { compareWithPeers(b, 1, 50_000, 4<<10, manyFiles) }

// checkpoints returns the events of an attempt's.
func (r *race) checkpoints(attempt int) []task.Event {
	return slices.DeleteFunc(Must(r.engine.Users().Events(ctx, "t", 0, 1000)).Events, func(e task.Event) bool {
		return e.Type != task.EventCheckpointed || e.Attempt != attempt
	})
}

// compareChange saves a folder, changes it by a command, and times saving it again.
func compareChange(b *testing.B, source, change string, withRclone bool) {
	const timedChange = `
[ $STINT_ATTEMPT = 1 ] && exit 1
%s
sync; began=$(date +%%s%%N); $STINT_CHECKPOINT; echo $(($(date +%%s%%N) - began)) >%s`
	changed, clock := b.TempDir(), filepath.Join(b.TempDir(), "nanoseconds")
	r := newRace(b, s3test.Start(b), fmt.Sprintf(timedChange, change, clock), task.Checkpoint{})
	r.attempt(source)
	r.attempt(changed)
	ours := moved{
		time.Duration(Must(strconv.Atoi(strings.TrimSpace(string(Must(os.ReadFile(clock))))))),
		float64(r.checkpoints(2)[0].Bytes),
	}

	restic, remote := r.newRestic(), "s3:"+r.server.NewBucket(b)
	peers := map[string]func() moved{"restic": func() moved { return restic.backup(source) }}
	if withRclone {
		peers["rclone"] = func() moved { return r.rclone(source, remote, slices.Concat(fewFiles, noChecks)) }
	}
	for _, save := range peers {
		save()
	}
	shell := exec.Command("bash", "-ec", change)
	shell.Dir = source
	OK(b, shell.Run())
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ours.bytes/1e3, "stint-kB")
	b.ReportMetric(ours.took.Seconds(), "stint-s")
	for name, save := range peers {
		theirs := save()
		b.ReportMetric(theirs.bytes/1e3, name+"-kB")
		b.ReportMetric(theirs.took.Seconds(), name+"-s")
	}
	b.ReportMetric(r.peakMB, "agent-MB")
}

// BenchmarkSmallChange overwrites 1% of a 1 GiB file, in one stretch that is aligned to
// no chunk. Target: at most a tenth of rclone's bytes, no slower than a peer, and under 256 MB.
func BenchmarkSmallChange(b *testing.B) {
	change := fmt.Sprintf(
		"head -c %d /dev/urandom | dd of=0/0 bs=1M seek=123456789 oflag=seek_bytes conv=notrunc status=none", 1<<30/100)
	compareChange(b, makeFiles(b, 1, 1<<30), change, true)
}

// BenchmarkTinyChange changes 2 bytes among 200,000 files. Target: under 256 KiB, and under 256 MB.
// rclone is left out, since its first sync alone takes many minutes.
func BenchmarkTinyChange(b *testing.B) {
	compareChange(b, makeFiles(b, 200_000, 100), "printf xy | dd of=1000/100000 conv=notrunc status=none", false)
}
