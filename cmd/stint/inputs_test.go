package main

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	. "github.com/stint-run/stint/internal/testing/testkit"
	"github.com/stint-run/stint/shared/client"
	"github.com/stint-run/stint/shared/task"
)

func TestTheStatusShowsHowFarASlowInputHasCome(t *testing.T) {
	t.Parallel()
	var refused atomic.Bool
	rest := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !refused.Swap(true) {
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Length", "10")
		Must(w.Write([]byte("half ")))
		Must(0, http.NewResponseController(w).Flush())
		select {
		case <-rest:
			Must(w.Write([]byte("whole")))
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(server.Close)
	h := newHome(t)
	c := h.client()
	spec := task.Spec{
		ID: "t", Script: "cat big.bin",
		Inputs: []task.Input{{From: task.Remote{URL: server.URL + "/big.bin"}, To: "big.bin"}},
	}
	Must(c.Submit(t.Context(), spec, client.SubmitOptions{}))
	Eventually(t, "progress in the status", func() bool {
		fetching := Must(c.Status(t.Context(), "t")).Fetching
		return fetching != nil && *fetching == task.Fetching{To: "big.bin", Bytes: 5, TotalBytes: 10}
	})
	Contains(t, h.run(t, "status", "t"), "attempt 1 is fetching the input big.bin: 5 B of 10 B")
	close(rest)
	Equal(t, Must(c.Wait(t.Context(), "t")).Fetching, nil)
	Equal(t, h.run(t, "logs", "t"), "half whole")
}
