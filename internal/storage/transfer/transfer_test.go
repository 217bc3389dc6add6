package transfer

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/protocol/wire"
	. "github.com/stint-run/stint/internal/testing/testkit"
)

type answer struct {
	status int
	code   string
}

// scripted returns a client whose bucket gives these answers in turn, the last for
// ever, and a count of its requests for grants.
func scripted(t *testing.T, answers ...answer) (*Client, *int) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(answers[0].status)
		Must(w.Write([]byte("<Error><Code>" + answers[0].code + "</Code><Token>secret</Token></Error>")))
		answers = answers[min(1, len(answers)-1):]
	}))
	t.Cleanup(server.Close)
	asked := new(0)
	return &Client{
		HTTP: server.Client(), Retry: wire.Retry{MaxPause: time.Millisecond, Patience: 200 * time.Millisecond},
		Grants: func(_ context.Context, r wire.GrantRequest) (wire.Grants, error) {
			*asked++
			return wire.Grants{Grants: slices.Repeat([]port.Grant{{URL: server.URL}}, len(r.Keys))}, nil
		},
	}, asked
}

func TestGrantsAreSharedAndRenewedOnlyWhenRefused(t *testing.T) {
	c, asked := scripted(t, answer{503, "SlowDown"}, answer{412, "PreconditionFailed"}, answer{200, ""},
		answer{400, "ExpiredToken"}, answer{200, ""})
	c.Retry.Patience = Patience
	OK(t, c.Put(t.Context(), "a/0", nil))
	OK(t, c.Put(t.Context(), "a/1", nil))
	Equal(t, *asked, 1)
	OK(t, c.Put(t.Context(), "a/2", nil))
	Equal(t, *asked, 2)
}

func TestOnlyAMissingKeyIsAMissingObject(t *testing.T) {
	c, _ := scripted(t, answer{404, "NoSuchKey"}, answer{507, ""}, answer{404, "NoSuchBucket"})
	_, err := c.Get(t.Context(), "a/0", 0, 0, nil)
	Is(t, err, fs.ErrNotExist)
	Is(t, c.Put(t.Context(), "a/0", nil), syscall.ENOSPC)
	_, err = c.Get(t.Context(), "a/0", 0, 0, nil)
	Equal(t, errors.Is(err, fs.ErrNotExist), false)
	Equal(t, err.Error(), "GET a/0: the bucket answered 404 Not Found NoSuchBucket")
}
