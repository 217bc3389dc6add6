package proc

import (
	"bytes"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"
)

// drainTime is how long a pipe's reader has to finish by itself, once its writers have gone.
const drainTime = time.Second

var shells = []string{"sh", "bash", "dash", "ash", "ksh", "zsh", "busybox"}

// Shutdown decides when each of a script's processes gets SIGTERM. All get it at once, except those that serve a
// program which may want to save its state: the readers of its output, its workers, and a launcher that might pass the
// signal on to those workers. They get it once that program has exited.
type Shutdown struct {
	script *Script
	// waiting holds those that have not had their signal, oldest first.
	waiting []*recipient
}

type recipient struct {
	Process
	// serves lists the programs for which this process is a worker or a launcher. feeders lists the processes that
	// write to its standard input.
	serves, feeders []Process
	// fedUntil is when its feeders were last seen.
	fedUntil time.Time
}

// NewShutdown plans the shutdown of the current members. A process that starts later is assumed to help save state, and
// gets no SIGTERM.
func (s *Script) NewShutdown() *Shutdown {
	shutdown, byPID := &Shutdown{script: s}, map[int]*recipient{}
	for _, p := range s.Family().Members() {
		byPID[p.PID] = &recipient{Process: p}
		shutdown.waiting = append(shutdown.waiting, byPID[p.PID])
	}
	shutdown.findFeeders()
	for _, r := range shutdown.waiting {
		master := byPID[r.parent]
		if master == nil || !isWorker(r.Process, master.Process) {
			continue
		}
		r.serves = append(r.serves, master.Process)
		// torchrun and timeout send their SIGTERM on to a whole process group.
		if !master.survivesTerm {
			continue
		}
		for launcher := byPID[master.parent]; launcher != nil; launcher = byPID[launcher.parent] {
			if launcher.survivesTerm && !isShell(launcher.PID) {
				launcher.serves = append(launcher.serves, master.Process)
			}
		}
	}
	return shutdown
}

func (s *Shutdown) findFeeders() {
	inputs, writers := map[int]string{}, map[string][]Process{}
	for _, r := range s.waiting {
		for _, d := range descriptors(r.PID) {
			if d.fd == syscall.Stdin {
				inputs[r.PID] = d.target
			} else if strings.HasPrefix(d.target, "pipe:") &&
				openFlags(r.PID, d.fd)&syscall.O_ACCMODE == syscall.O_WRONLY {
				writers[d.target] = append(writers[d.target], r.Process)
			}
		}
	}
	for _, r := range s.waiting {
		r.feeders = slices.DeleteFunc(slices.Clone(writers[inputs[r.PID]]), func(feeder Process) bool {
			return feeder.PID == r.PID
		})
		if len(r.feeders) > 0 {
			r.fedUntil = time.Now()
		}
	}
}

func isShell(pid int) bool {
	executable, _ := program(pid)
	return slices.Contains(shells, path.Base(executable))
}

// isWorker reports whether a process is a copy of its parent, other than a subshell.
func isWorker(p, parent Process) bool {
	if isShell(p.PID) {
		return false
	}
	if p.forked {
		return true
	}
	// Python also makes its workers by starting itself again.
	executable, args := program(p.PID)
	parentExecutable, _ := program(parent.PID)
	return executable == parentExecutable &&
		(bytes.Contains(args, []byte("from multiprocessing.")) || bytes.Contains(args, []byte("loky.backend")))
}

// Done reports whether every process has had its signal or has ended.
func (s *Shutdown) Done() bool { return len(s.waiting) == 0 }

// Due returns the processes that should get their signal now. If all is set, it returns every process that has not had
// it.
func (s *Shutdown) Due(all bool) (due []Process) {
	alive := map[identity]Process{}
	for _, p := range s.script.Family().Members() {
		alive[p.identity()] = p
	}
	isAlive := func(p Process) bool {
		_, found := alive[p.identity()]
		return found
	}
	s.waiting = slices.DeleteFunc(s.waiting, func(r *recipient) bool { return !isAlive(r.Process) })
	dying := map[identity]bool{}
	for _, r := range s.waiting {
		if slices.ContainsFunc(r.feeders, isAlive) {
			r.fedUntil = time.Now()
		}
		serves := slices.ContainsFunc(r.serves, func(p Process) bool { return isAlive(p) && !dying[p.identity()] })
		if all || !serves && time.Since(r.fedUntil) >= drainTime {
			now := alive[r.identity()]
			due = append(due, now)
			dying[r.identity()] = !now.survivesTerm
		}
	}
	return due
}

// Terminate sends SIGTERM to processes that Due has returned.
func (s *Shutdown) Terminate(due []Process) {
	signalled := map[identity]bool{}
	for _, p := range due {
		p.Signal(syscall.SIGTERM)
		signalled[p.identity()] = true
	}
	s.waiting = slices.DeleteFunc(s.waiting, func(r *recipient) bool { return signalled[r.identity()] })
}
