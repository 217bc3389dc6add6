package folder

import (
	"errors"
	"io"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/port/porttest"
	. "github.com/stint-run/stint/internal/testing/testkit"
)

func serve(t *testing.T) *Bucket {
	server := httptest.NewUnstartedServer(nil)
	b := Must(Open(t.TempDir(), "http://"+server.Listener.Addr().String(), []byte("key")))
	server.Config.Handler = b
	server.Start()
	t.Cleanup(server.Close)
	return b
}

func TestBucket(t *testing.T) {
	porttest.Bucket(t, func(t *testing.T) port.Bucket { return serve(t) })
}

func TestAnUploadCutShortLeavesNothing(t *testing.T) {
	b, cut := serve(t), errors.New("cut")
	Is(t, b.put("a/1", io.MultiReader(strings.NewReader("half"), iotest.ErrReader(cut)), 8), cut)
	Equal(t, len(Must(os.ReadDir(b.objects)))+len(Must(os.ReadDir(b.temp))), 0)
}

func TestKeysStayInside(t *testing.T) {
	for _, key := range []string{"../x", "/x", "a/../../x", "", "."} {
		Contains(t, serve(t).Put(t.Context(), key, nil).Error(), "not a key")
	}
}

func TestAnObjectLargerThanTheDiskIsRefusedAtOnce(t *testing.T) {
	Is(t, serve(t).put("a/1", strings.NewReader(""), 1<<60), port.ErrNoSpace)
}
