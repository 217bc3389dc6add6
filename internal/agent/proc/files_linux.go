package proc

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"syscall"
)

// descriptors returns what a process has open.
func descriptors(pid int) (all []descriptor) {
	for _, fd := range numbersIn(procPath(pid, "fd")) {
		if target, err := os.Readlink(procPath(pid, "fd/"+strconv.Itoa(fd))); err == nil {
			all = append(all, descriptor{fd, target})
		}
	}
	return all
}

// openFlags returns the flags that a descriptor was opened with, or those for reading if it has been closed.
func openFlags(pid, fd int) int {
	_, rest, _ := strings.Cut(string(read(pid, "fdinfo/"+strconv.Itoa(fd))), "flags:")
	octal, _, _ := strings.Cut(rest, "\n")
	flags, _ := strconv.ParseUint(strings.TrimSpace(octal), 8, 31)
	return int(flags)
}

// inodeOf returns 0 for a descriptor that has been closed.
func inodeOf(pid, fd int) uint64 {
	var stat syscall.Stat_t
	_ = syscall.Stat(procPath(pid, "fd/"+strconv.Itoa(fd)), &stat)
	return stat.Ino
}

func addMapped(inodes map[uint64]bool, pid int) {
	for line := range bytes.Lines(read(pid, "maps")) {
		// The range, the rights such as rw-s, the offset, the device, the inode.
		_, rest, _ := bytes.Cut(line, []byte(" "))
		if len(rest) < 4 || rest[1] != 'w' || rest[3] != 's' {
			continue
		}
		if fields := bytes.Fields(rest); len(fields) > 3 {
			inode, _ := strconv.ParseUint(string(fields[3]), 10, 64)
			inodes[inode] = true
		}
	}
}
