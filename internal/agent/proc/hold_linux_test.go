package proc

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stint-run/stint/internal/protocol/wire"
	. "github.com/stint-run/stint/internal/testing/testkit"
)

func TestMain(m *testing.M) {
	switch os.Getenv("ROLE") {
	case "agent": // It holds a script, and waits to be killed.
		script := NewScript(os.Args[1], os.Args[2] == "true")
		Must(0, command(os.Args[1], os.Args[3], ".").Start())
		Must(script.Hold(context.Background()))
		fmt.Println("held")
		time.Sleep(time.Hour)
	case "threads":
		file := Must(os.OpenFile("count", os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600))
		for range 4 {
			go func() {
				for {
					Must(file.WriteString("x"))
					time.Sleep(time.Millisecond)
				}
			}()
		}
		time.Sleep(time.Hour)
	default:
		m.Run()
	}
}

func command(machine, script, dir string) *exec.Cmd {
	cmd := exec.Command("bash", "-c", script)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), MarkerVariable+"="+machine)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd
}

// start returns once the script has printed a line.
func start(t *testing.T, script string, freezer bool) (s *Script, dir string) {
	s, dir = NewScript(wire.RandomID(), freezer), t.TempDir()
	cmd := command(s.machine, script, dir)
	output := Must(cmd.StdoutPipe())
	OK(t, cmd.Start())
	t.Cleanup(func() {
		Equal(t, s.Family().Kill(), true)
		_ = cmd.Wait()
		s.Close()
		_, err := os.Stat(s.holder.freezer.ownFolder())
		Is(t, err, os.ErrNotExist)
	})
	Must(bufio.NewReader(output).ReadString('\n'))
	return s, dir
}

func size(path string) int64 {
	if info, err := os.Stat(path); err == nil {
		return info.Size()
	}
	return 0
}

func eachWayToHold(t *testing.T, test func(t *testing.T, freezer bool)) {
	t.Parallel()
	t.Run("the freezer, if there is one", func(t *testing.T) { test(t, true) })
	t.Run("signals", func(t *testing.T) { test(t, false) })
}

func TestNothingIsWrittenDuringAHold(t *testing.T) {
	eachWayToHold(t, func(t *testing.T, freezer bool) {
		// Threads, a chain of forks, and a child that has left the family.
		s, dir := start(t, `ROLE=threads `+Must(os.Executable())+` &
			setsid env -i sh -c 'while kill -0 $PPID; do printf x >>count; sleep 0.01; done' 2>/dev/null &
			echo; while :; do (sh -c 'printf x >>count'); done`, freezer)
		for range 10 {
			release := Must(s.Hold(t.Context()))
			held := size(dir + "/count")
			time.Sleep(15 * time.Millisecond) // nothing is to happen, so there is nothing to wait on
			after := size(dir + "/count")
			release()
			Equal(t, after, held)
			Eventually(t, "the script to go on", func() bool { return size(dir+"/count") > held })
		}
		t.Logf("cgroups: %v", s.holder.freezer.switches())
	})
}

func TestAProcessThatWasStoppedStaysSo(t *testing.T) {
	eachWayToHold(t, func(t *testing.T, freezer bool) {
		s, _ := start(t, `sleep 600 & kill -STOP $!; echo; sleep 600`, freezer)
		hasStopped := func() bool {
			return slices.ContainsFunc(s.Family().Members(), func(p Process) bool { return p.stopped })
		}
		Eventually(t, "the stop", hasStopped)
		Must(s.Hold(t.Context()))()
		Eventually(t, "it to be stopped still", hasStopped)
	})
}

func TestAHeldScriptGoesOnIfItsAgentIsKilled(t *testing.T) {
	eachWayToHold(t, func(t *testing.T, freezer bool) {
		machine, dir := wire.RandomID(), t.TempDir()
		agent := exec.Command(Must(os.Executable()), machine, fmt.Sprint(freezer),
			`until [ -e go ]; do sleep 0.01; done; echo on >went`)
		agent.Dir, agent.Env = dir, append(os.Environ(), "ROLE=agent")
		output := Must(agent.StdoutPipe())
		OK(t, agent.Start())
		Must(bufio.NewReader(output).ReadString('\n'))
		WriteFiles(t, dir, map[string]string{"go": ""})
		OK(t, agent.Process.Kill())
		Contains(t, agent.Wait().Error(), "killed")
		Eventually(t, "the script to go on", func() bool { return size(dir+"/went") > 0 })
		Eventually(t, "the cgroup to go", func() bool {
			_, err := os.Stat(findFreezer(machine).ownFolder())
			return err != nil
		})
	})
}

func TestOpenFilesAreThoseOfTheFolderThatAreOpenForWriting(t *testing.T) {
	t.Parallel()
	s, dir := start(t,
		`touch read; exec 3>written 4>>appended 5<>both 6<read 7>/dev/null 2>errors; echo; kill -STOP $$`, false)
	var got []string
	for _, open := range s.OpenFiles(dir) {
		got = append(got, fmt.Sprint(open.Path, " ", open.Appends, open.Reads, open.IsStderr))
	}
	Equal(t, got, []string{
		"errors false false true", "written false false false", "appended true false false", "both false true false",
	})
}
