package proc

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	. "github.com/stint-run/stint/internal/testing/testkit"
)

func names(processes []Process) string {
	var all []string
	for _, p := range processes {
		all = append(all, p.Name)
	}
	slices.Sort(all)
	return strings.Join(all, " ")
}

// trainer is a program with a forked worker. Perl stands in for Python, since every Linux with git has it.
func trainer(handler string) string {
	return `perl -e '$0 = "trainer"; fork or do { $0 = "worker"; sleep 600 }; $SIG{TERM} = ` + handler +
		`; $| = 1; print "\n"; sleep 600 while 1'`
}

func planFor(t *testing.T, script, want string) (*Script, *Shutdown) {
	t.Parallel()
	s, _ := start(t, script, false)
	Eventually(t, want, func() bool { return names(s.Family().Members()) == want })
	return s, s.NewShutdown()
}

func TestWorkersReadersAndLaunchersWaitForAProgramThatHandlesTheSignal(t *testing.T) {
	s, plan := planFor(t, `(sleep 600; :) & timeout 600 `+trainer("sub {}")+` | tee log`,
		"bash bash sleep tee timeout trainer worker")
	first := plan.Due(false)
	Equal(t, names(first), "bash bash sleep trainer")
	plan.Terminate(first)
	Equal(t, names(plan.Due(false)), "")
	Equal(t, names(plan.Due(true)), "tee timeout worker")

	members := s.Family().Members()
	members[slices.IndexFunc(members, func(p Process) bool { return p.Name == "trainer" })].Signal(syscall.SIGKILL)
	Eventually(t, "the worker's turn", func() bool { return names(plan.Due(false)) == "worker" })
	plan.Terminate(plan.Due(false))
	// The reader ends by itself, with all that was written.
	Eventually(t, "the end", func() bool { return len(plan.Due(false)) == 0 && plan.Done() })
}

func TestWorkersGoWithAProgramThatTheSignalEnds(t *testing.T) {
	_, plan := planFor(t, trainer(`"DEFAULT"`)+"; :", "bash trainer worker")
	Equal(t, names(plan.Due(false)), "bash trainer worker")
}
