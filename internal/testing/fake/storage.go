package fake

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/shared/task"
)

// Bucket is a port.Bucket, whose grants can't be used over HTTP, and a checkpoint.Objects.
type Bucket struct {
	// OnDelete, unless nil, sees each object that is deleted.
	OnDelete func(key string)

	mu sync.Mutex
	// groups holds objects by the first two parts of their keys, so that a listing is quick.
	groups map[string]map[string][]byte
}

// NewBucket returns an empty bucket.
func NewBucket() *Bucket { return &Bucket{groups: map[string]map[string][]byte{}} }

func groupOf(key string) string {
	first := strings.IndexByte(key, '/') + 1
	return key[:first+strings.IndexByte(key[first:], '/')+1]
}

// Keys returns every key, sorted.
func (b *Bucket) Keys() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	var keys []string
	for _, group := range b.groups {
		keys = slices.AppendSeq(keys, maps.Keys(group))
	}
	slices.Sort(keys)
	return keys
}

// Object returns the stored bytes themselves, so that a test can damage them.
func (b *Bucket) Object(key string) ([]byte, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	data, ok := b.groups[groupOf(key)][key]
	return data, ok
}

func (b *Bucket) Grant(_ context.Context, method string, _ time.Duration, keys ...string) ([]port.Grant, error) {
	return port.GrantEach(keys, func(key string) (port.Grant, error) {
		return port.Grant{URL: method + " " + key}, nil
	})
}

func (b *Bucket) Put(_ context.Context, key string, data []byte) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	name := groupOf(key)
	if _, exists := b.groups[name][key]; exists {
		return port.ErrConflict
	} else if b.groups[name] == nil {
		b.groups[name] = map[string][]byte{}
	}
	b.groups[name][key] = bytes.Clone(data)
	return nil
}

func (b *Bucket) Open(_ context.Context, key string) (io.ReadCloser, error) {
	data, ok := b.Object(key)
	if !ok {
		return nil, port.ErrNotFound
	}
	return io.NopCloser(bytes.NewReader(data)), nil
}

func (b *Bucket) Get(_ context.Context, key string, offset, size int64, buffer []byte) ([]byte, error) {
	data, ok := b.Object(key)
	if !ok {
		return nil, fs.ErrNotExist
	}
	data = data[min(offset, int64(len(data))):]
	if size > 0 {
		data = data[:min(size, int64(len(data)))]
	}
	return append(buffer[:0], data...), nil
}

func (b *Bucket) List(_ context.Context, prefix string) ([]string, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	keys := slices.Sorted(maps.Keys(b.groups[groupOf(prefix)]))
	return slices.DeleteFunc(keys, func(key string) bool { return !strings.HasPrefix(key, prefix) }), nil
}

func (b *Bucket) Delete(_ context.Context, keys []string) error {
	for _, key := range keys {
		b.mu.Lock()
		delete(b.groups[groupOf(key)], key)
		b.mu.Unlock()
		if b.OnDelete != nil {
			b.OnDelete(key)
		}
	}
	return nil
}

// Secrets is a port.Secrets for one goroutine.
type Secrets map[string]map[string]string

func (s Secrets) Put(_ context.Context, group string, values map[string]string) error {
	s[group] = values
	return nil
}

func (s Secrets) Get(_ context.Context, group string) (map[string]string, error) {
	if s[group] == nil {
		return nil, port.ErrNotFound
	}
	return s[group], nil
}

func (s Secrets) Delete(_ context.Context, group string) error {
	delete(s, group)
	return nil
}

// Resolve finds a reference as the group of that name, with its value under "".
func (s Secrets) Resolve(ctx context.Context, reference string) (string, error) {
	values, err := s.Get(ctx, reference)
	return values[""], err
}

// Announcer is a port.Announcer that passes on what it is told, if OnAnnounce is set.
type Announcer struct {
	OnAnnounce func(port.News, task.Status)
}

func (a *Announcer) Announce(_ context.Context, news port.News, status task.Status) error {
	if a.OnAnnounce != nil {
		a.OnAnnounce(news, status)
	}
	return nil
}

// Queue is a port.Queue for one goroutine. Delivering is the test's business.
type Queue struct {
	OnSend func(body []byte, delay time.Duration)
	Dead   []port.Message
}

// maxDelay is the longest delay that SQS allows.
const maxDelay = 15 * time.Minute

func (q *Queue) Send(_ context.Context, body []byte, delay time.Duration) error {
	q.OnSend(body, min(delay, maxDelay))
	return nil
}

func (q *Queue) Redrive(ctx context.Context, handle port.Handler) error {
	for _, letter := range slices.Clone(q.Dead) {
		if handle(ctx, letter) == nil {
			q.Dead = slices.DeleteFunc(q.Dead, func(m port.Message) bool { return m.ID == letter.ID })
		}
	}
	return nil
}
