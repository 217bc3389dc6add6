package vm

import (
	"os"
	"testing"

	. "github.com/stint-run/stint/internal/testing/testkit"
)

func TestAPodsScriptsFindTheDriverAfterTheImagesOwnPaths(t *testing.T) {
	root := t.TempDir()
	t.Setenv("PATH", "/image")
	t.Setenv("LD_LIBRARY_PATH", "")
	OK(t, findDriver(root))
	Equal(t, os.Getenv("PATH"), "/image")
	WriteFiles(t, root, map[string]string{"bin/nvidia-smi": "", "lib64/libcuda.so": ""})
	OK(t, findDriver(root))
	Equal(t, os.Getenv("PATH")+" "+os.Getenv("LD_LIBRARY_PATH"), "/image:"+root+"/bin "+root+"/lib64")
}
