package awstest

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
)

// Canned starts a server with fixed answers, for behaviour that AWS has and moto lacks.
// It gives the answers in order, and needs no other program.
// An answer that contains __type or <Error> has the status 400. Requests returns the bodies of the requests so far.
func Canned(t testing.TB, answers ...string) (config aws.Config, requests func() []string) {
	var mu sync.Mutex
	var bodies []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // a truncated body fails the test's checks
		mu.Lock()
		defer mu.Unlock()
		answer := answers[min(len(bodies), len(answers)-1)]
		bodies = append(bodies, string(body))
		if strings.Contains(answer, "__type") || strings.Contains(answer, "<Error>") {
			w.WriteHeader(http.StatusBadRequest)
		}
		_, _ = io.WriteString(w, answer) // the caller may have hung up
	}))
	t.Cleanup(server.Close)
	config = Config(server.URL, Admin)
	config.Retryer = func() aws.Retryer { return aws.NopRetryer{} }
	return config, func() []string {
		mu.Lock()
		defer mu.Unlock()
		return bodies
	}
}
