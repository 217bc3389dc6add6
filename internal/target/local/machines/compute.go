package machines

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/maphash"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/stint-run/stint/internal/agent/proc"
	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/storage/disk"
	"github.com/stint-run/stint/internal/target/local/home"
	"github.com/stint-run/stint/shared/task"
)

const (
	// nudgeSignal is ignored by default, so it does no harm to a process that has no handler for it yet.
	nudgeSignal = syscall.SIGWINCH
	// tombstonesLast is how long the record of an ended machine is kept. It outlasts any retry of a launch.
	tombstonesLast = time.Hour
)

// Compute is a port.Compute. Only the home's one worker uses it.
type Compute struct {
	home    home.Home
	command []string
	regions []string
	ended   func(port.Notice)

	seed  maphash.Seed
	locks [64]sync.Mutex
	// watched holds the names of the machines whose end must be reported.
	watched sync.Map
}

var _ port.Compute = (*Compute)(nil)

// New returns a compute whose machines run command, which must call Boot. Tasks that name no region use regions.
// The function ended is called for each machine that ends without being released.
func New(h home.Home, command, regions []string, ended func(port.Notice)) (*Compute, error) {
	if len(regions) == 0 {
		regions = []string{"local"}
	}
	var err error
	for _, name := range []string{"machines", "ended", "work"} {
		err = errors.Join(err, os.MkdirAll(h.Local(name), 0o700))
	}
	return &Compute{home: h, command: command, regions: regions, ended: ended, seed: maphash.MakeSeed()}, err
}

// hold locks the named machine, so that no other call touches it until release is called.
func (c *Compute) hold(name string) (m machine, release func()) {
	lock := &c.locks[maphash.String(c.seed, name)%uint64(len(c.locks))]
	lock.Lock()
	return machine{c.home, name}, lock.Unlock
}

// Launch implements port.Compute.
func (c *Compute) Launch(_ context.Context, launch port.Launch) (port.Machine, error) {
	m, release := c.hold(launch.Owner.Name())
	defer release()
	if seen, err := m.describe(unknownEnd); !errors.Is(err, port.ErrNotFound) {
		return seen, err
	}
	if c.isOut(launch.Pool) {
		return port.Machine{}, port.ErrNoCapacity
	}
	if err := c.start(m, launch); err != nil {
		// No process was started, so this is a definite refusal.
		return port.Machine{}, errors.Join(fmt.Errorf("%w on this computer: %w", port.ErrNoCapacity, err),
			os.RemoveAll(m.dir()))
	}
	return m.describe(time.Now())
}

func (c *Compute) start(m machine, launch port.Launch) error {
	if err := os.Mkdir(m.dir(), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(m.record(), os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	r := record{
		Format: 1, Task: launch.Owner.Task, UID: launch.Owner.UID, Launch: launch.Owner.Launch,
		Pool: launch.Pool, LaunchedAt: time.Now().UTC(),
	}
	boot, err := json.Marshal(launch.Boot)
	if err = errors.Join(err, lock(file, syscall.LOCK_EX), json.NewEncoder(file).Encode(r)); err != nil {
		return err
	}
	log, err := c.home.OpenLog()
	if err != nil {
		return err
	}
	defer log.Close()

	agent := exec.Command(c.command[0], c.command[1:]...)
	agent.Dir, agent.Env = "/", append(c.home.Environ(), proc.MarkerVariable+"="+m.name)
	// The token goes by a pipe, so it is in no file and no process's environment.
	agent.Stdin = bytes.NewReader(boot)
	agent.Stderr = log
	agent.ExtraFiles = []*os.File{file}
	agent.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := agent.Start(); err != nil {
		return err
	}
	r.PID = agent.Process.Pid
	// If the process id can't be recorded, the agent gets no nudges and relies on its heartbeats.
	_ = json.NewEncoder(file).Encode(r)
	c.watch(m.name, func() { _ = agent.Wait() })
	return nil
}

// watch reports the machine's end once wait returns.
func (c *Compute) watch(name string, wait func()) {
	if _, known := c.watched.LoadOrStore(name, true); known {
		return
	}
	go func() {
		wait()
		if _, news := c.watched.LoadAndDelete(name); news {
			c.reportEnd(name, time.Now())
		}
	}()
}

func (c *Compute) reportEnd(name string, at time.Time) {
	m, release := c.hold(name)
	seen, err := m.describe(at)
	release()
	if err == nil && seen.State == port.Ended {
		c.ended(port.Notice{Machine: seen})
	}
}

// Adopt takes over the machines of an earlier worker, and reports those that died meanwhile.
func (c *Compute) Adopt() error {
	folders, err := os.ReadDir(c.home.Local("machines"))
	for _, folder := range folders {
		m, release := c.hold(folder.Name())
		running, _ := m.running(false)
		release()
		if running {
			c.watch(m.name, func() { _, _ = m.running(true) })
		} else {
			c.reportEnd(m.name, unknownEnd)
		}
	}
	return err
}

// describe returns the machine's state.
// It also cleans up after an agent that was killed, and takes diedAt as the time of its death.
func (m machine) describe(diedAt time.Time) (port.Machine, error) {
	running, err := m.running(false)
	if err != nil {
		return port.Machine{}, err
	}
	if r := readRecord(m.record()); running && r.Format > 0 {
		return m.seen(r, port.Alive), nil
	}
	if _, err := os.Stat(m.dir()); err == nil {
		if err := m.destroy(diedAt); err != nil {
			return port.Machine{}, err
		}
	}
	info, err := os.Stat(m.tombstone())
	if err != nil {
		return port.Machine{}, cmp.Or(disk.IgnoreMissing(err), port.ErrNotFound)
	}
	seen := m.seen(readRecord(m.tombstone()), port.Ended)
	seen.Detail = "its agent's process ended"
	if info.ModTime().After(unknownEnd) {
		seen.EndedAt = info.ModTime().UTC()
	}
	return seen, nil
}

func (m machine) seen(r record, state port.MachineState) port.Machine {
	return port.Machine{
		Ref:       port.Ref{Owner: port.Owner{Task: r.Task, UID: r.UID, Launch: r.Launch}, Pool: r.Pool, ID: m.name},
		State:     state,
		Addresses: []string{"127.0.0.1"},
		Scheduling: &task.Scheduling{
			Provisioning: r.Pool.Provisioning, AutomaticRestart: new(false), OnHostMaintenance: "terminate",
		},
		LaunchedAt: r.LaunchedAt,
	}
}

// Describe implements port.Compute.
func (c *Compute) Describe(_ context.Context, ref port.Ref) (port.Machine, error) {
	m, release := c.hold(ref.Owner.Name())
	defer release()
	return m.describe(unknownEnd)
}

// Release implements port.Compute. The machines are gone by the time it returns.
func (c *Compute) Release(_ context.Context, refs ...port.Ref) (err error) {
	for _, ref := range refs {
		err = errors.Join(err, c.release(ref))
	}
	return err
}

func (c *Compute) release(ref port.Ref) error {
	m, release := c.hold(ref.Owner.Name())
	defer release()
	_, watched := c.watched.LoadAndDelete(m.name)
	if _, err := os.Stat(m.dir()); err != nil {
		return disk.IgnoreMissing(err)
	}
	if running, _ := m.running(false); !running && !watched {
		return m.destroy(unknownEnd)
	}
	return m.destroy(time.Now())
}

// List implements port.Compute. It also removes old tombstones.
func (c *Compute) List(context.Context) ([]port.Machine, error) {
	folders, err := os.ReadDir(c.home.Local("machines"))
	var alive []port.Machine
	for _, folder := range folders {
		m, release := c.hold(folder.Name())
		if seen, err := m.describe(unknownEnd); err == nil && seen.State == port.Alive {
			alive = append(alive, seen)
		}
		release()
	}
	tombstones, _ := os.ReadDir(c.home.Local("ended"))
	for _, tombstone := range tombstones {
		path := c.home.Local("ended", tombstone.Name())
		if info, err := tombstone.Info(); err == nil && time.Since(info.ModTime()) > tombstonesLast &&
			time.Since(readRecord(path).LaunchedAt) > tombstonesLast {
			_ = os.Remove(path) // the next listing tries again
		}
	}
	return alive, err
}

// Nudge implements port.Compute.
func (c *Compute) Nudge(_ context.Context, ref port.Ref) {
	m := machine{c.home, ref.Owner.Name()}
	pid := readRecord(m.record()).PID
	if running, _ := m.running(false); running && pid > 0 {
		_ = syscall.Kill(pid, nudgeSignal)
	}
}
