package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"
)

// Capture saves a folder as it is at one instant, in the manner of a virtual machine's live migration:
//
//  1. CopyAhead uploads what has changed while the folder's writers go on.
//  2. The caller holds the writers still.
//  3. Look lists the folder, and SetAside copies what still differs.
//  4. The caller lets the writers go.
//  5. Finish uploads what was set aside.
//
// CopyAhead is optional. Close must be called at the end in any case.
type Capture struct {
	*saver
	cancel context.CancelFunc
	// uploaded holds the chunks of every version of a file that is in the bucket.
	uploaded map[stamp][]*chunk

	listing *scan
	spool   spool
	aside   []asideFile
	// unheld lists the files that changed although their writers were supposed to be paused.
	unheld []*entry
}

type asideFile struct {
	*entry
	content *io.SectionReader
}

// Writes holds the inodes of the files that a folder's writers have open or memory-mapped.
type Writes struct{ Open, Mapped map[uint64]bool }

// ErrNoRoom is returned by SetAside if a copy does not fit on the disk and it may not upload the file instead.
var ErrNoRoom = errors.New("there is no room on the disk for a copy of what has changed")

// NewCapture begins a save. The arguments are those of Save. SetAside puts its copies in spoolFolder.
func NewCapture(
	ctx context.Context, objects Objects, prefix string, folder Folder, parent *Manifest, spoolFolder string,
) *Capture {
	ctx, cancel := context.WithCancel(ctx)
	c := &Capture{
		saver: newSaver(ctx, objects, prefix, folder, parent), cancel: cancel, spool: spool{folder: spoolFolder},
	}
	c.uploaded = make(map[stamp][]*chunk, len(c.parent.entries))
	for i := range c.parent.entries {
		c.remember(&c.parent.entries[i])
	}
	return c
}

func (c *Capture) remember(e *entry) {
	if e.stamp != (stamp{}) {
		c.uploaded[e.stamp] = e.chunks
	}
}

// Backlog is what CopyAhead has left for SetAside.
type Backlog struct {
	Files int
	Bytes int64
}

// CopyAhead uploads the changed files that are at rest, meaning closed and last changed before restingSince. It calls
// writes itself, because the files are safe to read only if the open ones are listed at the right moment.
func (c *Capture) CopyAhead(writes func() Writes, restingSince time.Time) (left Backlog, err error) {
	ctx := c.packer.failed
	// A long write sets a file's times only when it begins. If it began before the clock's tick and has not ended, then
	// its file is still open after the tick. So the open files are listed after the tick.
	c.tick = nextTick(c.Path)
	busy := writes()
	if err := c.relist(ctx); err != nil {
		return left, c.uploadFailure(err)
	}
	for i := range c.listing.entries {
		e := c.listing.entries[i] // a copy, since the listing is kept as it was seen
		chunks, known := c.uploaded[e.stamp]
		if e.kind != kindFile || known && c.packer.knowsAll(chunks) && !busy.Mapped[e.stamp.inode] {
			continue
		}
		size := e.stamp.size
		switch err := c.readAtRest(ctx, &e, busy, restingSince); {
		case err == nil:
			c.remember(&e)
		case errors.Is(err, errChanging):
			left.Files++
			left.Bytes += size
		case !vanished(err) && !errors.Is(err, fs.ErrPermission):
			return left, c.uploadFailure(err)
		}
	}
	return left, nil
}

func (c *Capture) readAtRest(ctx context.Context, e *entry, busy Writes, restingSince time.Time) error {
	listed := e.stamp
	if busy.Open[listed.inode] || busy.Mapped[listed.inode] || listed.changeTime > restingSince.UnixNano() {
		return errChanging
	}
	return c.open(e, func(file *os.File) error {
		if e.stamp != listed {
			return errChanging
		}
		return c.readStill(ctx, file, e)
	})
}

// uploadFailure returns the error of an upload that has cut other work short, or else err.
func (c *Capture) uploadFailure(err error) error { return cmp.Or(context.Cause(c.packer.failed), err) }

// Look lists the folder. The writers must be held from before it until after SetAside.
func (c *Capture) Look(ctx context.Context) error {
	c.tick = nextTick(c.Path)
	return c.relist(ctx)
}

// relist lists the folder again, reusing the memory of the last listing.
func (c *Capture) relist(ctx context.Context) (err error) {
	room := c.roomForEntries
	if c.listing != nil {
		room = func() []entry { return c.listing.entries[:0] }
	}
	c.listing, err = c.list(ctx, MaxFiles, room())
	return err
}

// LastChanged is Folder.LastChanged for the last listing of CopyAhead or Look.
func (c *Capture) LastChanged(since time.Time) []string { return c.listing.lastChanged(since) }

// SetAside makes a local copy of each listed file that is not in the bucket. If the disk has no room for a copy and
// mayUpload is set, the file is uploaded at once, which keeps the writers paused for longer.
func (c *Capture) SetAside(ctx context.Context, mappedInodes map[uint64]bool, mayUpload bool) error {
	c.skipped = c.listing.denied
	for i := range c.listing.entries {
		e := &c.listing.entries[i]
		if e.kind != kindFile {
			continue
		}
		// Writes through a memory mapping don't update a file's times.
		mapped := mappedInodes[e.stamp.inode]
		if chunks, known := c.uploaded[e.stamp]; known && !mapped {
			e.chunks = chunks
			continue
		}
		switch err := c.setFileAside(ctx, e, mayUpload); {
		case err == nil && (mapped || e.stamp.changeTime >= c.tick):
			e.stamp = stamp{}
		case err == nil:
		case errors.Is(err, errChanging) || vanished(err) || errors.Is(err, fs.ErrPermission):
			c.unheld = append(c.unheld, e)
		default:
			return c.uploadFailure(err)
		}
	}
	return nil
}

func (c *Capture) setFileAside(ctx context.Context, e *entry, mayUpload bool) error {
	listed := e.stamp
	return c.open(e, func(file *os.File) error {
		if e.stamp != listed {
			return errChanging
		}
		content, err := c.spool.add(ctx, file, listed.size, c.advance)
		if errors.Is(err, ErrNoRoom) && mayUpload {
			e.chunks, err = c.chunks(ctx, file, listed.size, c.packer.failed.Err)
		}
		if err != nil {
			return err
		}
		if info, err := file.Stat(); err != nil || stampOf(info) != listed {
			return cmp.Or(err, errChanging)
		}
		if content != nil {
			c.aside = append(c.aside, asideFile{e, content})
		}
		return nil
	})
}

// Finish uploads what was set aside. It also returns the files that something other than the paused writers has
// changed. Those files are saved one by one, as Save does.
func (c *Capture) Finish() (snapshot *Snapshot, unheld []string, err error) {
	m := &Manifest{root: c.Path, witnesses: c.witnesses}
	if err = c.uploadAside(); err == nil {
		unheld, err = c.readUnheld()
	}
	m.entries = slices.DeleteFunc(c.listing.entries, func(e entry) bool { return e.path == "" })
	for _, denied := range c.listing.denied {
		m.keepMissing(c.parent, denied.Path)
	}
	snapshot, err = c.finish(m, err)
	return snapshot, unheld, err
}

func (c *Capture) uploadAside() (err error) {
	for _, file := range c.aside {
		if file.chunks, err = c.chunks(c.packer.failed, file.content, file.content.Size(),
			func() error { return nil }); err != nil {
			return err
		}
	}
	c.spool.close()
	return nil
}

func (c *Capture) readUnheld() (changed []string, err error) {
	if len(c.unheld) == 0 {
		return nil, nil
	}
	old := filesByPath(c.parent)
	for _, e := range c.unheld {
		name, skipped := e.path, len(c.skipped)
		err := c.fileOrOld(c.packer.failed, e, old[name])
		if err != nil && !vanished(err) {
			return nil, err
		}
		// A file that kept its last saved version is reported as skipped, not as changed.
		if len(c.skipped) == skipped {
			changed = append(changed, name)
			e.stamp = stamp{}
		}
	}
	return changed, nil
}

// Close frees what the capture holds, and ends its uploads.
func (c *Capture) Close() {
	c.cancel()
	_ = c.packer.uploads.Wait() // Finish has returned the error, or the capture is given up
	c.spool.close()
}
