package checkpoint

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/stint-run/stint/internal/testing/testkit"
)

func TestWhatMayNotBeReadStaysAsItWasSaved(t *testing.T) {
	s := newSeries(t, map[string]string{"closed/inner": "kept", "lock": "kept", "result": "old"})
	s.save()
	WriteFiles(t, s.Path, map[string]string{"lock": "unseen", "result": "new"})
	for _, err := range []error{
		os.Chmod(s.at("closed"), 0), os.Chmod(s.at("lock"), 0), os.Chmod(filepath.Dir(s.Path), 0o755),
	} {
		OK(t, err)
	}
	// Root may read anything, so it becomes nobody. For any other user these calls do nothing.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	OK(t, unix.Setfsuid(65534))
	snapshot, err := Save(t.Context(), s.bucket, "t/d/2/", s.Folder, s.last)
	OK(t, unix.Setfsuid(os.Getuid()))
	OK(t, err)
	Equal(t, fmt.Sprint(snapshot.Skipped),
		"[could not save closed: permission denied could not save lock: permission denied]")
	Equal(t, paths(snapshot.Manifest), "closed lock result closed/inner")
	s.key, s.sum, err = snapshot.Seal(t.Context())
	OK(t, err)
	Equal(t, s.restored("lock")+s.restored("result"), "keptnew")
}
