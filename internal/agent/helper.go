package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
)

// HelperName is the name under which the agent's program is $STINT_CHECKPOINT. A
// program that runs the agent calls RunHelper when it is started by this name.
const HelperName = "stint-checkpoint"

const (
	helperSocket = "checkpoint.sock"
	committed    = "committed"
)

// RunHelper asks the agent beside the helper at path for a checkpoint, and returns
// the exit code: 0 once one is committed.
func RunHelper(path string, stderr io.Writer) int {
	conn, err := net.Dial("unix", filepath.Join(filepath.Dir(path), helperSocket))
	if err == nil {
		defer conn.Close()
		var answer []byte
		if answer, err = io.ReadAll(conn); string(answer) == committed {
			return 0
		} else if len(answer) > 0 {
			err = errors.New(string(answer))
		} else if err == nil {
			err = errors.New("the agent has stopped")
		}
	}
	_, _ = fmt.Fprintln(stderr, "stint: the checkpoint failed:", err)
	return 1
}

// serve installs the helper, and answers it until stopped.
func (s *saver) serve(ctx context.Context) (stop func(), err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	if err := os.Symlink(self, filepath.Join(s.host.Dir, HelperName)); err != nil {
		return nil, err
	}
	listener, err := net.Listen("unix", filepath.Join(s.host.Dir, helperSocket))
	if err != nil {
		return nil, err
	}
	wanted, cancel := context.WithCancel(ctx)
	var loop sync.WaitGroup
	loop.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			s.answerHelper(ctx, wanted, conn)
		}
	})
	return func() {
		cancel()
		_ = listener.Close()
		loop.Wait()
	}, nil
}

// answerHelper gives the checkpoint up if the helper dies: the script then no longer
// waits, and its files may no longer agree.
func (s *saver) answerHelper(ctx, wanted context.Context, conn net.Conn) {
	defer conn.Close()
	wanted, cancel := context.WithCancel(wanted)
	defer cancel()
	go func() {
		_, _ = io.Copy(io.Discard, conn) // it ends when either side closes
		cancel()
	}()
	s.clock.set(func(s *clockState) { s.awaitsCheckpoint = true })
	defer s.clock.set(func(s *clockState) { s.awaitsCheckpoint = false })
	answer := committed
	if err := s.save(ctx, wanted, requested); err != nil {
		answer = err.Error()
	}
	_, _ = io.WriteString(conn, answer) // the helper may have been killed
}
