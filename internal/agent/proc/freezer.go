package proc

import (
	"bytes"
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// freezer pauses processes with the freezer of cgroup v2, which they can't notice. It moves them from the caller's
// cgroup to a child of it. A nil freezer accepts no process.
type freezer struct {
	// mount is where the cgroup file system is mounted. home, the caller's cgroup, and own, the child that the freezer
	// creates, are paths below it.
	mount, home, own string
	// cgroups lists the cgroups to freeze: own once it exists, and the container's if there is one.
	cgroups []string
}

// findFreezer returns nil if there is no cgroup v2.
func findFreezer(machine string) *freezer {
	home := cgroupOf(os.Getpid())
	for _, mount := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
		_, err := os.Stat(path.Join(mount, home, "cgroup.controllers"))
		if err == nil && home != "" && !strings.ContainsAny(home, " \t") { // the guard splits paths at spaces
			return &freezer{mount: mount, home: home, own: path.Join(home, machine)}
		}
	}
	return nil
}

func cgroupOf(pid int) string {
	lines, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid)) // it may have just ended
	for line := range strings.Lines(string(lines)) {
		if cgroup, unified := strings.CutPrefix(line, "0::"); unified {
			return strings.TrimSuffix(cgroup, "\n")
		}
	}
	return ""
}

func (f *freezer) file(cgroup, name string) string { return path.Join(f.mount, cgroup, name) }

func (f *freezer) write(cgroup, name, value string) bool {
	file, err := os.OpenFile(f.file(cgroup, name), os.O_WRONLY, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	_, err = file.WriteString(value)
	return err == nil
}

// containerCgroup matches the last name of a Docker container's cgroup, under either of its drivers.
var containerCgroup = regexp.MustCompile(`^(docker-)?[0-9a-f]{64}(\.scope)?$`)

// take tries to put a process in a frozen cgroup, and reports whether it is now in one. It calls added before it
// freezes a new cgroup.
func (f *freezer) take(pid int, added func()) bool {
	if f == nil {
		return false
	}
	switch cgroup := cgroupOf(pid); {
	case slices.Contains(f.cgroups, cgroup):
		return true
	case cgroup == f.home:
		_ = os.Mkdir(f.file(f.own, ""), 0o755) // it may exist already; any other failure shows in the next line
		return f.add(f.own, added) && f.write(f.own, "cgroup.procs", strconv.Itoa(pid))
	default:
		// A container's processes must stay in its cgroup, which gives them their devices.
		return containerCgroup.MatchString(path.Base(cgroup)) && !strings.HasPrefix(f.home, cgroup) &&
			f.add(cgroup, added)
	}
}

func (f *freezer) add(cgroup string, added func()) bool {
	if slices.Contains(f.cgroups, cgroup) {
		return true
	}
	f.cgroups = append(f.cgroups, cgroup)
	added()
	if !f.write(cgroup, "cgroup.freeze", "1") {
		f.cgroups = f.cgroups[:len(f.cgroups)-1]
		return false
	}
	return true
}

// leaveOut moves a process back to where it came from.
func (f *freezer) leaveOut(pid int) {
	if f != nil && slices.Contains(f.cgroups, cgroupOf(pid)) {
		f.write(f.home, "cgroup.procs", strconv.Itoa(pid))
	}
}

// switches returns the files that freeze and thaw the cgroups.
func (f *freezer) switches() (files []string) {
	if f == nil {
		return nil
	}
	for _, cgroup := range f.cgroups {
		files = append(files, f.file(cgroup, "cgroup.freeze"))
	}
	return files
}

func (f *freezer) set(value string) {
	if f != nil {
		// A cgroup that can't be written has gone, with its processes.
		f.cgroups = slices.DeleteFunc(f.cgroups, func(cgroup string) bool {
			return !f.write(cgroup, "cgroup.freeze", value)
		})
	}
}

func (f *freezer) freeze() { f.set("1") }

func (f *freezer) thaw() { f.set("0") }

func (f *freezer) isFrozen() bool {
	return f == nil || !slices.ContainsFunc(f.cgroups, func(cgroup string) bool {
		events, _ := os.ReadFile(f.file(cgroup, "cgroup.events")) // one that has gone has no processes
		return bytes.Contains(events, []byte("frozen 0"))
	})
}

// ownFolder is the cgroup that the freezer makes.
func (f *freezer) ownFolder() string {
	if f == nil {
		return ""
	}
	return f.file(f.own, "")
}

// remove moves the processes that have outlived their script back to the caller's cgroup, and deletes the freezer's
// own.
func (f *freezer) remove() {
	if f == nil {
		return
	}
	left, _ := os.ReadFile(f.file(f.own, "cgroup.procs")) // it may never have been made
	for pid := range strings.FieldsSeq(string(left)) {
		f.write(f.home, "cgroup.procs", pid)
	}
	_ = os.Remove(f.ownFolder()) // the guard tries again
}
