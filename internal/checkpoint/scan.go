package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"
)

// scan lists what a folder holds, without reading any file.
type scan struct {
	root   string
	filter Filter
	// skip, unless nil, is a folder that is never saved.
	skip  fs.FileInfo
	limit int

	entries []entry
	// gone holds what went away between being listed and looked at.
	gone   []string
	denied []*fs.PathError
}

// scope is what the folders above an entry have decided.
type scope int

const (
	byRules     scope = iota
	everything        // inside an output
	outputsOnly       // inside an excluded folder
)

func vanished(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ELOOP)
}

func (s *scan) folder(ctx context.Context, folder string, within scope) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	children, err := os.ReadDir(filepath.Join(s.root, folder))
	if err != nil {
		return err
	}
	for _, child := range children {
		name, inner := path.Join(folder, child.Name()), within
		switch {
		case within == everything || s.filter.isOutput(name):
			inner = everything
		case within == outputsOnly || s.filter.excludes(s.root, name, child.IsDir()):
			if inner = outputsOnly; !child.IsDir() || !s.filter.mayHoldOutput(name) {
				continue
			}
		}
		if err := s.add(ctx, name, inner); vanished(err) {
			s.gone = append(s.gone, name)
		} else if errors.Is(err, fs.ErrPermission) {
			s.denied = append(s.denied, skip(name, err))
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (s *scan) add(ctx context.Context, name string, within scope) error {
	info, err := os.Lstat(filepath.Join(s.root, name))
	if err != nil {
		return err
	}
	e := entry{path: name, mode: info.Mode() & keptModeBits, modTime: info.ModTime().UnixNano()}
	switch {
	case info.Mode().IsRegular():
		e.stamp = stampOf(info)
	case info.IsDir() && (s.skip == nil || !os.SameFile(info, s.skip)):
		e.kind = kindFolder
	case info.Mode()&fs.ModeSymlink != 0:
		e.kind = kindLink
		if e.target, err = os.Readlink(filepath.Join(s.root, name)); err != nil {
			return err
		}
	default:
		return nil // sockets, pipes and devices mean nothing on another machine
	}
	if len(s.entries) == s.limit {
		return fmt.Errorf("the workdir has more than the limit of %d files; leave some out with exclude", s.limit)
	}
	s.entries = append(s.entries, e)
	if e.kind != kindFolder {
		return nil
	}
	before := len(s.entries)
	err = s.folder(ctx, name, within)
	if vanished(err) || within == outputsOnly && len(s.entries) == before {
		s.entries = s.entries[:before-1]
	}
	return err
}
