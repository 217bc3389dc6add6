package proc

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"
)

// ErrNotStill is returned by Hold if a process stays in the kernel, as on a dead network disk.
var ErrNotStill = errors.New("a process of the script could not be paused")

// patiences lists how long each try waits for the processes to stop. A short wait comes first, since a parent in vfork
// can't stop while its child is stopped. A long write needs the longer waits.
var patiences = []time.Duration{100 * time.Millisecond, 500 * time.Millisecond, 2 * time.Second, 10 * time.Second}

// holder pauses a script's processes: with the freezer where it can, and otherwise with SIGSTOP.
type holder struct {
	script *Script
	// turn is a lock, which is full while a caller uses the holder. It guards the fields below.
	turn    chan struct{}
	freezer *freezer
	guard   guard
	// stopped holds the processes that were sent SIGSTOP, oldest first.
	stopped []Process
}

// Hold pauses every process that may write to the workdir, and returns once all have stopped and none is in a system
// call. They resume when release is called, or if the caller dies. The daemon of a FUSE mount is not paused, since any
// reader of its files would block.
func (s *Script) Hold(ctx context.Context) (release func(), err error) {
	h := &s.holder
	select {
	case h.turn <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	for _, patience := range patiences {
		if h.try(ctx, time.Now().Add(patience)) {
			return func() {
				h.letGo()
				<-h.turn
			}, nil
		}
		h.letGo()
		if !pause(ctx, patience/10) {
			break
		}
	}
	<-h.turn
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return nil, ErrNotStill
}

// try pauses processes until a listing finds no new one, since a process may fork until it has stopped. It reports
// whether that succeeded in time.
func (h *holder) try(ctx context.Context, giveUp time.Time) bool {
	h.guard.watch(h.freezer, nil)
	h.freezer.freeze() // before the slow listing, since the instant that the caller wants may be short
	seen := map[identity]bool{}
	for first := true; ; first = false {
		fresh := slices.DeleteFunc(h.script.writers(), func(p Process) bool { return seen[p.identity()] })
		if len(fresh) == 0 && !first {
			return true
		}
		for _, p := range fresh {
			seen[p.identity()] = true
			h.take(p)
		}
		for !h.freezer.isFrozen() || slices.ContainsFunc(h.stopped, func(p Process) bool { return !isStill(p.PID) }) {
			if time.Now().After(giveUp) || !pause(ctx, 200*time.Microsecond) {
				return false
			}
		}
	}
}

func (h *holder) take(p Process) {
	switch {
	case servesMount(p.PID):
		h.freezer.leaveOut(p.PID)
	case h.freezer.take(p.PID, func() { h.guard.watch(h.freezer, h.stopped) }):
	case p.stopped: // someone else stopped it, so the release must not resume it
	default:
		// A parent stops before its child and goes on after it, so it never sees the child stopped.
		h.stopped = append(h.stopped, p)
		h.guard.watch(h.freezer, h.stopped)
		if syscall.Kill(p.PID, syscall.SIGSTOP) != nil { // it has ended, or is another user's
			h.stopped = h.stopped[:len(h.stopped)-1]
		}
	}
}

func servesMount(pid int) bool {
	return slices.ContainsFunc(descriptors(pid), func(d descriptor) bool { return d.target == "/dev/fuse" })
}

func (h *holder) letGo() {
	for _, p := range slices.Backward(h.stopped) {
		p.Signal(syscall.SIGCONT)
	}
	h.freezer.thaw()
	h.stopped = nil
	h.guard.watch(h.freezer, nil)
}

// Close undoes what Hold has set up. It must be called after the last release.
func (s *Script) Close() {
	s.holder.freezer.remove()
	s.holder.guard.close()
}

// pause reports whether it paused to the end.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
