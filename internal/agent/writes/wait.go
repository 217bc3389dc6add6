package writes

import (
	"cmp"
	"context"
	"time"
)

const (
	// A wait pauses for at least shortestPause between looks, and spends at most 1/lookShare of its time looking.
	shortestPause = 4 * time.Millisecond
	lookShare     = 5
	// A wait demands full quiet until the fraction strictUntil of its time has passed, and no quiet from laxFrom on.
	strictUntil, laxFrom = 0.5, 0.85
	// One save by the script is assumed to write at most writesInSave files. A script that begins more is always
	// writing, and waiting for it gains nothing.
	writesInSave = 8
)

// Wait is a search for a clean instant. It demands less as its time runs out: first a quiet moment, then any moment
// with no file caught in a write, and finally any moment at all.
type Wait struct {
	watcher *Watcher
	began   time.Time
	// The wait lasts for atMost. Of that, it spends up to forQuiet on waiting for quiet alone. uncaught is the time so
	// far in which no write was worth waiting for.
	atMost, forQuiet time.Duration
	uncaught         time.Duration
	lookedAt         time.Time
	wasCaught        bool
	// earlierWrites counts the writes that began before the wait. It is nil until the first look.
	earlierWrites *int
}

// NewWait begins a search that lasts for atMost, and gives up on quiet after forQuiet.
func (w *Watcher) NewWait(atMost, forQuiet time.Duration) *Wait {
	return &Wait{watcher: w, began: time.Now(), lookedAt: time.Now(), atMost: atMost, forQuiet: forQuiet}
}

func (w *Wait) isOver(now time.Time) bool {
	return now.Sub(w.began) >= w.atMost || w.uncaught >= 2*w.forQuiet
}

// quietWanted returns the level of Moment.quiet that the wait demands. It falls from 1 to 0 as time runs out.
func (w *Wait) quietWanted(now time.Time) float64 {
	spent := max(now.Sub(w.began).Seconds()/w.atMost.Seconds(), w.uncaught.Seconds()/w.forQuiet.Seconds())
	return min(max((laxFrom-spent)/(laxFrom-strictUntil), 0), 1)
}

// Judge looks at the workdir, and reports whether the wait accepts this instant. at is when the script was paused or,
// if it is running, the current time.
func (w *Wait) Judge(at time.Time) (m Moment, content bool) {
	m = w.watcher.lookAt(at)
	w.earlierWrites = cmp.Or(w.earlierWrites, new(m.writes))
	if !w.wasCaught || m.writes-*w.earlierWrites > writesInSave {
		w.uncaught += at.Sub(w.lookedAt)
	}
	// A write under a temporary name does no harm, but one that was under way when the wait began is worth waiting for.
	finishing := !m.temporarySince.IsZero() && m.temporarySince.Before(w.began.Add(shortestPause*lookShare))
	w.lookedAt = at
	w.wasCaught = len(m.Caught) > 0 || finishing
	return m, w.isOver(at) || !w.wasCaught && m.quiet >= w.quietWanted(at)
}

// Next returns when it is worth pausing the script and calling Judge, or when ctx ends.
func (w *Wait) Next(ctx context.Context) {
	for {
		began := time.Now()
		if _, content := w.Judge(began); content {
			return
		}
		// A script that hardly pauses between saves is best caught just as it closes a file.
		var closed <-chan struct{}
		if w.quietWanted(began) == 0 {
			closed = w.watcher.closes.next()
		}
		select {
		case <-ctx.Done():
			return
		case <-closed:
			return
		case <-time.After(max(shortestPause, (lookShare-1)*time.Since(began))):
		}
	}
}
