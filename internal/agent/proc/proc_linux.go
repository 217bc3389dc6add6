package proc

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"syscall"
)

func procPath(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// read returns nothing for a process that has ended, or is another user's.
func read(pid int, name string) []byte {
	data, _ := os.ReadFile(procPath(pid, name))
	return data
}

// numbersIn returns the names in a folder of /proc that are numbers.
func numbersIn(folder string) (numbers []int) {
	dir, err := os.Open(folder)
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(0) // the process may have just ended
	for _, name := range names {
		if n, err := strconv.Atoi(name); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

// The places of fields in a stat file, counted from after the name.
const (
	statState, statParent, statGroup, statSession = 0, 1, 2, 3
	statFlags, statThreads, statStarted           = 6, 17, 19
	statIgnored, statHandled                      = 30, 31
)

// readStat returns no fields for a process that has ended.
func readStat(pid int, file string) (name string, fields []string) {
	stat := string(read(pid, file))
	opening, closing := strings.IndexByte(stat, '('), strings.LastIndexByte(stat, ')')
	fields = strings.Fields(stat[closing+1:])
	if opening < 0 || len(fields) <= statHandled {
		return "", nil
	}
	return stat[opening+1 : closing], fields
}

func list() []Process {
	const forkedWithoutExec, kernelThread = 0x40, 0x00200000
	var all []Process
	for _, pid := range numbersIn("/proc") {
		name, fields := readStat(pid, "stat")
		if fields == nil || fields[statState] == "X" || fields[statState] == "Z" && fields[statThreads] == "1" {
			continue
		}
		number := func(field int) uint64 {
			n, _ := strconv.ParseUint(fields[field], 10, 64)
			return n
		}
		if number(statFlags)&kernelThread == 0 {
			all = append(all, Process{
				PID: pid, Name: name, parent: int(number(statParent)), group: int(number(statGroup)),
				session: int(number(statSession)),
				started: number(statStarted), stopped: fields[statState] == "T",
				forked:       number(statFlags)&forkedWithoutExec != 0,
				survivesTerm: (number(statIgnored)|number(statHandled))&(1<<(syscall.SIGTERM-1)) != 0,
			})
		}
	}
	return all
}

// environ returns the variables with a NUL before and after each.
func environ(pid int) []byte { return append([]byte{0}, read(pid, "environ")...) }

// program returns the path of a process's executable, and its arguments with a NUL after each.
func program(pid int) (path string, args []byte) {
	path, _ = os.Readlink(procPath(pid, "exe"))
	return path, read(pid, "cmdline")
}

// isStill reports whether every thread of a process has stopped or ended.
func isStill(pid int) bool {
	for _, thread := range numbersIn(procPath(pid, "task")) {
		_, fields := readStat(pid, "task/"+strconv.Itoa(thread)+"/stat")
		if fields != nil && !strings.ContainsAny(fields[statState], "TtZX") {
			return false
		}
	}
	return true
}

// OutOfMemoryKills counts the processes that the kernel has killed for lack of memory, since it booted.
func OutOfMemoryKills() int {
	counters, _ := os.ReadFile("/proc/vmstat") // without it there is no count
	_, rest, _ := bytes.Cut(counters, []byte("\noom_kill "))
	count, _, _ := bytes.Cut(rest, []byte("\n"))
	kills, _ := strconv.Atoi(string(count))
	return kills
}
