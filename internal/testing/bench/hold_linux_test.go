package bench

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stint-run/stint/internal/target/aws/s3test"
	. "github.com/stint-run/stint/internal/testing/testkit"
	"github.com/stint-run/stint/shared/task"
)

// rewriting is what the script saw of itself.
type rewriting struct {
	// Pauses are the gaps of over 20 ms between two of its writes.
	Pauses []time.Duration
	// Rates are the MiB that it wrote in each second.
	Rates []int
}

// rewrite writes a 64 MiB file over and over, with new data each time, and then reports.
func rewrite(report string) {
	const blocks = 64
	file, block := Must(os.OpenFile("hot", os.O_RDWR|os.O_CREATE, 0o644)), make([]byte, 1<<20)
	Must(rand.NewChaCha8([32]byte{1}).Read(block))
	length := Must(time.ParseDuration(os.Args[1]))
	seen := rewriting{Rates: make([]int, length/time.Second)}
	began := time.Now()
	for n, last := uint64(0), began; last.Sub(began) < length; n++ {
		seen.Rates[last.Sub(began)/time.Second]++
		binary.LittleEndian.PutUint64(block, n)
		Must(file.WriteAt(block, int64(n%blocks)<<20))
		if pause := time.Since(last); pause > 20*time.Millisecond {
			seen.Pauses = append(seen.Pauses, pause)
		}
		last = time.Now()
	}
	Must(0, os.WriteFile(report, Must(json.Marshal(seen)), 0o600))
}

// BenchmarkHold has 10,000 files and 2 GiB, of which one 64 MiB file is rewritten without pause. Target: the
// script is held for under 200 ms, loses under 2% of its speed at the default interval, and the agent is under 256 MB.
func BenchmarkHold(b *testing.B) {
	const length = 310 * time.Second
	source, report := makeFiles(b, 9999, (2<<30-64<<20)/9999), filepath.Join(b.TempDir(), "report")
	script := fmt.Sprintf("$STINT_CHECKPOINT; sync; BENCH_REWRITE=%s %s %v", report, Must(os.Executable()), length)
	r := newRace(b, s3test.Start(b), script, task.Checkpoint{})
	r.attempt(source)
	var seen rewriting
	OK(b, json.Unmarshal(Must(os.ReadFile(report)), &seen))

	// The machine's own speed drifts, so each checkpoint's seconds are set against those around them.
	events := r.checkpoints(1)
	began := events[len(events)-1].Time.Add(-length)
	var lost float64
	timed := events[1 : len(events)-1]
	for _, e := range timed {
		const before, after, around = 5, 2, 10
		at := int(e.Time.Sub(began) / time.Second)
		usual := slices.Concat(seen.Rates[at-before-around:at-before],
			seen.Rates[min(at+after, len(seen.Rates)):min(at+after+around, len(seen.Rates))])
		for _, rate := range seen.Rates[at-before : min(at+after, len(seen.Rates))] {
			lost += 1 - float64(rate)/mean(usual)
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(len(timed)), "checkpoints")
	b.ReportMetric(float64(slices.Max(seen.Pauses).Milliseconds()), "longest-pause-ms")
	b.ReportMetric(100*lost/float64(len(timed))/time.Minute.Seconds(), "lost-%")
	b.ReportMetric(r.peakMB, "agent-MB")
	b.Logf("pauses: %v", seen.Pauses)
}

func mean(numbers []int) (sum float64) {
	for _, n := range numbers {
		sum += float64(n)
	}
	return sum / float64(len(numbers))
}
