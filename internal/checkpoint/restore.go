package checkpoint

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// Restore fills an empty folder from a manifest, checking every chunk. After an
// error the folder holds a part. Progress, unless nil, is told the bytes written.
//
// Nothing is written outside: the manifest's paths were checked, and links are made last.
func Restore(ctx context.Context, objects Objects, m *Manifest, folder string, progress func(done, total int64)) error {
	r := &restorer{objects: objects, folder: folder, progress: progress}
	_, r.total = m.Size()
	packs, err := r.prepare(m)
	if err != nil {
		return err
	}
	work := make(chan []piece)
	group, ctx := errgroup.WithContext(ctx)
	for range min(transfers, len(packs)) {
		group.Go(func() error {
			var buffers scratch
			for pieces := range work {
				if err := r.unpack(ctx, pieces, &buffers); err != nil {
					return err
				}
			}
			return nil
		})
	}
	group.Go(func() error {
		defer close(work)
		for _, pieces := range spread(packs) {
			select {
			case work <- pieces:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return nil
	})
	if err := group.Wait(); err != nil {
		return err
	}
	return r.finish(m)
}

// spread deals the packs out so that those in hand at one time lie far apart. Neighbours
// belong to the same file, and a file takes one write at a time.
func spread(packs [][]piece) (dealt [][]piece) {
	stride := (len(packs) + transfers - 1) / transfers
	for first := range stride {
		for i := first; i < len(packs); i += stride {
			dealt = append(dealt, packs[i])
		}
	}
	return dealt
}

type restorer struct {
	objects  Objects
	folder   string
	progress func(done, total int64)

	mu          sync.Mutex
	done, total int64
}

// piece is a chunk's place in a file.
type piece struct {
	*chunk
	file *entry
	at   int64
}

type scratch struct{ pack, chunk []byte }

func (r *restorer) path(e *entry) string { return filepath.Join(r.folder, e.path) }

// prepare makes the folders, and the files that are not written in one go. It
// returns the pieces by pack, so that each pack is fetched once.
func (r *restorer) prepare(m *Manifest) ([][]piece, error) {
	var packs [][]piece
	index := map[*pack]int{}
	for i := range m.entries {
		e := &m.entries[i]
		var err error
		if e.kind == kindFolder {
			err = os.Mkdir(r.path(e), 0o700)
		} else if e.kind == kindFile && len(e.chunks) != 1 {
			err = writeFile(r.path(e), os.O_CREATE|os.O_EXCL, func(f *os.File) error { return f.Truncate(e.size()) })
		}
		if err != nil {
			return nil, err
		}
		var at int64
		for _, c := range e.chunks {
			if _, ok := index[c.pack]; !ok {
				index[c.pack] = len(packs)
				packs = append(packs, nil)
			}
			packs[index[c.pack]] = append(packs[index[c.pack]], piece{c, e, at})
			at += int64(c.size)
		}
	}
	return packs, nil
}

func writeFile(path string, flags int, write func(*os.File) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|flags, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(write(file), file.Close())
}

// unpack writes the pieces of one pack. Bad bytes are fetched once more before the
// checkpoint is given up, in case the fault was on the way.
func (r *restorer) unpack(ctx context.Context, pieces []piece, buffers *scratch) error {
	slices.SortStableFunc(pieces, func(a, b piece) int { return cmp.Compare(a.offset, b.offset) })
	done, err := r.unpackOnce(ctx, pieces, buffers)
	if errors.Is(err, ErrDamaged) {
		_, err = r.unpackOnce(ctx, pieces[done:], buffers)
	}
	return err
}

func (r *restorer) unpackOnce(ctx context.Context, pieces []piece, buffers *scratch) (done int, err error) {
	start, end := pieces[0].offset, uint32(0)
	for _, p := range pieces {
		end = max(end, p.offset+p.stored)
	}
	buffers.pack, err = r.objects.Get(ctx, pieces[0].pack.key, int64(start), int64(end-start), buffers.pack)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(buffers.pack) != int(end-start) {
		return 0, damaged("the data of %q is missing", pieces[0].file.path)
	} else if err != nil {
		return 0, err
	}
	var data []byte
	for i, p := range pieces {
		if i == 0 || *p.chunk != *pieces[i-1].chunk {
			if data = buffers.pack[p.offset-start:][:p.stored]; p.stored < p.size {
				buffers.chunk, err = decompressor().DecodeAll(data, buffers.chunk[:0])
				data = buffers.chunk
			}
			if err != nil || len(data) != int(p.size) || sha256.Sum256(data) != p.hash {
				return i, damaged("the data of %q has the wrong hash", p.file.path)
			}
		}
		if err := cmp.Or(ctx.Err(), r.write(p, data)); err != nil {
			return i, err
		}
	}
	return len(pieces), nil
}

var zeros [chunkSize]byte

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

// finish goes backwards, so that a folder gets its time and mode after its contents.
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

// linkTarget makes an absolute link into the folder relative, if the folder has moved.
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
