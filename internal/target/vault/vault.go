// Package vault holds what the targets' secret stores share.
package vault

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/spec/derive"
	"github.com/stint-run/stint/shared/task"
)

const (
	format = 1
	// maxBytes is the most that Secrets Manager and Secret Manager take for one value.
	maxBytes = 64 << 10
)

// ErrNoPrefix is why a reference is refused in a deployment that allows none.
var ErrNoPrefix = errors.New("the deployment lets tasks read no secrets; set secret_prefix in its configuration")

type stored struct {
	Format int               `json:"format"`
	Values map[string]string `json:"values"`
}

// Pack encodes a group of secrets as one value. It returns port.ErrInvalid if that value is too large.
func Pack(values map[string]string) ([]byte, error) {
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	err := errors.Join(json.NewEncoder(zip).Encode(stored{format, values}), zip.Close())
	if packed.Len() > maxBytes {
		err = fmt.Errorf("%w: on a cloud, a task's env: secrets must compress to within %d KiB together",
			port.ErrInvalid, maxBytes>>10)
	}
	return packed.Bytes(), err
}

// Unpack undoes Pack.
func Unpack(packed []byte) (map[string]string, error) {
	var found stored
	zip, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil || json.NewDecoder(zip).Decode(&found) != nil || found.Format != format {
		return nil, errors.New("they are damaged, or from a newer version of Stint")
	}
	return found.Values, nil
}

// Text returns a user's secret and err unchanged, unless an environment variable could not hold the value.
func Text(value string, err error) (string, error) {
	if !utf8.ValidString(value) || strings.ContainsRune(value, 0) {
		return "", fmt.Errorf("%w: its value is not text", port.ErrInvalid)
	}
	return value, err
}

// Admit returns a problem for each reference to a cloud's secret that allow refuses.
func Admit(spec task.Spec, allow func(reference string) error) (problems []task.Problem) {
	secrets := derive.Secrets(spec)
	for _, name := range slices.Sorted(maps.Keys(secrets)) {
		if reference := secrets[name]; !derive.FromClient(reference) {
			if err := allow(reference); err != nil {
				problems = append(problems, task.Problem{Field: derive.SecretField(name), Message: err.Error()})
			}
		}
	}
	return problems
}

// WholeKey returns a deployment's key: the half in first, which comes from the secret store, followed by a half that is
// kept in the store. Common IAM policies can read all of one or the other, and that must not be enough to make tokens.
func WholeKey(ctx context.Context, store port.Store, first []byte) ([]byte, error) {
	name := port.Key{Kind: "key", ID: "1"} // the id is the format
	second, err := store.Get(ctx, name)
	if errors.Is(err, port.ErrNotFound) {
		second = port.Record{Key: name, Data: []byte(rand.Text() + rand.Text())}
		err = store.Commit(ctx, port.Commit{Writes: []port.Write{{Record: second}}})
		if errors.Is(err, port.ErrConflict) {
			second, err = store.Get(ctx, name)
		}
	}
	return slices.Concat(first, second.Data), err
}
