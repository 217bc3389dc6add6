package writes

import (
	"net/http"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/stint-run/stint/internal/agent/proc"
	"github.com/stint-run/stint/internal/storage/disk"
)

const (
	// A file is at rest once it has not changed for shortestRest, and a second more for each
	// restBytes of it, since a larger save has longer gaps between its files.
	shortestRest, longestRest = time.Second, 5 * time.Second
	restBytes                 = 256 << 20
	// versionsKept is the number of versions over which a file's period is measured.
	versionsKept = 4

	// These are the longest that one write is assumed to take. A file that is open for longer counts as staying open,
	// and is saved as it is.
	longestTextWrite  = 5 * time.Second
	longestFirstWrite = time.Minute
	longestRewrite    = 10 * time.Minute
	// fastGrowth, in bytes a second, is faster than a log or a database usually grows for long.
	fastGrowth = 1 << 20
	// longestStall is the most time between two changes within one write.
	longestStall = 30 * time.Second

	// The file system's clock lags by up to a clockTick, and by more on a busy virtual machine.
	clockTick = 10 * time.Millisecond
)

// file is what is known of one file or folder.
type file struct {
	name, path string
	isFolder   bool
	inode      uint64
	size       int64
	changedAt  time.Time

	// versions holds the modification times of the last few versions that were seen closed, the latest last.
	versions []time.Time
	// wholeSize is the size of the last complete version, and formerSize the size of the one before.
	wholeSize, formerSize int64
	// savedHere is true once this attempt has written a complete version.
	savedHere bool

	// opening is nil while the file is closed. staysOpen is true if its latest opening was judged to be long-lived,
	// like a log's, and not one write.
	opening   *opening
	staysOpen bool
	// likeness is shared by the files that have the same folder and extension.
	likeness *likeness
	// leftAt is the file's modification time when its last opening ended.
	leftAt time.Time
}

// likeness is what has been learned about similar files.
type likeness struct{ longestOpening time.Duration }

// opening is one stretch of time in which a file is open for writing.
type opening struct {
	// The opening began after closedAt, and was first seen at since.
	closedAt, since time.Time
	// shorterAt is when the file was last seen shorter than its whole version.
	shorterAt time.Time
	firstSize int64
	// isLog is true if the file is a log, judging by its name or by how it was opened.
	isLog bool
	// reads is true if it is open for reading too, and byTee if tee writes it.
	reads, byTee bool
	watch        int
}

func (f *file) see(info os.FileInfo) {
	f.isFolder, f.size, f.changedAt = info.IsDir(), info.Size(), info.ModTime()
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		f.inode = stat.Ino
	}
	if f.changedAt.After(time.Now().Add(time.Second)) {
		f.changedAt = time.Time{} // the time was set explicitly, as when an archive is unpacked
	}
}

func (f *file) opened(writers []proc.OpenFile, now, closedAt time.Time, watch int) {
	f.opening = &opening{closedAt: closedAt, since: now, firstSize: f.size, watch: watch}
	f.opening.reads = slices.ContainsFunc(writers, func(open proc.OpenFile) bool { return open.Reads })
	f.opening.byTee = slices.ContainsFunc(writers, func(open proc.OpenFile) bool { return open.Writer.Name == "tee" })
	f.staysOpen = isLog(f.name) || slices.ContainsFunc(writers, func(open proc.OpenFile) bool {
		return open.Appends || open.IsStderr
	})
	f.opening.isLog = f.staysOpen
}

func (f *file) closed(lastSeen time.Time, reopened bool) {
	f.likeness.longestOpening = max(f.likeness.longestOpening, lastSeen.Sub(f.opening.since))
	f.savedHere = f.savedHere || reopened
	f.opening = nil
	f.leftAt = f.changedAt
}

func (f *file) seenClosed(began time.Time) {
	// A file looks closed and empty while the call that truncates it has not returned.
	isNew := len(f.versions) == 0 || !f.changedAt.Equal(f.versions[len(f.versions)-1])
	if !isNew || f.changedAt.Before(began) || f.size == 0 && f.wholeSize > 0 {
		return
	}
	f.versions = append(f.versions[max(len(f.versions)+1-versionsKept, 0):], f.changedAt)
	f.formerSize, f.wholeSize = f.wholeSize, f.size
	f.savedHere = true
	f.staysOpen = f.staysOpen && f.changedAt.Equal(f.leftAt)
}

// isBeingRewritten reports whether a write is in progress, as opposed to a file that stays open: a log, a database or a
// lock.
func (f *file) isBeingRewritten(now time.Time, interval time.Duration) bool {
	o := f.opening
	if o == nil || f.staysOpen {
		return false
	}
	if f.size < f.wholeSize {
		o.shorterAt = now
	}
	f.staysOpen = now.Sub(o.since) > f.longestWrite(now, interval)
	written := !o.shorterAt.IsZero() || f.changedAt.After(o.closedAt.Add(-10*clockTick))
	return !f.staysOpen && written && now.Sub(f.changedAt) < longestStall
}

// isInDoubt reports whether checkpoints no longer wait for a file, although it has not yet stayed open from one
// checkpoint to the next. Such a file is text that grows slowly, so it is most likely a log, but it may be a
// half-written result.
func (f *file) isInDoubt(now, checkpointedAt time.Time, interval time.Duration) bool {
	o := f.opening
	if o == nil || !f.staysOpen || o.isLog || o.reads || o.byTee || isTemporary(f.name) {
		return false
	}
	return o.since.After(checkpointedAt) && now.Sub(o.since) < min(interval, longestFirstWrite)
}

// longestWrite is how long the present opening may last and still be a write that will end.
func (f *file) longestWrite(now time.Time, interval time.Duration) time.Duration {
	o := f.opening
	limit := min(max(interval, shortestRest), longestFirstWrite)
	isText := f.isText()
	growsFast := float64(f.size-o.firstSize) > fastGrowth*now.Sub(o.since).Seconds()
	if (isText || o.reads) && !growsFast {
		limit = min(limit, longestTextWrite)
	}
	limit = max(limit, 2*f.likeness.longestOpening)
	switch {
	case o.shorterAt.IsZero(), isText && o.byTee:
	case isText && f.size > 0 && !f.savedHere: // it may well be a log that each attempt begins anew
		limit = max(limit, longestTextWrite)
	default: // it is growing back to its size, which the new version may pass
		limit = max(limit, o.shorterAt.Sub(o.since)*3/2+shortestRest)
	}
	return min(limit, longestRewrite)
}

// isText reports whether the file looks like text. An empty file does.
func (f *file) isText() bool {
	if info, err := os.Lstat(f.path); err != nil || !info.Mode().IsRegular() {
		return true // reading a pipe would take the script's data
	}
	head, _ := disk.ReadAtMost(f.path, 512) // what can't be read is not saved either
	return strings.HasPrefix(http.DetectContentType(head), "text/")
}

// sizeBefore returns the size of the complete version before the present one.
func (f *file) sizeBefore() int64 {
	if f.size == f.wholeSize {
		return f.formerSize
	}
	return f.wholeSize
}

func (f *file) rest() time.Duration {
	return min(shortestRest+time.Duration(f.size/restBytes)*time.Second, longestRest)
}

// period returns the usual time between the versions of a file that is saved too often to come to rest. For any other
// file it returns 0.
func (f *file) period() time.Duration {
	if len(f.versions) < 2 {
		return 0
	}
	period := f.versions[len(f.versions)-1].Sub(f.versions[0]) / time.Duration(len(f.versions)-1)
	if period <= 0 || period > 2*f.rest() {
		return 0
	}
	return period
}

var (
	logName       = regexp.MustCompile(`(?i)^(log|log\.txt|nohup\.out|.*\.log|events\.out\.tfevents.*)$`)
	temporaryName = regexp.MustCompile(
		`(?i)(^|[._-])tmp([._-]|$)|^\.?tmp\w{6,8}$|\.(temp|new|part|partial|incomplete)$|(-journal|~)$`)
)

func isLog(name string) bool { return logName.MatchString(path.Base(name)) }

// isTemporary reports whether a file's name suggests that it will be renamed or deleted. Saving half of such a file
// does no harm.
func isTemporary(name string) bool { return temporaryName.MatchString(path.Base(name)) }
