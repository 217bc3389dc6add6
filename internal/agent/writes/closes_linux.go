package writes

import (
	"encoding/binary"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// closeWatcher detects when a file that is open for writing is closed. Polling alone can't distinguish a file that
// stayed open from one that was closed and reopened between two looks. If this user has no inotify instance left, it
// detects nothing.
type closeWatcher struct {
	fd     int
	events *os.File
	reader sync.WaitGroup
	heard  chan struct{}

	mu sync.Mutex
	// watches records, for each watch, whether its file was closed since the last call of closed.
	watches map[int]bool
}

func newCloseWatcher() *closeWatcher {
	return &closeWatcher{fd: -1, watches: map[int]bool{}, heard: make(chan struct{}, 1)}
}

// add returns a number for the file, which is negative if it can't be watched. Only one goroutine at a time calls it.
func (c *closeWatcher) add(path string) int {
	if c.events == nil { // created only when needed, since closing an inotify instance is slow
		var err error
		if c.fd, err = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK); err != nil {
			return -1
		}
		c.events = os.NewFile(uintptr(c.fd), "inotify")
		c.reader.Go(c.read)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	watch, err := unix.InotifyAddWatch(c.fd, path, unix.IN_CLOSE_WRITE|unix.IN_DONT_FOLLOW)
	if err == nil {
		c.watches[watch] = false
	}
	return watch
}

func (c *closeWatcher) remove(watch int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, known := c.watches[watch]; known {
		delete(c.watches, watch)
		_, _ = unix.InotifyRmWatch(c.fd, uint32(watch)) // it fails if the file was deleted, which removes the watch too
	}
}

func (c *closeWatcher) read() {
	buffer := make([]byte, 256*unix.SizeofInotifyEvent)
	for {
		n, err := c.events.Read(buffer)
		if err != nil {
			return
		}
		// An event for a watched file carries no name, so all have the same size. It begins with the watch and the
		// mask.
		for at := 0; at < n; at += unix.SizeofInotifyEvent {
			if binary.NativeEndian.Uint32(buffer[at+4:])&unix.IN_CLOSE_WRITE != 0 {
				c.note(int(binary.NativeEndian.Uint32(buffer[at:])))
			}
		}
	}
}

func (c *closeWatcher) note(watch int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, known := c.watches[watch]; known {
		c.watches[watch] = true
		select {
		case c.heard <- struct{}{}:
		default:
		}
	}
}

// closed reports whether the file was closed since the last call.
func (c *closeWatcher) closed(watch int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	closed := c.watches[watch]
	if closed {
		c.watches[watch] = false
	}
	return closed
}

// next returns a channel that signals the next close of any watched file.
func (c *closeWatcher) next() <-chan struct{} {
	select {
	case <-c.heard:
	default:
	}
	return c.heard
}

func (c *closeWatcher) close() {
	if c.events != nil {
		c.events.Close()
		c.reader.Wait()
	}
}
