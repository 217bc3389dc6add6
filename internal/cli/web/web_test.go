package web

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stint-run/stint/internal/protocol/wire"
	. "github.com/stint-run/stint/internal/testing/testkit"
)

func TestOnlyItsOwnPagesReachTheTargetAndWithTheCallersCredentials(t *testing.T) {
	var reached []string
	target := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		reached = append(reached, r.Method+" "+r.URL.Path+" "+r.Header.Get("Authorization")+r.Header.Get("Cookie"))
	}))
	defer target.Close()
	handler := Handler("cloud", wire.Signed(target.URL, func(r *http.Request) error {
		r.Header.Set("Authorization", "mine")
		return nil
	}))
	for _, c := range []struct {
		request, header string
		status          int
	}{
		{"GET http://127.0.0.1:7846/v1/tasks", "Cookie: another-local-site", 200},
		{"POST http://localhost:9000/v1/tasks/t/cancel", "Origin: http://localhost:9000", 200},
		{"GET http://[::1]:7846/", "Sec-Fetch-Site: cross-site", 200},
		{"GET http://foreign.test:7846/", "", 403},
		{"GET http://localhost.foreign.test/v1/tasks", "", 403},
		{"GET http://127.0.0.1:7846/v1/tasks", "Origin: http://foreign.test", 403},
		{"GET http://127.0.0.1:7846/v1/tasks/t/logs", "Sec-Fetch-Site: cross-site", 403},
		{"POST http://127.0.0.1:7846/v1/tasks/t/cancel", "Origin: http://127.0.0.1:8080", 403},
		{"POST http://127.0.0.1:7846/v1/tasks/t/cancel", "Origin: null", 403},
		{"POST http://127.0.0.1:7846/v1/tasks", "", 405},
		{"GET http://127.0.0.1:7846/v1/tasks/t/spec", "", 404},
	} {
		method, url, _ := strings.Cut(c.request, " ")
		request, answer := httptest.NewRequest(method, url, nil), httptest.NewRecorder()
		if name, value, ok := strings.Cut(c.header, ": "); ok {
			request.Header.Set(name, value)
		}
		handler.ServeHTTP(answer, request)
		if answer.Code != c.status {
			t.Errorf("%s with %q: %d", c.request, c.header, answer.Code)
		}
		Contains(t, answer.Header().Get("Content-Security-Policy"), "default-src 'none'", "frame-ancestors 'none'")
	}
	Equal(t, reached, []string{"GET /v1/tasks mine", "POST /v1/tasks/t/cancel mine"})
}

func TestItListensOnlyOnLoopback(t *testing.T) {
	for _, address := range []string{"0.0.0.0:0", "[::]:0", "foreign.test:0"} {
		_, err := Listen(address)
		Contains(t, err.Error(), "not a loopback address")
	}
	listener := Must(Listen(":0"))
	Contains(t, listener.Addr().String(), "127.0.0.1:")
	OK(t, listener.Close())
}
