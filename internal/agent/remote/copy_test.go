package remote

import (
	"bytes"
	"encoding/gob"
	"io"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/stint-run/stint/internal/protocol/agentapi"
	. "github.com/stint-run/stint/internal/testing/testkit"
)

// startCopier returns a function that reads reports until one is wanted, or else returns the last.
func startCopier(
	t *testing.T, job agentapi.Copy,
) (until func(wanted func(agentapi.CopyReport) bool) agentapi.CopyReport) {
	var in bytes.Buffer
	OK(t, gob.NewEncoder(&in).Encode(job))
	out, writer := io.Pipe()
	t.Cleanup(func() { _ = out.Close() })
	go func() {
		_ = serve(t.Context(), &in, writer, time.Tick(time.Millisecond), quick)
		_ = writer.Close()
	}()
	reports := gob.NewDecoder(out)
	return func(wanted func(agentapi.CopyReport) bool) (last agentapi.CopyReport) {
		for deadline := time.Now().Add(Patience); time.Now().Before(deadline); {
			var report agentapi.CopyReport
			if reports.Decode(&report) != nil {
				break
			}
			last = report
			if wanted(report) {
				break
			}
		}
		return last
	}
}

func theEnd(agentapi.CopyReport) bool { return false }

func TestReportsShowProgressAndWhatIsWaitedOut(t *testing.T) {
	goOn := make(chan struct{})
	server := newServer(t, smallSite())
	server.fail("GET /set/a", cut(digits, 4), answer(503, ""), func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-goOn:
			content(digits)(w, r)
		case <-r.Context().Done():
		}
	})
	until := startCopier(t, agentapi.Copy{Remote: server.at("/set/"), Path: t.TempDir()})
	waiting := agentapi.CopyReport{
		Files: 1, Bytes: 14, TotalBytes: 20, Retrying: `"a": the server answered 503 Service Unavailable`,
	}
	Equal(t, until(func(report agentapi.CopyReport) bool { return report == waiting }), waiting)
	close(goOn)
	Equal(t, until(theEnd), agentapi.CopyReport{Files: 2, Bytes: 20, TotalBytes: 20})
}

func TestTheLastReportHasTheFailure(t *testing.T) {
	server := newServer(t, smallSite())
	until := startCopier(t, agentapi.Copy{Remote: server.at("/none?key=secret"), Path: t.TempDir()})
	Equal(t, until(theEnd), agentapi.CopyReport{Failure: "there is nothing there (404)"})
}

func TestPublishingIsReportedToo(t *testing.T) {
	work := t.TempDir()
	WriteFiles(t, work, smallSet)
	until := startCopier(t, agentapi.Copy{
		Remote: agentapi.Remote{URL: "file://" + t.TempDir()}, Path: work, Publish: true,
		Files: []string{"a", "deep/b"},
	})
	Equal(t, until(theEnd), agentapi.CopyReport{Files: 2, Bytes: 20, TotalBytes: 20})
}

func TestADanglingLinkFailsALocalInput(t *testing.T) {
	source := t.TempDir()
	WriteFiles(t, source, smallSet)
	OK(t, os.Symlink("nowhere", source+"/deep/link"))
	Contains(t, failure(t, quick, agentapi.Remote{URL: "file://" + source}), "deep/link")
}

func TestAnUnreadableFolderFailsALocalInput(t *testing.T) {
	if os.Getuid() == 0 {
		t.Skip("root can read every folder")
	}
	source := t.TempDir()
	OK(t, os.Mkdir(source+"/locked", 0))
	Contains(t, failure(t, quick, agentapi.Remote{URL: "file://" + source}), "locked", "permission denied")
}
