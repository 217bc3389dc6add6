package checkpoint

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stint-run/stint/internal/storage/disk"
)

// Restore fills an empty folder from a manifest, checking every chunk. After an
// error the folder is partly filled. progress, unless nil, is told the bytes written.
//
// Nothing is written outside: the manifest's paths were checked, and links are made last.
func Restore(ctx context.Context, objects Objects, m *Manifest, folder string, progress func(done, total int64)) error {
	r := &restorer{folder: folder, progress: progress}
	_, r.total = m.Size()
	pieces, err := r.prepare(m)
	if err != nil {
		return err
	}
	if err := fetch(ctx, objects, pieces, r.write); err != nil {
		return err
	}
	return r.finish(m)
}

type restorer struct {
	folder   string
	progress func(done, total int64)

	mu          sync.Mutex
	done, total int64
}

func (r *restorer) path(e *entry) string { return filepath.Join(r.folder, e.path) }

// prepare creates the folders, and the files that don't consist of exactly one chunk. It returns the pieces of all
// files.
func (r *restorer) prepare(m *Manifest) (pieces []piece, err error) {
	for i := range m.entries {
		e := &m.entries[i]
		if e.kind == kindFolder {
			err = os.Mkdir(r.path(e), 0o700)
		} else if e.kind == kindFile && len(e.chunks) != 1 {
			err = writeFile(r.path(e), os.O_CREATE|os.O_EXCL, func(f *os.File) error { return makeRoom(f, e) })
		}
		if err != nil {
			return nil, err
		}
		pieces = appendPieces(pieces, e)
	}
	return pieces, nil
}

// makeRoom sets a file's size, and preallocates all of it except the chunks of zeros.
func makeRoom(file *os.File, e *entry) error {
	if err := file.Truncate(e.size()); err != nil {
		return err
	}
	var from, at int64
	for _, c := range e.chunks {
		if c.size == chunkSize && c.hash == zerosHash() {
			disk.Reserve(file, from, at-from)
			from = at + chunkSize
		}
		at += int64(c.size)
	}
	disk.Reserve(file, from, at-from)
	return nil
}

func writeFile(path string, flags int, write func(*os.File) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|flags, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(write(file), file.Close())
}

var (
	zeros     [chunkSize]byte
	zerosHash = sync.OnceValue(func() hash { return sha256.Sum256(zeros[:]) })
)

func (r *restorer) write(p piece, data []byte) error {
	write := func(f *os.File) error {
		_, err := f.WriteAt(data, p.at)
		return err
	}
	var err error
	if len(p.file.chunks) == 1 {
		err = writeFile(r.path(p.file), os.O_CREATE|os.O_EXCL, write)
	} else if !bytes.Equal(data, zeros[:len(data)]) { // a sparse file stays sparse
		err = writeFile(r.path(p.file), 0, write)
	}
	if r.progress != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.done += int64(p.size)
		r.progress(r.done, r.total)
	}
	return err
}

// finish creates the links and sets modes and times. It goes backwards, so that a folder is done after its contents.
func (r *restorer) finish(m *Manifest) error {
	for i := len(m.entries) - 1; i >= 0; i-- {
		e := &m.entries[i]
		var err error
		if e.kind == kindLink {
			err = os.Symlink(r.linkTarget(m, e), r.path(e))
		} else {
			err = os.Chmod(r.path(e), e.mode)
		}
		if err != nil {
			return err
		}
		times := []unix.Timespec{unix.NsecToTimespec(time.Now().UnixNano()), unix.NsecToTimespec(e.modTime)}
		if err := unix.UtimesNanoAt(unix.AT_FDCWD, r.path(e), times, unix.AT_SYMLINK_NOFOLLOW); err != nil {
			return &fs.PathError{Op: "set times", Path: r.path(e), Err: err}
		}
	}
	return nil
}

// linkTarget returns a link's target. If the folder is restored to a new path, an absolute link into it is made
// relative.
func (r *restorer) linkTarget(m *Manifest, e *entry) string {
	if target, inside := m.resolve(e); inside && filepath.IsAbs(e.target) && r.folder != m.root {
		if relative, err := filepath.Rel(filepath.Dir(e.path), target); err == nil {
			return relative
		}
	}
	return e.target
}

// Adopt notes that the folder, just restored and not yet touched, holds the
// manifest's files. The next Save then reads only what has changed.
func (m *Manifest) Adopt(folder string) {
	tick := nextTick(folder)
	for i := range m.entries {
		if e := &m.entries[i]; e.kind == kindFile {
			if info, err := os.Lstat(filepath.Join(folder, e.path)); err == nil && stampOf(info).changeTime < tick {
				e.stamp = stampOf(info)
			}
		}
	}
}
