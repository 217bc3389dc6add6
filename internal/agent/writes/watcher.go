// Package writes follows what a script is writing, to find clean instants: those at which no file
// is caught in the middle of a rewrite, and that lie between two saves and not within one.
package writes

import (
	"maps"
	"os"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/stint-run/stint/internal/agent/proc"
)

const (
	// Recent is how long after its last change a file can affect whether an instant is clean.
	Recent = longestRest
	// mostFollowed bounds the closed files and the folders that each look examines.
	mostFollowed   = 64
	mostLikenesses = 1000
	// bestLasts is how long the quietest moment so far serves as the standard for other moments.
	bestLasts = 30 * time.Second
	// nearlyBest is the fraction of that moment's quiet that is good enough.
	nearlyBest = 0.7
)

// Workdir is what a Watcher watches.
type Workdir struct {
	Path string
	// Interval is the time between checkpoints.
	Interval time.Duration
	// OpenFiles returns the files that are open for writing and that checkpoints include.
	OpenFiles func() []proc.OpenFile
	// SavedSize returns a file's size in the last checkpoint, or 0.
	SavedSize func(name string) int64
}

// Watcher learns from each look at the workdir. It is safe for concurrent use.
type Watcher struct {
	Workdir
	began  time.Time
	closes *closeWatcher

	mu    sync.Mutex
	files map[string]*file
	// likenesses is keyed by folder and extension.
	likenesses map[string]*likeness
	// lookedAt is when the last look began, and checkpointedAt when the last checkpoint was taken.
	lookedAt, checkpointedAt time.Time
	// writes counts the writes that have been seen to begin.
	writes int
	// A periodic file's phase is the time since it changed, as a fraction of its period. A moment's phase is the lowest
	// among those files. best is the highest phase of any moment with no file caught, and bestAt is when that was.
	best   float64
	bestAt time.Time
}

// New returns a watcher of a workdir whose script is about to begin. The caller must call Close.
func New(workdir Workdir) *Watcher {
	w := &Watcher{
		Workdir: workdir, began: time.Now(), lookedAt: time.Now(), closes: newCloseWatcher(), files: map[string]*file{},
		likenesses: map[string]*likeness{},
	}
	w.Follow([]string{"."})
	return w
}

// Close frees what the watcher holds.
func (w *Watcher) Close() { w.closes.close() }

// Follow adds files and folders that have lately changed, and reports whether any was new to the watcher.
func (w *Watcher) Follow(names []string) (news bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, name := range names {
		news = news || w.files[name] == nil
		w.follow(name)
	}
	return news
}

func (w *Watcher) follow(name string) {
	if w.files[name] != nil {
		return
	}
	if len(w.likenesses) > mostLikenesses {
		clear(w.likenesses)
	}
	key := path.Dir(name) + "/" + path.Ext(name)
	if w.likenesses[key] == nil {
		w.likenesses[key] = &likeness{}
	}
	w.files[name] = &file{
		name: name, path: w.Path + "/" + name, wholeSize: w.SavedSize(name), likeness: w.likenesses[key],
	}
}

// Checkpointed notes that a checkpoint has just been taken. A file that is open from now until the next checkpoint
// counts as staying open.
func (w *Watcher) Checkpointed() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.checkpointedAt = w.lookedAt
}

// Moment is what one look has found.
type Moment struct {
	// Caught holds the files that are in the middle of a rewrite, once for each of their writers.
	Caught []proc.OpenFile
	// InDoubt holds the files that are not waited for, and may be half written all the same.
	InDoubt []string
	// writes counts all writes that the watcher has seen begin.
	writes int
	// quiet is 0 just after a file has changed, and 1 when its save is surely over.
	quiet float64
	// temporarySince is when the oldest write under a temporary name began, or zero.
	temporarySince time.Time
}

// CaughtNames returns the paths of the caught files, sorted and each once.
func (m Moment) CaughtNames() (names []string) {
	for _, open := range m.Caught {
		names = append(names, open.Path)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Look examines the workdir as it is now.
func (w *Watcher) Look() Moment { return w.lookAt(time.Now()) }

// lookAt examines the workdir as of now, which is in the past if the script has been paused since then.
func (w *Watcher) lookAt(now time.Time) Moment {
	w.mu.Lock()
	defer w.mu.Unlock()
	writers := map[string][]proc.OpenFile{}
	for _, open := range w.OpenFiles() {
		writers[open.Path] = append(writers[open.Path], open)
		w.follow(open.Path)
	}
	var m Moment
	for name, f := range w.files {
		info, err := os.Lstat(f.path)
		if err != nil {
			w.forget(f)
			continue
		}
		w.update(f, info, writers[name], now)
		switch {
		case !f.isBeingRewritten(now, w.Interval):
			if f.isInDoubt(now, w.checkpointedAt, w.Interval) {
				m.InDoubt = append(m.InDoubt, name)
			}
		case !isTemporary(name):
			m.Caught = append(m.Caught, writers[name]...)
		case m.temporarySince.IsZero() || f.opening.since.Before(m.temporarySince):
			m.temporarySince = f.opening.since
		}
	}
	m.quiet = w.quiet(now, len(m.Caught) > 0)
	m.writes = w.writes
	w.lookedAt = now
	w.trim()
	return m
}

func (w *Watcher) update(f *file, info os.FileInfo, writers []proc.OpenFile, now time.Time) {
	inode, size := f.inode, f.size
	f.see(info)
	if o := f.opening; o != nil {
		// A database may be opened and closed beside the connection that keeps it open.
		reopened := w.closes.closed(o.watch) && (!o.reads || f.size < size)
		if len(writers) == 0 || reopened || f.inode != inode {
			w.closes.remove(o.watch)
			f.closed(w.lookedAt, reopened)
		}
	}
	switch {
	case len(writers) == 0:
		f.seenClosed(w.began)
	case f.opening == nil:
		f.opened(writers, now, w.lookedAt, w.closes.add(f.path))
		if !f.staysOpen {
			w.writes++
		}
	}
}

func (w *Watcher) forget(f *file) {
	if f.opening != nil {
		w.closes.remove(f.opening.watch)
	}
	delete(w.files, f.name)
}

// trim forgets the closed files that changed longest ago.
func (w *Watcher) trim() {
	closed := slices.DeleteFunc(slices.Collect(maps.Values(w.files)), func(f *file) bool {
		return f.opening != nil || f.name == "."
	})
	slices.SortFunc(closed, func(a, b *file) int { return b.changedAt.Compare(a.changedAt) })
	for _, f := range closed[min(len(closed), mostFollowed):] {
		w.forget(f)
	}
}

// quiet returns how quiet the workdir is, from 0 to 1, judging by the file that is the least at rest. A script that
// saves all the time never lets its files rest, so those files are compared with the best phase that they have been
// seen to reach.
func (w *Watcher) quiet(now time.Time, caught bool) float64 {
	quiet, phase := 1.0, 1.0
	for _, f := range w.files {
		age := max(now.Sub(f.changedAt), 0)
		switch period := f.period(); {
		case f.changedAt.Before(w.began), f.staysOpen, isLog(f.name), age >= f.rest():
		case f.opening != nil && isTemporary(f.name):
		case period == 0:
			quiet = min(quiet, age.Seconds()/f.rest().Seconds())
		default:
			phase = min(phase, age.Seconds()/period.Seconds())
		}
	}
	if phase == 1 {
		return quiet
	}
	if !caught && (phase > w.best || now.Sub(w.bestAt) > bestLasts) {
		w.best, w.bestAt = phase, now
	}
	// Until a whole period has been watched closely, the best may yet be well above what was seen.
	const leastBest = 0.4
	return min(quiet, phase/(nearlyBest*max(w.best, leastBest)))
}

// ChangedSince returns the files that were changed since a time,
// other than logs, temporary files and those that stayed open.
func (w *Watcher) ChangedSince(since time.Time) []string {
	return w.changedSince(since, func(*file) bool { return true })
}

// ShrunkSince returns the files of ChangedSince that are shorter than their former version.
func (w *Watcher) ShrunkSince(since time.Time) []string {
	return w.changedSince(since, func(f *file) bool { return f.size < f.sizeBefore() })
}

// CutShortSince returns the files of ShrunkSince that are empty, or binary and well below their former size.
func (w *Watcher) CutShortSince(since time.Time) []string {
	return w.changedSince(since, func(f *file) bool {
		return f.size < f.sizeBefore()*9/10 && (f.size == 0 || !f.isText())
	})
}

func (w *Watcher) changedSince(since time.Time, match func(*file) bool) (names []string) {
	w.Look()
	w.mu.Lock()
	defer w.mu.Unlock()
	// The file system's clock lags by up to a tick.
	since = since.Add(-clockTick)
	for name, f := range w.files {
		ownWork := f.changedAt.After(w.began) && f.changedAt.After(since)
		if ownWork && !f.isFolder && !f.staysOpen && !isLog(name) && !isTemporary(name) && match(f) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
