package writes

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stint-run/stint/internal/agent/proc"
	. "github.com/stint-run/stint/internal/testing/testkit"
)

// play is a watcher over real files, on a clock that only the test moves.
type play struct {
	*Watcher
	t    *testing.T
	now  time.Time
	open []proc.OpenFile
}

func newPlay(t *testing.T, interval time.Duration, restored map[string]int64) *play {
	p := &play{t: t, now: time.Now().Add(-24 * time.Hour)}
	p.Watcher = New(Workdir{
		Path: t.TempDir(), Interval: interval,
		OpenFiles: func() []proc.OpenFile { return p.open }, SavedSize: func(name string) int64 {
			return restored[name]
		},
	})
	t.Cleanup(p.Close)
	delete(p.files, ".") // its time is the real one
	p.began, p.lookedAt = p.now, p.now
	return p
}

// write leaves a file with that content. The file is replaced by no call that its watch would take for a close.
func (p *play) write(name, content string) {
	path := filepath.Join(p.Path, name)
	if p.files[name] == nil || p.files[name].opening == nil {
		OK(p.t, os.WriteFile(path, []byte(content), 0o644))
	}
	OK(p.t, os.Truncate(path, int64(len(content))))
	OK(p.t, os.Chtimes(path, p.now, p.now))
	p.Follow([]string{name})
}

func (p *play) after(d time.Duration) Moment {
	p.now = p.now.Add(d)
	return p.lookAt(p.now)
}

func zeros(size int) string { return strings.Repeat("\x00", size) }

func TestHowLongAnOpenFileCountsAsCaught(t *testing.T) {
	for name, test := range map[string]struct {
		open     proc.OpenFile
		content  string
		restored int64
		interval time.Duration
		want     time.Duration
	}{
		"a log by its name":          {proc.OpenFile{Path: "train.log"}, "text", 0, time.Minute, 0},
		"a file that is appended to": {proc.OpenFile{Path: "rows", Appends: true}, zeros(9), 0, time.Minute, 0},
		"standard error":             {proc.OpenFile{Path: "out", IsStderr: true}, "text", 0, time.Minute, 0},
		"a temporary file":           {proc.OpenFile{Path: "model.pt.tmp"}, zeros(9), 0, time.Minute, 0},
		"a database": {
			proc.OpenFile{Path: "db", Reads: true}, zeros(9), 0, time.Minute, 5 * time.Second,
		},
		"text":                        {proc.OpenFile{Path: "out.csv"}, "text", 0, time.Minute, 5 * time.Second},
		"text that is begun anew":     {proc.OpenFile{Path: "out.csv"}, "text", 900, time.Second, 5 * time.Second},
		"a model that is still empty": {proc.OpenFile{Path: "model.pkl"}, "", 900, time.Second, 10 * time.Minute},
		"a new file, for an interval": {
			proc.OpenFile{Path: "model.pt"}, zeros(9), 0, 20 * time.Second, 20 * time.Second,
		},
		"a new file, for a minute": {proc.OpenFile{Path: "model.pt"}, zeros(9), 0, time.Hour, time.Minute},
		"a model, shorter than it was": {
			proc.OpenFile{Path: "model.pt"}, zeros(9), 900, time.Second, 10 * time.Minute,
		},
		"a temperature is no temporary": {
			proc.OpenFile{Path: "temp.npy"}, zeros(9), 0, 3 * time.Second, 3 * time.Second,
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPlay(t, test.interval, map[string]int64{test.open.Path: test.restored})
			p.open = []proc.OpenFile{test.open}
			var caughtFor time.Duration
			for p.write(test.open.Path, test.content); len(p.after(time.Second).Caught) > 0; p.write(test.open.Path,
				test.content) {
				caughtFor = p.now.Sub(p.files[test.open.Path].opening.since)
			}
			Equal(t, caughtFor, test.want)
		})
	}
}

func TestAFileThatIsOpenAndNotWrittenIsNotCaught(t *testing.T) {
	p := newPlay(t, time.Minute, nil)
	p.write("data", zeros(9))
	p.after(time.Second)
	p.open = []proc.OpenFile{{Path: "data", Reads: true}}
	Equal(t, p.after(time.Second).CaughtNames(), nil)
	p.write("data", zeros(9))
	Equal(t, p.after(time.Second).CaughtNames(), []string{"data"})
}

func TestARareSaveIsQuietOnceItsFilesRestWhateverElseIsWritten(t *testing.T) {
	p := newPlay(t, time.Minute, nil)
	step := func() Moment {
		p.write("progress", "1")
		return p.after(100 * time.Millisecond)
	}
	for range 5 {
		step()
	}
	p.write("model.pt", zeros(9))
	// The script writes no progress between its two files, which does not make that gap quiet.
	Equal(t, p.after(500*time.Millisecond).quiet, 0.5)
	p.write("optimizer.pt", zeros(9))
	for range 9 {
		Equal(t, step().quiet < 1, true)
	}
	p.write("progress", "1")
	Equal(t, p.after(100*time.Millisecond).quiet, 1.0)
}

func TestAFrequentSaveIsQuietBetweenSavesAndNotBetweenItsFiles(t *testing.T) {
	p := newPlay(t, time.Second, nil)
	var inGap, between float64
	for range 4 {
		p.write("model.pt", zeros(9))
		inGap = p.after(60 * time.Millisecond).quiet
		p.write("optimizer.pt", zeros(9))
		between = p.after(140 * time.Millisecond).quiet
	}
	if inGap >= 0.7 || between != 1 {
		t.Errorf("the quiet is %.2f between the files, and %.2f between saves", inGap, between)
	}
}

func TestAWaitAsksForLessAsItsTimeRunsOut(t *testing.T) {
	p := newPlay(t, time.Minute, nil)
	wait := &Wait{watcher: p.Watcher, began: p.now, lookedAt: p.now, atMost: 10 * time.Second, forQuiet: time.Hour}
	isContentAt := func(second int, file string) bool {
		p.now = wait.began.Add(time.Duration(second) * time.Second)
		p.write(file, zeros(9))
		_, content := wait.Judge(p.now.Add(time.Millisecond))
		return content
	}
	Equal(t, isContentAt(1, "a"), false)
	Equal(t, isContentAt(9, "b"), true)
	p.open = []proc.OpenFile{{Path: "c"}}
	Equal(t, isContentAt(9, "c"), false)
	Equal(t, isContentAt(10, "c"), true)
}

func TestOnlyABinaryOrEmptyFileThatShrankLooksCutShort(t *testing.T) {
	p := newPlay(t, time.Minute, map[string]int64{"model": 100, "emptied": 100, "todo": 100, "same": 100})
	began := p.now
	p.after(time.Second)
	for name, content := range map[string]string{
		"model": zeros(50), "emptied": "", "todo": "less to do", "same": zeros(98),
	} {
		p.write(name, content)
	}
	Equal(t, p.CutShortSince(began), []string{"emptied", "model"})
	Equal(t, p.ShrunkSince(began), []string{"emptied", "model", "same", "todo"})
	Equal(t, p.ChangedSince(began), []string{"emptied", "model", "same", "todo"})
}

func TestAnArchiveThatGrowsFastIsNoDatabase(t *testing.T) {
	p := newPlay(t, time.Minute, nil)
	p.open = []proc.OpenFile{{Path: "arrays.npz", Reads: true}}
	for second := range 10 {
		p.write("arrays.npz", zeros(1+second*2<<20))
		Equal(t, p.after(time.Second).CaughtNames(), []string{"arrays.npz"})
	}
}

func TestSlowTextIsInDoubtUntilItsLikeHasBeenSeenToEnd(t *testing.T) {
	p := newPlay(t, time.Minute, nil)
	writeFor := func(name string, seconds int) (m Moment) {
		p.open = []proc.OpenFile{{Path: name}}
		for range seconds {
			p.write(name, "text")
			m = p.after(time.Second)
		}
		return m
	}
	m := writeFor("1.txt", 9)
	Equal(t, m.CaughtNames(), nil)
	Equal(t, m.InDoubt, []string{"1.txt"})
	Equal(t, writeFor("2.txt", 9).CaughtNames(), []string{"2.txt"})

	Equal(t, writeFor("progress.csv", 9).InDoubt, []string{"progress.csv"})
	p.Checkpointed()
	Equal(t, writeFor("progress.csv", 1).InDoubt, nil)
}

func TestAWaitGivesUpOnAScriptThatIsAlwaysWritingButNotOnOneLongWrite(t *testing.T) {
	for files, want := range map[int]time.Duration{1: 30 * time.Second, 1000: 7 * time.Second} {
		p := newPlay(t, time.Minute, nil)
		wait := &Wait{
			watcher: p.Watcher, began: p.now, lookedAt: p.now, atMost: 30 * time.Second, forQuiet: 3 * time.Second,
		}
		for n, content := 0, false; !content; n++ {
			name := strconv.Itoa(n % files)
			p.now, p.open = p.now.Add(100*time.Millisecond), []proc.OpenFile{{Path: name}}
			p.write(name, zeros(9))
			_, content = wait.Judge(p.now)
		}
		Equal(t, p.now.Sub(wait.began).Round(time.Second), want)
	}
}
