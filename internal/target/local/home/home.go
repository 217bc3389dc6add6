// Package home knows the layout of STINT_HOME, and how to reach the worker that lives there.
package home

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// Variable names the folder. The default is ~/.stint.
const Variable = "STINT_HOME"

// URL stands for the worker in requests and grants. It is never looked up: the
// transports of this package dial the worker's socket.
const URL = "http://stint.invalid"

// Home is the absolute path of STINT_HOME.
type Home string

// Find returns the home at dir, or if that is empty the one that the environment names.
func Find(dir string) (Home, error) {
	if dir == "" {
		dir = os.Getenv(Variable)
	}
	if dir == "" {
		user, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("set %s: %w", Variable, err)
		}
		dir = filepath.Join(user, ".stint")
	}
	dir, err := filepath.Abs(dir)
	return Home(dir), err
}

// Config is the local deployment's configuration.
func (h Home) Config() string { return filepath.Join(string(h), "config.yaml") }

// Targets is the list of named targets.
func (h Home) Targets() string { return filepath.Join(string(h), "targets.json") }

// Local is a path in the folder of the local target, which only this user can enter.
func (h Home) Local(names ...string) string {
	return filepath.Join(append([]string{string(h), "local"}, names...)...)
}

// Log is where the worker and the agents write about themselves.
func (h Home) Log() string { return h.Local("worker.log") }

func (h Home) socket() string { return h.Local("worker.sock") }

// Prepare makes the local target's folder, and closes it to other users.
func (h Home) Prepare() error {
	if err := os.MkdirAll(h.Local(), 0o700); err != nil {
		return err
	}
	return os.Chmod(h.Local(), 0o700)
}

// Environ is what the worker and its machines inherit: enough to find programs,
// and none of the caller's credentials.
func (h Home) Environ() []string {
	env := []string{Variable + "=" + string(h)}
	for _, entry := range os.Environ() {
		switch name, _, _ := strings.Cut(entry, "="); name {
		case "PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LC_ALL", "LC_CTYPE", "TZ":
			env = append(env, entry)
		}
	}
	return env
}

// withSocket calls use with a path to the socket that fits a socket address, which
// has room for about 100 bytes.
func (h Home) withSocket(use func(path string) error) error {
	if len(h.socket()) < 100 {
		return use(h.socket())
	}
	dir, err := os.MkdirTemp("/tmp", "stint-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := os.Symlink(h.Local(), filepath.Join(dir, "local")); err != nil {
		return err
	}
	return use(Home(dir).socket())
}

// Dial connects to the worker, if one is running.
func (h Home) Dial(ctx context.Context) (conn net.Conn, err error) {
	err = h.withSocket(func(path string) error {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
		return err
	})
	return conn, err
}

// Answers reports whether a worker is listening.
func (h Home) Answers(ctx context.Context) bool {
	conn, err := h.Dial(ctx)
	return err == nil && conn.Close() == nil
}

// Listen opens the worker's socket. The caller holds the worker's lock.
func (h Home) Listen() (listener net.Listener, err error) {
	// Remove the last worker's socket. If that fails, net.Listen reports it.
	_ = os.Remove(h.socket())
	err = h.withSocket(func(path string) error {
		listener, err = net.Listen("unix", path)
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(h.socket(), 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// Client returns an HTTP client whose every connection is made by dial.
func Client(dial func(context.Context) (net.Conn, error)) *http.Client {
	return &http.Client{Transport: &http.Transport{
		DialContext:         func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
		MaxIdleConnsPerHost: 16,
		IdleConnTimeout:     time.Minute,
		DisableCompression:  true,
	}}
}
