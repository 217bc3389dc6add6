package proc

import (
	"bytes"
	"encoding/binary"

	"golang.org/x/sys/unix"
)

func list() []process {
	const zombie = 5
	infos, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	var all []process
	for i := range infos {
		pid := int(infos[i].Proc.P_pid)
		if session, err := unix.Getsid(pid); err == nil && infos[i].Proc.P_stat != zombie {
			all = append(all, process{pid, int(infos[i].Eproc.Pgid), session})
		}
	}
	return all
}

// environ returns the variables, with a NUL before and after each.
func environ(pid int) []byte {
	data, _ := unix.SysctlRaw("kern.procargs2", pid)
	if len(data) < 4 {
		return nil
	}
	// The number of arguments, the program's path, padding, the arguments, the variables.
	_, rest, _ := bytes.Cut(data[4:], []byte{0})
	rest = bytes.TrimLeft(rest, "\x00")
	for range binary.NativeEndian.Uint32(data) {
		_, rest, _ = bytes.Cut(rest, []byte{0})
	}
	return append([]byte{0}, rest...)
}

// addMapped finds nothing: macOS shows mappings only through libproc, which needs cgo.
func addMapped(map[uint64]bool, int) {}
