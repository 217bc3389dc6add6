package home

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"

	"github.com/stint-run/stint/internal/protocol/wire"
)

// Ready is what a worker writes to its standard output once it listens.
// Any other output is the reason why it can't start.
const Ready = "ready"

// Connect dials the worker, and first starts it if need be. Program is the stint
// program, or empty to find it on the PATH.
func (h Home) Connect(ctx context.Context, program string) (net.Conn, error) {
	if conn, err := h.Dial(ctx); err == nil {
		return conn, nil
	}
	err := h.WhileStarting(ctx, func() error {
		if h.Answers(ctx) {
			return nil // another command got there first
		}
		return h.start(program)
	})
	if errors.Is(err, errDied) || errors.Is(err, syscall.ETXTBSY) || ctx.Err() != nil {
		return nil, cmp.Or(err, ctx.Err()) // worth another try
	} else if err != nil {
		return nil, wire.Errorf(wire.CodeInvalid, "the local worker can't start: %v", err)
	}
	return h.Dial(ctx)
}

// WhileStarting runs do while no other command is starting a worker.
func (h Home) WhileStarting(ctx context.Context, do func() error) error {
	if err := h.Prepare(); err != nil {
		return err
	}
	lock := flock.New(h.Local("start.lock"))
	defer lock.Close()
	if _, err := lock.TryLockContext(ctx, 5*time.Millisecond); err != nil {
		return err
	}
	return do()
}

var errDied = errors.New("the local worker died as it started")

func (h Home) start(program string) error {
	program, err := exec.LookPath(cmp.Or(program, "stint"))
	if err != nil {
		return err
	}
	if program, err = h.Install(program); err != nil {
		return err
	}
	log, err := h.OpenLog()
	if err != nil {
		return err
	}
	defer log.Close()
	worker := exec.Command(program, "local", "worker")
	worker.Dir, worker.Env, worker.Stderr = "/", h.Environ(), log
	worker.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of reach of Ctrl-C
	out, err := worker.StdoutPipe()
	if err != nil {
		return err
	}
	if err := worker.Start(); err != nil {
		return err
	}
	said, _ := io.ReadAll(out)
	go func() { _ = worker.Wait() }() // so that a long-lived caller collects no zombies
	switch text := strings.TrimSpace(string(said)); text {
	case Ready:
		return nil
	case "":
		return fmt.Errorf("%w; see %s", errDied, h.Log())
	default:
		return errors.New(text)
	}
}

// OpenLog opens the log for appending, and empties it if it has grown large.
func (h Home) OpenLog() (*os.File, error) {
	flags := os.O_WRONLY | os.O_CREATE | os.O_APPEND
	if info, err := os.Stat(h.Log()); err == nil && info.Size() > 8<<20 {
		flags |= os.O_TRUNC
	}
	return os.OpenFile(h.Log(), flags, 0o600)
}

// Install copies the program into the home, and returns the copy. The worker and
// its agents outlive the original, which `go run` deletes and an upgrade replaces.
func (h Home) Install(program string) (string, error) {
	original, err := os.Open(program)
	if err != nil {
		return "", err
	}
	defer original.Close()
	info, err := original.Stat()
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(fmt.Append(nil, program, info.Size(), info.ModTime().UnixNano()))
	dir := h.Local("bin", fmt.Sprintf("%x", sum[:8]))
	copied := dir + "/stint"
	// The folder's time says when the copy was last wanted.
	if err := errors.Join(os.MkdirAll(dir, 0o700), os.Chtimes(dir, time.Time{}, time.Now())); err != nil {
		return "", err
	}
	// The copy is not synced, which would double the time of a first start.
	// A copy that a crash has truncated is made again.
	if had, err := os.Stat(copied); err == nil && had.Size() == info.Size() {
		return copied, nil
	}
	temp, err := os.CreateTemp(dir, "")
	if err != nil {
		return "", err
	}
	defer os.Remove(temp.Name())
	_, err = io.Copy(temp, original)
	if err = errors.Join(err, temp.Chmod(0o700), temp.Close()); err != nil {
		return "", err
	}
	return copied, os.Rename(temp.Name(), copied)
}

// RemoveOldPrograms deletes copies that no command has asked for in a day. The
// caller knows that no machine runs.
func (h Home) RemoveOldPrograms() error {
	copies, err := os.ReadDir(h.Local("bin"))
	for _, dir := range copies {
		if info, statErr := dir.Info(); statErr == nil && time.Since(info.ModTime()) > 24*time.Hour {
			err = errors.Join(err, os.RemoveAll(h.Local("bin", dir.Name())))
		}
	}
	return err
}
