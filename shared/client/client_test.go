package client

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stint-run/stint/internal/server/api"
	"github.com/stint-run/stint/internal/target/local/folder"
	"github.com/stint-run/stint/internal/testing/fake"
	. "github.com/stint-run/stint/internal/testing/testkit"
	"github.com/stint-run/stint/orchestrator"
	"github.com/stint-run/stint/shared/task"
)

// remote returns a client of a deployment that wants a signature on the API, and none
// on the bucket. Front stands before the API.
func remote(t *testing.T, front func(http.ResponseWriter, *http.Request, http.Handler)) *Client {
	routes := http.NewServeMux()
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	ports, bucket := fake.NewDeployment(time.Now, "east-a").Ports(),
		Must(folder.Open(t.TempDir(), server.URL+"/bucket", nil))
	ports.Bucket = bucket
	handler := api.Handler(orchestrator.New(ports).Users())
	routes.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if signed := r.Header.Get("Authorization") == "signed"; signed == (r.URL.Path == "/bucket") {
			t.Errorf("%s: signed is %v", r.URL.Path, signed)
		}
		if r.URL.Path == "/bucket" {
			bucket.ServeHTTP(w, r)
		} else {
			front(w, r, handler)
		}
	})
	return Must(New(Options{URL: server.URL + "/", Sign: func(r *http.Request) error {
		r.Header.Set("Authorization", "signed")
		return nil
	}}))
}

func TestLostAnswersMakeOneTask(t *testing.T) {
	var calls atomic.Int32
	c := remote(t, func(w http.ResponseWriter, r *http.Request, api http.Handler) {
		if calls.Add(1)%2 == 1 {
			api.ServeHTTP(httptest.NewRecorder(), r)
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		api.ServeHTTP(w, r)
	})
	dir := t.TempDir()
	WriteFiles(t, dir, map[string]string{"input": "data"})
	id := Must(c.Submit(t.Context(), task.Spec{Script: "x", Workdir: dir}, SubmitOptions{})).ID
	var ids []string
	for status, err := range c.List(t.Context(), ListOptions{}) {
		OK(t, err)
		ids = append(ids, status.ID)
	}
	Equal(t, ids, []string{id})
	Equal(t, Must(c.Pull(t.Context(), id, t.TempDir(), PullOptions{All: true})).Bytes, 4)
}

func TestListGoesThroughEveryPage(t *testing.T) {
	c := remote(t, func(w http.ResponseWriter, r *http.Request, api http.Handler) { api.ServeHTTP(w, r) })
	for i := range 250 {
		Must(c.Submit(t.Context(), task.Spec{ID: fmt.Sprint(i), Script: "x", Name: strings.Repeat("n", 16<<10)},
			SubmitOptions{}))
	}
	seen := map[string]bool{}
	for status, err := range c.List(t.Context(), ListOptions{State: task.StateQueued}) {
		OK(t, err)
		seen[status.ID] = true
	}
	Equal(t, len(seen), 250)
}

func TestARefusalOrRedirectIsNotRetried(t *testing.T) {
	for _, status := range []int{http.StatusForbidden, http.StatusTemporaryRedirect} {
		var calls atomic.Int32
		c := remote(t, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			calls.Add(1)
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(status)
		})
		Contains(t, c.Logs(t.Context(), "t", io.Discard, LogOptions{Follow: true}).Error(), http.StatusText(status))
		Equal(t, calls.Load(), 1)
	}
}
