package porttest

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stint-run/stint/internal/port"
	. "github.com/stint-run/stint/internal/testing/testkit"
)

// Bucket tests a bucket adapter. open must return an empty bucket whose grants work with http.DefaultClient.
func Bucket(t *testing.T, open func(*testing.T) port.Bucket) {
	for name, test := range map[string]func(*testing.T, port.Bucket){
		"objects are written once": writeOnce, "listing and deleting": listAndDelete, "grants": grants,
		"grants are narrow": narrowGrants,
	} {
		t.Run(name, func(t *testing.T) { test(t, open(t)) })
	}
}

func read(t *testing.T, b port.Bucket, key string) string {
	object := Must(b.Open(t.Context(), key))
	defer object.Close()
	return string(Must(io.ReadAll(object)))
}

func writeOnce(t *testing.T, b port.Bucket) {
	_, err := b.Open(t.Context(), "a/b/1")
	Is(t, err, port.ErrNotFound)
	OK(t, b.Put(t.Context(), "a/b/1", []byte("first")))
	Is(t, b.Put(t.Context(), "a/b/1", []byte("second")), port.ErrConflict)
	Equal(t, read(t, b, "a/b/1"), "first")
	OK(t, b.Put(t.Context(), "empty", nil))
	Equal(t, read(t, b, "empty"), "")
}

func listAndDelete(t *testing.T, b port.Bucket) {
	var keys []string
	for i := range 1003 { // more than a page of S3
		keys = append(keys, fmt.Sprintf("t/1/%d/%04d", i/600, i))
		OK(t, b.Put(t.Context(), keys[i], []byte("x")))
	}
	OK(t, b.Put(t.Context(), "t/10/0", []byte("x")))
	Equal(t, slices.Sorted(slices.Values(Must(b.List(t.Context(), "t/1/")))), keys)
	Equal(t, len(Must(b.List(t.Context(), "nothing/"))), 0)
	OK(t, b.Delete(t.Context(), append(keys, "t/1/missing")))
	OK(t, b.Delete(t.Context(), nil))
	Equal(t, Must(b.List(t.Context(), "t/")), []string{"t/10/0"})
}

func use(t *testing.T, g port.Grant, method, body, span string) (int, string) {
	request := Must(http.NewRequestWithContext(t.Context(), method, g.URL, bytes.NewReader([]byte(body))))
	for name, value := range g.Headers {
		request.Header.Set(name, value)
	}
	if span != "" {
		request.Header.Set("Range", span)
	}
	response, err := http.DefaultClient.Do(request)
	OK(t, err)
	defer response.Body.Close()
	return response.StatusCode, string(Must(io.ReadAll(response.Body)))
}

func grants(t *testing.T, b port.Bucket) {
	get, put := Must(b.Grant(t.Context(), http.MethodGet, time.Hour, "a/1"))[0],
		Must(b.Grant(t.Context(), http.MethodPut, time.Hour, "a/1"))[0]
	if left := time.Until(put.Expires); left > time.Hour || left < 30*time.Minute {
		t.Errorf("a grant for an hour expires in %v", left)
	}
	for _, step := range []struct {
		grant              port.Grant
		method, body, span string
		status             int
		answer             string
	}{
		{get, http.MethodGet, "", "", http.StatusNotFound, ""},
		{put, http.MethodPut, "0123456789", "", http.StatusOK, ""},
		{put, http.MethodPut, "replaced", "", http.StatusPreconditionFailed, ""},
		{get, http.MethodGet, "", "", http.StatusOK, "0123456789"},
		{get, http.MethodGet, "", "bytes=2-4", http.StatusPartialContent, "234"},
		{get, http.MethodGet, "", "bytes=8-20", http.StatusPartialContent, "89"},
	} {
		status, answer := use(t, step.grant, step.method, step.body, step.span)
		if status != step.status || step.answer != "" && answer != step.answer {
			t.Errorf("%s %s: %d %q, want %d %q", step.method, step.span, status, answer, step.status, step.answer)
		}
	}
	Equal(t, read(t, b, "a/1"), "0123456789")
}

func narrowGrants(t *testing.T, b port.Bucket) {
	OK(t, b.Put(t.Context(), "mine", []byte("mine")))
	OK(t, b.Put(t.Context(), "theirs", []byte("theirs")))
	get := Must(b.Grant(t.Context(), http.MethodGet, time.Hour, "first", "mine", "last"))[1]
	status, _ := use(t, get, http.MethodGet, "", "")
	Equal(t, status, http.StatusOK)
	other := get
	other.URL = strings.Replace(get.URL, "mine", "theirs", 1)
	for name, try := range map[string]struct {
		grant  port.Grant
		method string
	}{
		"another key": {other, http.MethodGet}, "another method": {get, http.MethodPut},
		"deleting": {get, http.MethodDelete},
	} {
		if status, _ := use(t, try.grant, try.method, "", ""); status != http.StatusForbidden {
			t.Errorf("%s: status %d", name, status)
		}
	}
	brief := Must(b.Grant(t.Context(), http.MethodGet, time.Second, "mine"))[0]
	Eventually(t, "the grant to expire", func() bool {
		status, _ := use(t, brief, http.MethodGet, "", "")
		return status == http.StatusForbidden
	})
}
