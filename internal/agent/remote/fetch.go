package remote

import (
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"strings"
	"sync"
)

func (c *copier) fetch(ctx context.Context) error {
	switch r := asBackend(c.job.Remote); r.Type {
	case "http":
		return c.fetchHTTP(ctx, r)
	case "local":
		return c.fetchLocal(ctx, r)
	default:
		return c.fetchBucket(ctx, r)
	}
}

// landing returns the path for a single file: to is its own path if
// that has an extension or the file's name, and else its folder.
func landing(to, name string) string {
	if !strings.HasSuffix(to, "/") && (filepath.Ext(to) != "" || filepath.Base(to) == name || name == "") {
		return to
	}
	return filepath.Join(to, name)
}

var errOutside = errors.New("its name leads out of the input's folder")

// places keeps the files of a listing inside the destination, and from replacing each other.
type places struct {
	mu sync.Mutex
	// taken has the listed name of each path.
	taken map[string]string
}

// claim gives a listed file a path below the destination. It returns false if the file has it
// already, since a listing that was started again repeats itself.
func (p *places) claim(listed, name string) (bool, error) {
	name = path.Join(".", name)
	if !filepath.IsLocal(name) || name == "." {
		return false, withName(listed, errOutside)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if other, ok := p.taken[name]; ok {
		if other == listed {
			return false, nil
		}
		return false, fmt.Errorf("%q and %q would both become %q", other, listed, name)
	}
	if p.taken == nil {
		p.taken = map[string]string{}
	}
	p.taken[name] = listed
	return true, nil
}
