package proc

import (
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
)

// guardScript reads pairs of lines, and acts on the last when its input ends. That is when the agent has gone.
const guardScript = `
while read -r a && read -r b; do switches=$a pids=$b; done
for switch in $switches; do echo 0 >"$switch"; done
[ -z "$pids" ] || kill -CONT $pids
for try in 1 2 3 4 5 6 7 8 9 10; do
  [ -d "$1" ] && ! rmdir "$1" && sleep 0.2 || exit
done
`

// guard is a shell that lets held processes go if the agent is killed. An image with
// no shell gets none, and does not need one: a pod's processes end with its agent.
type guard struct {
	shell *exec.Cmd
	input io.WriteCloser
}

// watch says what is held, or is about to be.
func (g *guard) watch(f *freezer, stopped []Process) {
	if g.shell == nil {
		g.start(f.ownFolder())
	}
	var pids []string
	for i := range stopped {
		pids = append(pids, strconv.Itoa(stopped[len(stopped)-1-i].PID))
	}
	if g.input != nil {
		// holding works without it
		_, _ = fmt.Fprintf(g.input, "%s\n%s\n", strings.Join(f.switches(), " "), strings.Join(pids, " "))
	}
}

func (g *guard) start(cgroup string) {
	g.shell = exec.Command("/bin/sh", "-c", guardScript, "stint-guard", cgroup)
	// With no marker and a session of its own, it is none of the machine's processes.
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
