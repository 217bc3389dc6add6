package proc

import (
	"bytes"
	"os"
	"strconv"
	"strings"
)

// read returns nothing for a process that has ended, or is another user's.
func read(pid int, name string) []byte {
	data, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/" + name)
	return data
}

func list() []process {
	const kernelThread = 0x00200000
	entries, _ := os.ReadDir("/proc")
	var all []process
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		// After the name: state, parent, group, session, and at 6 the flags, at 17 the threads.
		stat := read(pid, "stat")
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		if len(fields) < 18 || fields[0] == "X" || fields[0] == "Z" && fields[17] == "1" {
			continue
		}
		group, _ := strconv.Atoi(fields[2])
		session, _ := strconv.Atoi(fields[3])
		if flags, _ := strconv.Atoi(fields[6]); flags&kernelThread == 0 {
			all = append(all, process{pid, group, session})
		}
	}
	return all
}

// environ returns the variables with a NUL before and after each.
func environ(pid int) []byte { return append([]byte{0}, read(pid, "environ")...) }

func addMapped(inodes map[uint64]bool, pid int) {
	for line := range bytes.Lines(read(pid, "maps")) {
		// The range, the rights such as rw-s, the offset, the device, the inode.
		if fields := bytes.Fields(line); len(fields) > 4 && len(fields[1]) == 4 && fields[1][1] == 'w' && fields[1][3] == 's' {
			inode, _ := strconv.ParseUint(string(fields[4]), 10, 64)
			inodes[inode] = true
		}
	}
}
