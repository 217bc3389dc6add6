package catalog

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/stint-run/stint/internal/port"
)

const (
	kind   = "catalog"
	format = 1
	// An entry that can't be renewed is still used until it is staleTimes its life old.
	// After a failed fetch, the cloud is not asked again for failurePause.
	staleTimes   = 12
	failurePause = time.Minute
	fetchLimit   = 45 * time.Second
)

// Cache keeps a cloud's answers in the store, where all functions share them, and in memory.
type Cache struct {
	Store port.Store
	Now   func() time.Time
	Log   *slog.Logger

	slots sync.Map // of *slot[T], by name
}

type entry[T any] struct {
	Format    int       `json:"format"`
	FetchedAt time.Time `json:"fetched_at"`
	Value     T         `json:"value"`
}

type slot[T any] struct {
	sync.Mutex
	entry[T]
	failure  error
	failedAt time.Time
}

// Cached returns the value of that name, and fetches it if it is older than life.
// Callers share the value, and don't write to it.
func Cached[T any](
	ctx context.Context, c *Cache, name string, life time.Duration, fetch func(context.Context) (T, error),
) (T, error) {
	held, _ := c.slots.LoadOrStore(name, &slot[T]{})
	s := held.(*slot[T])
	s.Lock()
	defer s.Unlock()
	if c.Now().Sub(s.FetchedAt) >= life && c.Now().Sub(s.failedAt) >= failurePause {
		s.failure = s.renew(ctx, c, name, life, fetch)
		if s.failure != nil && ctx.Err() == nil {
			s.failedAt = c.Now()
			c.Log.Warn("the catalog could not be renewed", "entry", name, "error", s.failure)
		}
	}
	if s.failure != nil && (errors.Is(s.failure, port.ErrInvalid) || c.Now().Sub(s.FetchedAt) >= staleTimes*life) {
		var none T
		return none, s.failure
	}
	return s.Value, nil
}

func (s *slot[T]) renew(
	ctx context.Context, c *Cache, name string, life time.Duration, fetch func(context.Context) (T, error),
) error {
	key := port.Key{Kind: kind, ID: name}
	record, _ := c.Store.Get(ctx, key) // if the store can't be read, the value is fetched from the cloud
	if stored, ok := unpack[T](record.Data); ok && stored.FetchedAt.After(s.FetchedAt) {
		s.entry = stored
	}
	if c.Now().Sub(s.FetchedAt) < life {
		return nil
	}
	limited, cancel := context.WithTimeout(ctx, fetchLimit)
	defer cancel()
	value, err := fetch(limited)
	if err != nil {
		return err
	}
	s.entry = entry[T]{format, c.Now(), value}
	record.Key = key
	if record.Data, err = pack(s.entry); err == nil {
		err = c.Store.Commit(ctx, port.Commit{
			Writes: []port.Write{{Record: record, DropAfter: c.Now().Add(staleTimes * life)}},
		})
	}
	if err != nil && !errors.Is(err, port.ErrConflict) {
		c.Log.Warn("the catalog could not be stored", "entry", name, "error", err)
	}
	return nil
}

// pack compresses an entry, since the list of a region's types is close to the size limit of a record.
func pack[T any](e entry[T]) ([]byte, error) {
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	err := errors.Join(json.NewEncoder(zip).Encode(e), zip.Close())
	return packed.Bytes(), err
}

// unpack treats an entry in another format as missing, since it can be fetched again.
func unpack[T any](data []byte) (e entry[T], ok bool) {
	zip, err := gzip.NewReader(bytes.NewReader(data))
	ok = err == nil && json.NewDecoder(zip).Decode(&e) == nil && e.Format == format
	return e, ok
}
