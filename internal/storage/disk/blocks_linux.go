package disk

import (
	"os"

	"golang.org/x/sys/unix"
)

// Clone puts all of from into a file at an offset, as a reflink: the two share their blocks
// until one is written. It fails on a file system that has no reflinks, such as ext4.
func Clone(to *os.File, at int64, from *os.File) error {
	return unix.IoctlFileCloneRange(int(to.Fd()),
		&unix.FileCloneRange{Src_fd: int64(from.Fd()), Dest_offset: uint64(at)})
}

// Reserve preallocates the blocks of a part of a file that is about to be written. Writing then takes about half the
// CPU. It is only a hint, so it ignores errors: if the disk is full, the writes report that.
func Reserve(file *os.File, at, size int64) { _ = unix.Fallocate(int(file.Fd()), 0, at, size) }
