package proc

import (
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
)

// guardScript reads pairs of lines: the cgroup files to thaw, and the pids to continue. It acts on the last pair when
// its input ends, which happens when the agent exits.
const guardScript = `
while read -r a && read -r b; do switches=$a pids=$b; done
for switch in $switches; do echo 0 >"$switch"; done
[ -z "$pids" ] || kill -CONT $pids
for try in 1 2 3 4 5 6 7 8 9 10; do
  [ -d "$1" ] && ! rmdir "$1" && sleep 0.2 || exit
done
`

// guard is a shell that resumes the paused processes if the agent is killed. An image with no shell gets no guard, and
// needs none, since a pod's processes end with its agent.
type guard struct {
	shell *exec.Cmd
	input io.WriteCloser
}

// watch tells the guard which processes are paused, or are about to be.
func (g *guard) watch(f *freezer, stopped []Process) {
	if g.shell == nil {
		g.start(f.ownFolder())
	}
	var pids []string
	for i := range stopped {
		pids = append(pids, strconv.Itoa(stopped[len(stopped)-1-i].PID))
	}
	if g.input != nil {
		// An error is ignored, since pausing works without the guard.
		_, _ = fmt.Fprintf(g.input, "%s\n%s\n", strings.Join(f.switches(), " "), strings.Join(pids, " "))
	}
}

func (g *guard) start(cgroup string) {
	g.shell = exec.Command("/bin/sh", "-c", guardScript, "stint-guard", cgroup)
	// It has no marker variable and a session of its own, so it does not count as one of the machine's processes.
	g.shell.Dir, g.shell.Env = "/", []string{"PATH=/usr/bin:/bin"}
	g.shell.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if input, err := g.shell.StdinPipe(); err == nil && g.shell.Start() == nil {
		g.input = input
	}
}

func (g *guard) close() {
	if g.input != nil {
		g.input.Close()
		_ = g.shell.Wait() // its exit code tells nothing
	}
}
