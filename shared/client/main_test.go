package client_test

import (
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/gofrs/flock"

	. "github.com/stint-run/stint/internal/testing/testkit"
)

// TestMain gives the examples the stint program and a home, and waits for their worker to go.
func TestMain(m *testing.M) {
	dir := Must(os.MkdirTemp("", "stint-examples"))
	defer os.RemoveAll(dir)
	for name, value := range map[string]string{
		"PATH": dir + ":" + os.Getenv("PATH"), "STINT_HOME": dir, "TMPDIR": dir, "CGO_ENABLED": "0",
	} {
		Must(0, os.Setenv(name, value))
	}
	if out, err := exec.Command("go", "build", "-o", dir, "../../cmd/stint").CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%v\n%s", err, out))
	}
	m.Run()
	lock := flock.New(dir + "/local/worker.lock")
	_ = lock.Lock() // there is none if no example ran
	defer lock.Close()
}
