// Package proc finds and ends all the processes of a machine or a script, including
// those that left its process group.
package proc

import (
	"bytes"
	"context"
	"os"
	"syscall"
	"time"
)

// MarkerVariable is set to the machine's name, and inherited by all that runs on it.
const MarkerVariable = "STINT_MACHINE"

type process struct{ pid, group, session int }

// Family is the processes that bear a machine's marker, those that share a session
// with one, and those in Group. It never includes the caller. Process ids are not
// kept for long, so one that is used again is not mistaken.
type Family struct {
	Machine string
	// Group, unless 0, is a process group that the caller started.
	Group int
	// Session, unless 0, is that of an agent which lives or has only just died.
	Session int
}

func (f Family) members() []process {
	marker := []byte("\x00" + MarkerVariable + "=" + f.Machine + "\x00")
	self, all := os.Getpid(), list()
	marked, sessions := map[int]bool{}, map[int]bool{}
	if f.Session != 0 {
		sessions[f.Session] = true
	}
	for _, p := range all {
		if bytes.Contains(environ(p.pid), marker) {
			marked[p.pid], sessions[p.session] = true, true
		}
	}
	for _, p := range all {
		// A session that an outsider leads, or that the caller merely sits in, is not the machine's.
		if p.pid == p.session && !marked[p.pid] || p.pid == self && p.session != self {
			delete(sessions, p.session)
		}
	}
	var members []process
	for _, p := range all {
		if p.pid != self && (marked[p.pid] || sessions[p.session] || f.Group != 0 && p.group == f.Group) {
			members = append(members, p)
		}
	}
	return members
}

// Signal sends a signal once to each member, and reports whether there were any.
func (f Family) Signal(signal syscall.Signal) bool {
	members, grouped := f.members(), false
	for _, p := range members {
		if p.group == f.Group {
			grouped = true
		} else {
			_ = syscall.Kill(p.pid, signal) // it may have just ended
		}
	}
	if grouped {
		_ = syscall.Kill(-f.Group, signal) // as one, so that no fork slips through
	}
	return len(members) > 0
}

// Wait returns true once no member is left, or false if ctx ends first.
func (f Family) Wait(ctx context.Context) bool { return f.repeat(ctx, 0) }

// Kill ends every member. It returns false if some are still there after a few
// seconds, stuck in the kernel or out of this user's reach.
func (f Family) Kill() bool {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	return f.repeat(ctx, syscall.SIGKILL)
}

// repeat polls, since there is no waiting for a process that is not one's child.
func (f Family) repeat(ctx context.Context, signal syscall.Signal) bool {
	for pause := time.Millisecond; f.Signal(signal); pause = min(2*pause, 100*time.Millisecond) {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(pause):
		}
	}
	return true
}

// Mapped returns the inodes of the files that members have mapped for writing.
func (f Family) Mapped() map[uint64]bool {
	inodes := map[uint64]bool{}
	for _, p := range f.members() {
		addMapped(inodes, p.pid)
	}
	return inodes
}
