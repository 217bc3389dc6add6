package folder

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/stint-run/stint/internal/port"
)

// Grant implements port.Bucket.
func (b *Bucket) Grant(_ context.Context, method string, ttl time.Duration, keys ...string) ([]port.Grant, error) {
	return port.GrantEach(keys, func(key string) (port.Grant, error) { return b.grant(method, key, ttl) })
}

func (b *Bucket) grant(method, key string, ttl time.Duration) (port.Grant, error) {
	expires := time.Now().Add(ttl).Truncate(time.Second)
	query := url.Values{
		"key":       {key},
		"expires":   {strconv.FormatInt(expires.Unix(), 10)},
		"signature": {b.sign(method, key, expires.Unix())},
	}
	_, err := b.path(key)
	return port.Grant{URL: b.url + "?" + query.Encode(), Expires: expires}, err
}

func (b *Bucket) sign(method, key string, expires int64) string {
	mac := hmac.New(sha256.New, b.key)
	_, _ = fmt.Fprintf(mac, "grant %q %q %d", method, key, expires)
	return fmt.Sprintf("%x", mac.Sum(nil))
}

// ServeHTTP honours grants as a cloud's bucket would.
func (b *Bucket) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	key := query.Get("key")
	expires, _ := strconv.ParseInt(query.Get("expires"), 10, 64)
	if !hmac.Equal([]byte(query.Get("signature")), []byte(b.sign(r.Method, key, expires))) ||
		time.Now().Unix() >= expires {
		http.Error(w, "the grant is not valid, or has expired", http.StatusForbidden)
		return
	}
	var err error
	if r.Method == http.MethodPut {
		if err = b.put(key, r.Body, r.ContentLength); err != nil {
			// A sender that is cut off mid-body would not see the answer.
			_, _ = io.Copy(io.Discard, r.Body)
		}
	} else {
		err = b.serveObject(w, r, key)
	}
	switch {
	case err == nil:
	case errors.Is(err, port.ErrNotFound):
		http.Error(w, err.Error(), http.StatusNotFound)
	case errors.Is(err, port.ErrConflict):
		http.Error(w, err.Error(), http.StatusPreconditionFailed)
	case errors.Is(err, port.ErrNoSpace):
		http.Error(w, err.Error(), http.StatusInsufficientStorage)
	default:
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

func (b *Bucket) serveObject(w http.ResponseWriter, r *http.Request, key string) error {
	file, err := b.open(key)
	if err != nil {
		return err
	}
	defer file.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	http.ServeContent(w, r, "", time.Time{}, file)
	return nil
}
