package writes

import (
	"cmp"
	"context"
	"time"
)

const (
	// A wait looks at most this often, and spends at most a fifth of its time on looking.
	shortestPause = 4 * time.Millisecond
	lookShare     = 5
	// A wait wants full quiet until strictUntil of its time has passed, and none from laxFrom.
	strictUntil, laxFrom = 0.5, 0.85
	// A save has up to writesInSave files.
	// A script that begins more is always writing, and waiting for it gains nothing.
	writesInSave = 8
)

// Wait is a search for a clean instant. It asks for less as its time runs out: first a quiet
// moment, then any with no file caught, and at its end any at all.
type Wait struct {
	watcher *Watcher
	began   time.Time
	// It lasts for atMost, of which it spends up to forQuiet with no write that is worth waiting for.
	atMost, forQuiet time.Duration
	uncaught         time.Duration
	lookedAt         time.Time
	wasCaught        bool
	// earlierWrites are those that had begun before the wait, once it has looked.
	earlierWrites *int
}

// NewWait begins a search that lasts for atMost, and gives up on quiet after forQuiet.
func (w *Watcher) NewWait(atMost, forQuiet time.Duration) *Wait {
	return &Wait{watcher: w, began: time.Now(), lookedAt: time.Now(), atMost: atMost, forQuiet: forQuiet}
}

func (w *Wait) isOver(now time.Time) bool {
	return now.Sub(w.began) >= w.atMost || w.uncaught >= 2*w.forQuiet
}

// quietWanted falls from 1 to 0.
func (w *Wait) quietWanted(now time.Time) float64 {
	spent := max(now.Sub(w.began).Seconds()/w.atMost.Seconds(), w.uncaught.Seconds()/w.forQuiet.Seconds())
	return min(max((laxFrom-spent)/(laxFrom-strictUntil), 0), 1)
}

// Judge looks at the workdir, and reports whether the wait is content with it.
// At is when the script was held, or else now.
func (w *Wait) Judge(at time.Time) (m Moment, content bool) {
	m = w.watcher.lookAt(at)
	w.earlierWrites = cmp.Or(w.earlierWrites, new(m.writes))
	if !w.wasCaught || m.writes-*w.earlierWrites > writesInSave {
		w.uncaught += at.Sub(w.lookedAt)
	}
	// A write under a temporary name does no harm, but the one that was under way is worth having.
	finishing := !m.temporarySince.IsZero() && m.temporarySince.Before(w.began.Add(shortestPause*lookShare))
	w.lookedAt, w.wasCaught = at, len(m.Caught) > 0 || finishing
	return m, w.isOver(at) || !w.wasCaught && m.quiet >= w.quietWanted(at)
}

// Next returns when it is worth holding the script to Judge it, or when ctx ends.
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
