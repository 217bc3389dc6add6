package checkpoint

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

var errChanging = errors.New("it keeps changing")

// file fills in an entry's chunks. It reads the file unless it is unchanged from old.
func (s *saver) file(ctx context.Context, e, old *entry) error {
	if old != nil && old.stamp == e.stamp && !s.Mapped[e.stamp.inode] && s.packer.knowsAll(old.chunks) {
		e.chunks = old.chunks
		s.advance(e.stamp.size)
		return nil
	}
	done, listed := s.done, e.stamp
	for range tries {
		s.done = done
		err := s.open(e, func(file *os.File) error { return s.readStill(ctx, file, e) })
		if !errors.Is(err, errChanging) {
			return err
		}
	}
	return s.open(e, func(file *os.File) error {
		if e.stamp.inode != listed.inode || e.stamp.size <= listed.size {
			return errChanging
		}
		return s.readGrowing(ctx, file, e, old)
	})
}

// open opens an entry's file and calls read. It first updates the entry from the open file, which may have replaced the
// one that was listed.
func (s *saver) open(e *entry, read func(*os.File) error) error {
	// Should a link or a pipe have taken the file's place, it is neither followed nor waited for.
	file, err := os.OpenFile(filepath.Join(s.Path, e.path), os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return fs.ErrNotExist
	}
	e.mode, e.modTime, e.stamp = info.Mode()&keptModeBits, info.ModTime().UnixNano(), stampOf(info)
	return read(file)
}

// chunks reads and stores the first size bytes of a file. It calls check after reading each chunk, and stops if that
// fails.
func (s *saver) chunks(
	ctx context.Context, file io.ReaderAt, size int64, check func() error,
) (chunks []*chunk, err error) {
	for at := int64(0); at < size; at += chunkSize {
		n, err := file.ReadAt(s.packer.space()[:min(size-at, chunkSize)], at)
		if errors.Is(err, io.EOF) {
			err = errChanging
		}
		if err = cmp.Or(ctx.Err(), err, check()); err != nil {
			return nil, err
		}
		chunks = append(chunks, s.packer.add(n))
		s.advance(int64(n))
	}
	return chunks, nil
}

// readStill reads a file that is expected not to change, and returns errChanging as soon as it does.
func (s *saver) readStill(ctx context.Context, file *os.File, e *entry) (err error) {
	if s.Mapped[e.stamp.inode] {
		return s.readTwice(ctx, file, e)
	}
	e.chunks, err = s.chunks(ctx, file, e.stamp.size, func() error {
		// The change time is not compared: it moves when another file is renamed over this one, although the open file
		// stays intact.
		now, err := file.Stat()
		if err == nil && (now.Size() != e.stamp.size || now.ModTime().UnixNano() != e.modTime) {
			return errChanging
		}
		return err
	})
	if err == nil && e.stamp.changeTime >= s.tick {
		e.stamp = stamp{}
	}
	return err
}

// witness is a fingerprint of what was once the end of a file. If it still matches, the file has only been appended to.
type witness struct {
	at, size int64
	hash     hash
}

func (s *saver) witnessOf(file *os.File, at, size int64) witness {
	data := s.packer.space()[:size]
	n, _ := file.ReadAt(data, at) // a failed read matches nothing
	return witness{at, size, sha256.Sum256(data[:n])}
}

// readGrowing saves a growing file, such as a log or a table of results, up to its present size, because such a file
// never stops changing. A model that is being written out grows too, and half a model must not replace a whole one. So
// the file must be a continuation of its saved version, or of what the last save saw.
func (s *saver) readGrowing(ctx context.Context, file *os.File, e, old *entry) error {
	size := e.stamp.size
	before, known := s.parent.witnesses[e.path]
	if old != nil && len(old.chunks) > 0 {
		last := old.chunks[len(old.chunks)-1]
		before, known = witness{old.size() - int64(last.size), int64(last.size), last.hash}, true
	}
	if !s.AtRest && (!known || s.witnessOf(file, before.at, before.size) != before) {
		s.witnesses[e.path] = s.witnessOf(file, max(size-chunkSize, 0), min(size, chunkSize))
		return errChanging
	}
	return s.readTwice(ctx, file, e)
}

// readTwice reads a file whose timestamps can't show whether it changed. If both readings agree on every chunk, then
// the file had exactly that content at an instant between them.
func (s *saver) readTwice(ctx context.Context, file *os.File, e *entry) (err error) {
	size, goOn := e.stamp.size, func() error { return nil }
	if e.chunks, err = s.chunks(ctx, file, size, goOn); err != nil {
		return err
	}
	again, err := s.chunks(ctx, file, size, goOn)
	e.stamp = (stamp{})
	if err == nil && !slices.Equal(e.chunks, again) {
		return errChanging
	}
	return err
}
