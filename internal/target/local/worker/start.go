package worker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"

	"github.com/stint-run/stint/internal/protocol/userapi"
	"github.com/stint-run/stint/internal/protocol/wire"
	"github.com/stint-run/stint/internal/target/local/home"
)

// handoverLimit is how long the last worker may take to leave.
const handoverLimit = 30 * time.Second

var errServed = errors.New("another worker is serving")

// Background is the main function of a process that home.Connect started.
// It tells its parent on standard output that it is ready, or why it is not.
func Background(ctx context.Context, h home.Home) error {
	closeInherited()
	say := func(word string) {
		fmt.Println(word)
		if null, err := os.Open(os.DevNull); err == nil {
			_ = unix.Dup2(int(null.Fd()), unix.Stdout) // close the pipe, since the parent reads until its end
			_ = null.Close()
		}
	}
	program, err := os.Executable()
	if err != nil {
		return err
	}
	lock, err := takeLock(ctx, h)
	if errors.Is(err, errServed) {
		say(home.Ready)
		return nil
	}
	if err == nil {
		defer lock.Close()
		w := &worker{home: h, log: slog.New(slog.NewTextHandler(os.Stderr, nil)), background: true}
		err = w.run(ctx, program, func() { say(home.Ready) })
	}
	if err != nil {
		say(err.Error())
	}
	return err
}

// closeInherited closes the files that the parent's shell left open, such as a pipe whose reader waits for its end.
// Go's own files are marked close-on-exec, and are left open.
func closeInherited() {
	for fd := unix.Stderr + 1; fd < 256; fd++ {
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
}

// Foreground takes over from a background worker, if there is one, and serves until
// ctx ends. It calls ready once it listens, and leaves live tasks to a new background one.
func Foreground(ctx context.Context, h home.Home, logs io.Writer, ready func()) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	var lock *flock.Flock
	err = h.WhileStarting(ctx, func() error {
		if program, err = h.Install(program); err != nil {
			return err
		}
		current := wire.Endpoint{HTTP: home.Client(h.Dial), URL: home.URL}
		for err = errServed; errors.Is(err, errServed); lock, err = takeLock(ctx, h) {
			if _, _, err := current.Do(ctx, http.MethodPost, userapi.LocalRetirePath, nil); wire.Is(err,
				wire.CodeConflict) {
				return err
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	w := &worker{home: h, log: slog.New(slog.NewTextHandler(logs, nil))}
	if err := errors.Join(w.run(ctx, program, ready), lock.Close()); err != nil || !w.leftWork {
		return err
	}
	conn, err := h.Connect(context.WithoutCancel(ctx), program)
	if err != nil {
		return fmt.Errorf("tasks are live, and no worker could be started for them: %w", err)
	}
	return conn.Close()
}

// takeLock takes the worker's lock.
// It waits for a worker that is exiting, and returns errServed if another worker is still serving.
func takeLock(ctx context.Context, h home.Home) (*flock.Flock, error) {
	ctx, cancel := context.WithTimeout(ctx, handoverLimit)
	defer cancel()
	for lock := flock.New(h.Local("worker.lock")); ; {
		if locked, err := lock.TryLock(); locked || err != nil {
			return lock, err
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("a worker holds %s and does not answer", lock.Path())
		case <-time.After(5 * time.Millisecond):
		}
		if h.Answers(ctx) {
			return nil, errServed
		}
	}
}
