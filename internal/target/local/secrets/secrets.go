// Package secrets keeps the local target's secrets in files that only this user can read.
package secrets

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/storage/disk"
	"github.com/stint-run/stint/internal/target/vault"
	"github.com/stint-run/stint/shared/task"
)

const format = 1

// Folder is a port.Secrets at a path.
type Folder string

var _ port.Secrets = Folder("")

type stored struct {
	Format int               `json:"format"`
	Values map[string]string `json:"values"`
}

func (f Folder) path(group string) string {
	return filepath.Join(string(f), url.PathEscape(group)+".json")
}

// Put implements port.Secrets.
func (f Folder) Put(_ context.Context, group string, values map[string]string) error {
	data, err := json.Marshal(stored{format, values})
	if err = errors.Join(err, os.MkdirAll(string(f), 0o700)); err != nil {
		return err
	}
	return disk.Replace(f.path(group), bytes.NewReader(data), 0o600)
}

// Get implements port.Secrets.
func (f Folder) Get(_ context.Context, group string) (map[string]string, error) {
	data, err := os.ReadFile(f.path(group))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, port.ErrNotFound
	} else if err != nil {
		return nil, err
	}
	var s stored
	if json.Unmarshal(data, &s) != nil || s.Format != format {
		return nil, fmt.Errorf("%s is damaged, or from a newer version of Stint", f.path(group))
	}
	return s.Values, nil
}

// Delete implements port.Secrets.
func (f Folder) Delete(_ context.Context, group string) error {
	return disk.IgnoreMissing(os.Remove(f.path(group)))
}

var errNoCloud = errors.New("the local target has only env: secrets")

// Resolve implements port.Secrets.
func (Folder) Resolve(context.Context, string) (string, error) {
	return "", fmt.Errorf("%w: %w", port.ErrInvalid, errNoCloud)
}

// Admit refuses references to a cloud's secrets.
func Admit(spec task.Spec) []task.Problem {
	return vault.Admit(spec, func(string) error { return errNoCloud })
}
