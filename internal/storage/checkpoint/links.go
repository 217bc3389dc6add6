package checkpoint

import (
	"cmp"
	"context"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// maxLinks is how many links one path may go through.
const maxLinks = 40

// follow walks a path in the folder at root as the kernel would, and asks find for each entry on
// the way. It returns the entry that the path leads to, or nil if that is missing or outside.
func follow(root, name string, find func(name string) *entry) *entry {
	top := &entry{path: ".", kind: kindFolder}
	at, rest := top, strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(at.path, rest[0])
		rest = rest[1:]
		if at.kind != kindFolder || !filepath.IsLocal(next) {
			return nil
		}
		if next == "." {
			at = top
			continue
		}
		e := find(next)
		if e == nil || links == maxLinks {
			return nil
		}
		if e.kind != kindLink {
			at = e
			continue
		}
		links++
		target := e.target
		if path.IsAbs(target) {
			at = top
			target, _ = filepath.Rel(root, target) // both are absolute
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return at
}

// addLinkTargets adds to the scan the targets of links that are in the outputs or on the path to an output, even if the
// filter excludes those targets.
func (s *scan) addLinkTargets(ctx context.Context) error {
	if len(s.filter.rules) == 0 && len(s.filter.without) == 0 {
		return nil // nothing is excluded, so every target is listed already
	}
	pending := append(s.outputsBehindLinks(), s.outputLinks...)
	if len(pending) == 0 {
		return nil
	}
	listed := len(s.entries)
	t := &targets{scan: s, index: make(map[string]int, listed), opened: map[string]bool{".": true}}
	for i := range s.entries {
		t.index[s.entries[i].path] = i
	}
	for i := 0; i < len(pending) && t.err == nil && ctx.Err() == nil; i++ {
		if e := follow(s.root, pending[i], t.find); e != nil && e.kind == kindFolder {
			pending = append(pending, t.open(e.path)...)
		}
	}
	if len(s.entries) > listed {
		slices.SortFunc(s.entries, func(a, b entry) int { return comparePaths(a.path, b.path) })
	}
	return cmp.Or(t.err, ctx.Err())
}

// comparePaths gives the order of a scan, in which a folder's contents follow it at once.
func comparePaths(a, b string) int {
	for i := range min(len(a), len(b)) {
		switch {
		case a[i] == b[i]:
		case a[i] == '/':
			return -1
		case b[i] == '/':
			return 1
		default:
			return cmp.Compare(a[i], b[i])
		}
	}
	return cmp.Compare(len(a), len(b))
}

// outputsBehindLinks returns the outputs, and the folders that globs begin in, that are reached through a link.
func (s *scan) outputsBehindLinks() (names []string) {
	root, _ := filepath.EvalSymlinks(s.root) // if it is gone, the scan has said so
	for _, output := range s.filter.outputs {
		candidates := []string{output}
		if isGlob(output) {
			folder, _ := doublestar.SplitPattern(output)
			candidates = append(candidates, folder)
		}
		for _, name := range candidates {
			direct := filepath.Join(root, name)
			if resolved, err := filepath.EvalSymlinks(direct); err == nil && resolved != direct {
				names = append(names, name)
			}
		}
	}
	return names
}

// targets adds to a scan the paths that links lead to.
type targets struct {
	*scan
	index  map[string]int
	opened map[string]bool
	err    error
}

// find returns the entry of a path, adding it to the scan if needed. Its parent folder must be listed already.
func (t *targets) find(name string) *entry {
	if i, listed := t.index[name]; listed {
		return &t.entries[i]
	}
	e, err := t.addOne(name)
	if e != nil {
		t.index[name] = len(t.entries) - 1
	} else if t.err == nil && !vanished(err) { // dangling links are allowed
		t.err = t.tolerate(name, err)
	}
	return e
}

// open returns the paths in a folder. It returns nothing if that folder was opened before.
func (t *targets) open(folder string) (names []string) {
	if t.opened[folder] {
		return nil
	}
	t.opened[folder] = true
	children, err := os.ReadDir(filepath.Join(t.root, folder))
	if t.err == nil {
		t.err = t.tolerate(folder, err)
	}
	for _, child := range children {
		names = append(names, path.Join(folder, child.Name()))
	}
	return names
}

// resolve returns the path in the folder that a link points to, if it is a link and stays inside.
func (m *Manifest) resolve(e *entry) (target string, inside bool) {
	if e.kind != kindLink {
		return "", false
	}
	target = path.Join(path.Dir(e.path), e.target)
	if path.IsAbs(e.target) {
		target, _ = filepath.Rel(m.root, e.target) // on an error it is empty, which is not local
	}
	return target, filepath.IsLocal(target)
}

// OutsideLinks returns the links that lead out of the folder. What they point to is not saved.
func (m *Manifest) OutsideLinks() (links []string) {
	for i := range m.entries {
		if _, inside := m.resolve(&m.entries[i]); m.entries[i].kind == kindLink && !inside {
			links = append(links, m.entries[i].path)
		}
	}
	return links
}

// Link is a symbolic link.
type Link struct{ Path, Target string }

// BrokenLinks returns the links that lead to nothing in the manifest.
func (m *Manifest) BrokenLinks() (links []Link) {
	t := newTree(m)
	for i := range m.entries {
		if e := &m.entries[i]; e.kind == kindLink && t.follow(e.path) == nil {
			links = append(links, Link{e.path, e.target})
		}
	}
	return links
}
