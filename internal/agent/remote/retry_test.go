package remote

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stint-run/stint/internal/protocol/agentapi"
	. "github.com/stint-run/stint/internal/testing/testkit"
)

func TestRetryAfterIsSecondsOrADate(t *testing.T) {
	now := Must(http.ParseTime(monday))
	for _, c := range []struct {
		value, date string
		want        time.Duration
	}{
		{"6", "", 6 * time.Second},
		{tuesday, "", 24 * time.Hour},
		{tuesday, "Mon, 01 Jan 2024 23:59:00 GMT", time.Minute},
		{monday, tuesday, 0},
		{"-1", "", 0},
		{"soon", "", 0},
		{"99999999999999999999", "", (1<<32 - 1) * time.Second},
	} {
		Equal(t, retryAfter(http.Header{"Retry-After": {c.value}, "Date": {c.date}}, now), c.want)
	}
}

// waitedASecond ends the test unless a request came a second time, and no sooner than it was asked to.
func waitedASecond(t *testing.T, server *faultyServer, request string) {
	t.Helper()
	seen := server.seen(request)
	Equal(t, len(seen), 2)
	if waited := seen[1].at.Sub(seen[0].at); waited < time.Second {
		t.Fatalf("%s came again after %v", request, waited)
	}
}

func TestRetryAfterIsHonouredEvenPastThePatience(t *testing.T) {
	t.Parallel()
	server := newServer(t, content(digits))
	server.fail("GET /f", answer(429, "", "Retry-After", "1"))
	_, err := fetchWith(t.Context(), t, impatient(), server.at("/f"))
	OK(t, err)
	waitedASecond(t, server, "GET /f")
}

func TestARetryAfterThatIsTooLongFailsAtOnce(t *testing.T) {
	server := newServer(t, answer(503, "", "Retry-After", "3600"))
	Contains(t, failure(t, defaultPolicy, server.at("/f")), "503", "asks to wait 1h0m0s")
	Equal(t, len(server.seen("GET /f")), 1)
}

func TestOnlyNewProgressRenewsThePatience(t *testing.T) {
	r := (&copier{policy: quick}).newRetrier("")
	failFor := func(position int64) error {
		r.failingSince = time.Now().Add(-quick.patience)
		r.reached(position)
		r.fail(errCut, 0)
		return r.wait(t.Context())
	}
	OK(t, failFor(4))
	OK(t, failFor(5))
	Is(t, failFor(5), errCut)
}

func TestAFileThatIsAlwaysCutLeavesNothing(t *testing.T) {
	server := newServer(t, cut(digits, 4))
	files, err := fetchWith(t.Context(), t, impatient(), server.at("/f"))
	Is(t, err, errCut)
	Equal(t, files, map[string]string{})
}

func TestASilentConnectionIsReplaced(t *testing.T) {
	policy := quick
	policy.silence = 200 * time.Millisecond
	server := newServer(t, content(digits))
	server.fail("GET /f", stall(nil), stall(cut(digits, 4)))
	files, err := fetchWith(t.Context(), t, policy, server.at("/f"))
	OK(t, err)
	Equal(t, files, map[string]string{"f": digits})
}

func TestARefusedConnectionIsTriedAgain(t *testing.T) {
	server := newServer(t, nil)
	server.Close()
	for _, from := range []agentapi.Remote{server.at("/f"), inS3(server, "set"), inGCS(server, "set")} {
		Contains(t, failure(t, impatient(), from), "gave up", "connection refused")
	}
}

func TestWhichErrorsMayPass(t *testing.T) {
	Equal(t, isNetworkFailure(&net.OpError{Op: "dial", Err: &net.DNSError{IsNotFound: true}}), true)
	Equal(t, isNetworkFailure(&net.OpError{Op: "remote error", Err: errors.New("tls: certificate required")}), false)
	Equal(t, isTransient(&os.PathError{Op: "write", Err: syscall.ENOSPC}), false)
	Equal(t, isTransient(&os.PathError{Op: "open", Err: syscall.EACCES}), false)
	Equal(t, isTransient(fmt.Errorf("get credentials: %w", &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED})), false)
}

func TestALastingFailureIsNotTriedAgain(t *testing.T) {
	for _, status := range []int{400, 401, 403, 404} {
		server := newServer(t, answer(status, ""))
		Contains(t, failure(t, quick, server.at("/f")), fmt.Sprint(status))
		Equal(t, len(server.seen("GET /f")), 1)
	}
}

func TestABadCertificateFailsAtOnce(t *testing.T) {
	server := &faultyServer{Server: httptest.NewUnstartedServer(nil)}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	for _, from := range []agentapi.Remote{server.at("/f"), inS3(server, "set"), inGCS(server, "set")} {
		text := failure(t, defaultPolicy, from)
		Contains(t, text, "certificate")
		Equal(t, strings.Contains(text, "gave up"), false)
	}
}

func TestNoSecretIsInAnError(t *testing.T) {
	server := newServer(t, site(map[string]http.HandlerFunc{
		"/loop":     answer(302, "", "Location", "/loop?key=secret"),
		"/redirect": answer(302, "", "Location", "/%zz?key=secret"),
		"/echo":     raw("GET /echo?key=secret\r\n\r\n"),
		"/reason":   raw("HTTP/1.1 403 secret\r\n\r\n"),
		"/drop/":    raw(""),
	}))
	withUser := strings.Replace(server.URL, "://", "://secret:secret@", 1)
	remotes := []agentapi.Remote{
		withOptions(server, "f", map[string]string{"headers": `X-Key,"secret`}),
		withOptions(server, "f", map[string]string{"headers": "X-Key,secret\x00"}),
		{Type: "http", Path: "//host/f", Options: map[string]string{"url": withUser + "?key=secret"}},
	}
	for _, path := range []string{"/loop", "/redirect", "/echo", "/reason", "/drop/", "/none", "/%zz"} {
		remotes = append(remotes, agentapi.Remote{URL: withUser + path + "?key=secret"})
	}
	for _, from := range remotes {
		if text := failure(t, impatient(), from); strings.Contains(text, "secret") {
			t.Errorf("%v: %s", from, text)
		}
	}
	Equal(t, redact(errors.New(`Get "https://me:secret@host/a?b=secret c": EOF`)), `Get "https://host/a": EOF`)
}
