package secrets

import (
	"os"
	"testing"

	"github.com/stint-run/stint/internal/port/porttest"
	. "github.com/stint-run/stint/internal/testing/testkit"
)

func TestSecrets(t *testing.T) {
	f := Folder(t.TempDir())
	porttest.Secrets(t, f)
	Equal(t, Must(os.Stat(f.path("one2"))).Mode(), 0o600)
}
