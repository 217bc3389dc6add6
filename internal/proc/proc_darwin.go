package proc

import (
	"os"

	"golang.org/x/sys/unix"
)

func list() []process {
	const zombie = 5
	infos, _ := unix.SysctlKinfoProcSlice("kern.proc.uid", os.Getuid())
	var all []process
	for i := range infos {
		pid := int(infos[i].Proc.P_pid)
		if session, err := unix.Getsid(pid); err == nil && infos[i].Proc.P_stat != zombie {
			all = append(all, process{pid, int(infos[i].Eproc.Pgid), session})
		}
	}
	return all
}

// environ returns the arguments and variables, with a NUL before and after each.
func environ(pid int) []byte {
	data, _ := unix.SysctlRaw("kern.procargs2", pid)
	return data
}

// addMapped finds nothing: macOS shows mappings only through libproc, which needs cgo.
func addMapped(map[uint64]bool, int) {}
