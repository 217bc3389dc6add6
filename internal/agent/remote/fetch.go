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

// singleFilePath returns the path at which a single file is saved. If `to` has an extension or ends in the file's name,
// as in weights.bin, it names the file. Otherwise, or if it ends in a slash, as in data/, it is the file's folder.
func singleFilePath(to, name string) string {
	if !strings.HasSuffix(to, "/") && (filepath.Ext(to) != "" || filepath.Base(to) == name || name == "") {
		return to
	}
	return filepath.Join(to, name)
}

var errOutside = errors.New("its name leads out of the input's folder")

// places keeps the files of a listing inside the destination, and from replacing each other.
type places struct {
	mu sync.Mutex
	// taken maps each claimed path to the listed name that claimed it.
	taken map[string]string
}

// claim reserves a path below the destination for a listed file. It returns false if the same file has claimed it
// already, which happens when a listing is retried.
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
