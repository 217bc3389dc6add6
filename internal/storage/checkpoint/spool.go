package checkpoint

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/stint-run/stint/internal/storage/disk"
)

const (
	// blockSize is a multiple of the block size of every file system that has reflinks. A reflink must start at a block
	// boundary.
	blockSize = 64 << 10
	// A copy is made only if it leaves the script as much free space as the spool takes, plus spareRoom.
	spareRoom = 64 << 20
	// copyStep is how many bytes are copied between checks for cancellation.
	copyStep = 64 << 20
)

// spool holds copies of files, one after another in a single unlinked file, so that a crash leaves nothing behind.
type spool struct {
	folder string
	file   *os.File
	// end is the offset of the next copy. copied counts the bytes that take disk space, which reflinks don't.
	end, copied int64
}

// add copies a file into the spool, by a reflink where the disk supports them. It reports the copied bytes to progress.
func (s *spool) add(ctx context.Context, from *os.File, size int64, progress func(int64)) (*io.SectionReader, error) {
	err := s.open()
	if err == nil && (size < blockSize || !s.clone(from)) {
		err = s.copy(ctx, from, size, progress)
	}
	if disk.IsFull(err) {
		return nil, ErrNoRoom
	} else if err != nil {
		return nil, err
	}
	s.end += size
	return io.NewSectionReader(s.file, s.end-size, size), nil
}

func (s *spool) open() (err error) {
	if s.file != nil {
		return nil
	}
	if s.file, err = os.CreateTemp(s.folder, "spool-"); err != nil {
		return err
	}
	return os.Remove(s.file.Name())
}

func (s *spool) clone(from *os.File) bool {
	at := (s.end + blockSize - 1) / blockSize * blockSize
	if disk.Clone(s.file, at, from) != nil {
		return false
	}
	s.end = at
	return true
}

func (s *spool) copy(ctx context.Context, from *os.File, size int64, progress func(int64)) error {
	if disk.Free(s.folder) < uint64(s.copied+2*size+spareRoom) {
		return ErrNoRoom
	}
	_, err := s.file.Seek(s.end, io.SeekStart)
	for left := size; left > 0 && err == nil; left -= copyStep {
		if err = ctx.Err(); err == nil {
			_, err = io.CopyN(s.file, from, min(left, copyStep))
			progress(min(left, copyStep))
		}
	}
	if errors.Is(err, io.EOF) {
		err = errChanging
	}
	if err != nil {
		return errors.Join(err, s.file.Truncate(s.end))
	}
	s.copied += size
	return nil
}

func (s *spool) close() {
	if s.file != nil {
		s.file.Close()
		s.file = nil
	}
}
