package s3bucket

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/target/aws/s3test"
	. "github.com/stint-run/stint/internal/testing/testkit"
)

// answering is for what S3 does and the test server does not.
func answering(t *testing.T, status int, body string) *Bucket {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		Must(io.WriteString(w, body))
	}))
	t.Cleanup(server.Close)
	return New(s3test.Client(server.URL), "bucket")
}

func TestAKeyThatFailsInsideA200IsAnError(t *testing.T) {
	b := answering(t, http.StatusOK,
		`<DeleteResult><Error><Key>a</Key><Code>AccessDenied</Code></Error></DeleteResult>`)
	Contains(t, b.Delete(t.Context(), []string{"a"}).Error(), "AccessDenied")
	b = answering(t, http.StatusOK, `<?xml version="1.0" encoding="UTF-8"?>`)
	Contains(t, b.Delete(t.Context(), []string{"a"}).Error(), "0 of 1")
}

func TestOnlyDefiniteAnswersAreTyped(t *testing.T) {
	err := answering(t, http.StatusConflict, `<Error><Code>ConditionalRequestConflict</Code></Error>`).Put(t.Context(),
		"a", nil)
	if err == nil || errors.Is(err, port.ErrConflict) {
		t.Fatalf("got %v, want an error other than ErrConflict", err)
	}
	_, err = answering(t, http.StatusNotFound, `<Error><Code>NoSuchBucket</Code></Error>`).Open(t.Context(), "a")
	if err == nil || errors.Is(err, port.ErrNotFound) {
		t.Fatalf("got %v, want an error other than ErrNotFound", err)
	}
}

// A checksum in the URL would be that of an empty body, and S3 would refuse every upload.
func TestAGrantToWriteSignsItsConditionAndNoChecksum(t *testing.T) {
	grant := Must(New(s3test.Client("http://127.0.0.1:9"), "bucket").Grant(t.Context(), http.MethodPut,
		time.Minute, "a"))[0]
	Equal(t, grant.Headers, map[string]string{"If-None-Match": "*"})
	query := Must(url.Parse(grant.URL)).Query()
	Equal(t, query.Get("X-Amz-SignedHeaders"), "host;if-none-match")
	Equal(t, strings.Contains(strings.ToLower(grant.URL), "checksum"), false)
}
