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
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stint-run/stint/internal/agent"
	"github.com/stint-run/stint/internal/aws/s3bucket"
	"github.com/stint-run/stint/internal/aws/s3test"
	"github.com/stint-run/stint/internal/fake"
	"github.com/stint-run/stint/internal/gateway"
	"github.com/stint-run/stint/internal/port"
	. "github.com/stint-run/stint/internal/testkit"
	"github.com/stint-run/stint/internal/transfer"
	"github.com/stint-run/stint/internal/wire"
	"github.com/stint-run/stint/orchestrator"
	"github.com/stint-run/stint/shared/task"
)

// TestMain is also the agent's program, so that its memory can be measured alone.
func TestMain(m *testing.M) {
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
		Machine: wire.RandomID(), HTTP: transfer.NewHTTPClient(), Dir: dir, Log: slog.Default(),
		Workdir: func(string) (string, error) { return workdir, nil },
	}))
	fmt.Printf("%s", regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(Must(os.ReadFile("/proc/self/status")))[1])
}

// race is a task and an rclone remote, each with a bucket of its own on one S3 server.
type race struct {
	b      *testing.B
	server s3test.Server
	engine *orchestrator.Engine
	cloud  *fake.Cloud
	remote string
	// peakMB is the most that an agent had resident, and rcloneMoved the bytes of the last sync.
	peakMB, rcloneMoved float64
}

// newRace submits a task whose script always fails, so that each attempt restores and saves.
func newRace(b *testing.B, server s3test.Server, script string) *race {
	fakes, routes := fake.NewDeployment(time.Now, "east-a"), http.NewServeMux()
	front := httptest.NewServer(routes)
	b.Cleanup(front.Close)
	ports := fakes.Ports()
	ports.Bucket, ports.GatewayURL = s3bucket.New(server.Client, server.NewBucket(b)), front.URL
	r := &race{b: b, server: server, engine: orchestrator.New(ports), cloud: fakes.Cloud, remote: "s3:" + server.NewBucket(b)}
	routes.Handle("/", gateway.Handler(r.engine.Agents(), ports.Key))
	_, _, err := r.engine.Users().Submit(ctx, wire.Submission{Spec: task.Spec{ID: "t", Script: script + "\nexit 1", Retry: task.Retry{Max: 100}}})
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
	took := timed(func() { r.peakMB = max(r.peakMB, Must(strconv.ParseFloat(string(Must(cmd.Output())), 64))*1024/1e6) })
	Equal(r.b, Must(r.engine.Users().Status(ctx, "t")).Reason, task.ReasonRetry)
	return took
}

// tunings are rclone's flags for each shape of data. Neither checks any hash, where
// Stint hashes every byte both ways.
var (
	fewFiles  = []string{"--transfers=4", "--s3-upload-concurrency=4", "--s3-chunk-size=16M", "--multi-thread-streams=2"}
	manyFiles = []string{"--transfers=32", "--checkers=32", "--fast-list", "--s3-no-head-object"}
)

// rclone returns how long a sync took.
func (r *race) rclone(from, to string, tuning []string) (took time.Duration) {
	cmd := exec.Command("rclone", append([]string{
		"sync", from, to, "--config=/dev/null", "--use-json-log", "--stats-log-level=NOTICE", "--use-server-modtime", "--update",
		"--ignore-checksum", "--s3-disable-checksum", "--s3-no-head", "--s3-no-check-bucket",
	}, tuning...)...)
	cmd.Env = []string{
		"RCLONE_CONFIG_S3_TYPE=s3", "RCLONE_CONFIG_S3_PROVIDER=SeaweedFS", "RCLONE_CONFIG_S3_ENDPOINT=" + r.server.URL,
		"RCLONE_CONFIG_S3_ACCESS_KEY_ID=" + s3test.Key, "RCLONE_CONFIG_S3_SECRET_ACCESS_KEY=" + s3test.Key, "AWS_EC2_METADATA_DISABLED=true",
	}
	var out []byte
	var err error
	quiet()
	if took = timed(func() { out, err = cmd.CombinedOutput() }); err != nil {
		r.b.Fatalf("rclone: %v\n%s", err, out)
	}
	reports := regexp.MustCompile(`"bytes":(\d+),"checks"`).FindAllSubmatch(out, -1)
	r.rcloneMoved = Must(strconv.ParseFloat(string(reports[len(reports)-1][1]), 64))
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

func compareWithRclone(b *testing.B, rounds, files int, size int64, tuning []string) {
	source := makeFiles(b, files, size)
	var save, restore, up, down []time.Duration
	for round := range rounds {
		b.Run(fmt.Sprint("round", round+1), func(b *testing.B) {
			r := newRace(b, s3test.Start(b), "")
			// Each fetches straight after it has sent, and they take turns to go first.
			thereAndBack := func(send, fetch func(dir string) time.Duration) (sent, fetched time.Duration) {
				dir := b.TempDir()
				sent, fetched = send(source), fetch(dir)
				OK(b, exec.Command("diff", "-r", source, dir).Run())
				OK(b, os.RemoveAll(dir))
				return sent, fetched
			}
			for turn := range 2 {
				if (round+turn)%2 == 0 {
					sent, fetched := thereAndBack(r.attempt, r.attempt)
					save, restore = append(save, sent), append(restore, fetched)
					continue
				}
				sent, fetched := thereAndBack(
					func(dir string) time.Duration { return r.rclone(dir, r.remote, tuning) },
					func(dir string) time.Duration { return r.rclone(r.remote, dir, tuning) })
				up, down = append(up, sent), append(down, fetched)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(r.peakMB, "agent-MB")
		})
	}
	if b.Failed() {
		return
	}
	b.Run("checkpoint", func(b *testing.B) { beside(b, "rclone", "stint", median(up), median(save), time.Second) })
	b.Run("restore", func(b *testing.B) { beside(b, "rclone", "stint", median(down), median(restore), time.Second) })
}

// BenchmarkLargeFiles is 2 GiB in four files. Target: ratios of at least 1, and under 256 MB.
func BenchmarkLargeFiles(b *testing.B) { compareWithRclone(b, 3, 4, 512<<20, fewFiles) }

// BenchmarkSmallFiles is 50,000 files of 4 KiB. Target: ratios of at least 10, and under 256 MB.
func BenchmarkSmallFiles(b *testing.B) { compareWithRclone(b, 1, 50_000, 4<<10, manyFiles) }

// BenchmarkSmallChange overwrites 1% of a 1 GiB file, in one stretch that is aligned to
// no chunk. Target: at most a tenth of rclone's bytes, and under 256 MB.
func BenchmarkSmallChange(b *testing.B) {
	source, changed := makeFiles(b, 1, 1<<30), b.TempDir()
	r := newRace(b, s3test.Start(b), fmt.Sprintf(
		"[ $STINT_ATTEMPT = 1 ] || head -c %d /dev/urandom | dd of=0/0 bs=1M seek=123456789 oflag=seek_bytes conv=notrunc", 1<<30/100))
	r.attempt(source)
	r.rclone(source, r.remote, fewFiles)
	r.attempt(changed)
	r.rclone(changed, r.remote, fewFiles)
	theirs := r.rcloneMoved
	var ours float64
	for _, e := range Must(r.engine.Users().Events(ctx, "t", 0, 100)).Events {
		if e.Type == task.EventCheckpointed && e.Attempt == 2 {
			ours += float64(e.Bytes)
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ours/1e6, "stint-MB")
	b.ReportMetric(theirs/1e6, "rclone-MB")
	b.ReportMetric(ours/theirs, "ratio")
	b.ReportMetric(r.peakMB, "agent-MB")
}
