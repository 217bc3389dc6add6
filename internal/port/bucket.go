package port

import (
	"context"
	"io"
	"time"
)

// Grant lets its holder read or create one object with plain HTTP.
//
// A GET honours Range, and answers 404 if there is no object. A PUT never
// replaces: it answers 412 if the object exists.
type Grant struct {
	URL string `json:"url"`
	// Headers must be sent with the request.
	Headers map[string]string `json:"headers,omitempty"`
	Expires time.Time         `json:"expires"`
}

// GrantEach implements Bucket.Grant for a bucket that signs each grant locally, without a network call.
func GrantEach(keys []string, grant func(key string) (Grant, error)) (grants []Grant, err error) {
	grants = make([]Grant, len(keys))
	for i := 0; i < len(keys) && err == nil; i++ {
		grants[i], err = grant(keys[i])
	}
	return grants, err
}

// Bucket keeps objects that are written once. Keys are slash-separated, and no
// key is a folder of another. Reads and listings are consistent.
type Bucket interface {
	// Grant returns a grant for each key, in order. It allows one method, GET or PUT, for at most ttl.
	Grant(ctx context.Context, method string, ttl time.Duration, keys ...string) ([]Grant, error)
	// Put creates an object, whole or not at all. It returns ErrConflict if there is one.
	Put(ctx context.Context, key string, data []byte) error
	// Open returns ErrNotFound if there is no object.
	Open(ctx context.Context, key string) (io.ReadCloser, error)
	// List returns every key under a prefix that ends in a slash, in any order.
	List(ctx context.Context, prefix string) ([]string, error)
	// Delete removes any number of objects. One that is missing is no error.
	Delete(ctx context.Context, keys []string) error
}
