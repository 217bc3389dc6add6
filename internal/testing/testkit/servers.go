package testkit

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"testing"
)

// Listens reports whether a server takes connections yet.
func Listens(address string) bool {
	conn, err := net.Dial("tcp", address)
	return err == nil && conn.Close() == nil
}

// FreeAddress returns a loopback address that was free a moment ago.
func FreeAddress() string {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	defer func() { _ = listener.Close() }()
	return listener.Addr().String()
}

// Serve starts a program that listens at address, and ends it with the test.
// Its warnings are shown if the test fails.
func Serve(t testing.TB, program *exec.Cmd, address string) (output string) {
	log := Must(os.Create(filepath.Join(t.TempDir(), "log")))
	defer log.Close()
	program.Stdout, program.Stderr, program.SysProcAttr = log, log, &syscall.SysProcAttr{Setpgid: true}
	OK(t, program.Start())
	t.Cleanup(func() {
		// Lambda's emulator ends its function, which is in a group of its own, at this signal.
		OK(t, program.Process.Signal(syscall.SIGTERM))
		_ = program.Wait() // it may say that it was killed
		if t.Failed() {
			t.Logf("%s: %s", program,
				regexp.MustCompile(`(?m)^.*(WARN|ERROR|panic).*\n`).FindAll(Must(os.ReadFile(log.Name())), 20))
		}
	})
	Eventually(t, program.Path, func() bool { return Listens(address) })
	return log.Name()
}

// PeakMegabytes returns the most memory that a process on Linux has had resident.
func PeakMegabytes(pid int) float64 {
	peak := regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(Must(os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))))
	return Must(strconv.ParseFloat(string(peak[1]), 64)) / 1000
}
