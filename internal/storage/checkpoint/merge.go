package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/stint-run/stint/internal/storage/disk"
)

// RestoreInto is Restore for a user's folder, which may hold other things. Files
// of the same name are replaced, but only after all have arrived whole.
func RestoreInto(
	ctx context.Context, objects Objects, m *Manifest, folder string, progress func(done, total int64),
) error {
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	staging, err := os.MkdirTemp(folder, ".stint-pull-")
	if err != nil {
		return err
	}
	plain := &Manifest{root: m.root, entries: slices.Clone(m.entries)}
	for i := range plain.entries {
		// A script does not get to make set-id programs on its user's computer.
		plain.entries[i].mode &^= fs.ModeSetuid | fs.ModeSetgid
	}
	if err = Restore(ctx, objects, plain, staging, progress); err == nil {
		err = Merge(staging, folder)
	}
	return errors.Join(err, disk.RemoveAll(staging))
}

// Merge moves the contents of one folder into another, replacing files of the same name.
func Merge(from, to string) error {
	children, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	for _, child := range children {
		source, target := filepath.Join(from, child.Name()), filepath.Join(to, child.Name())
		existing, err := os.Lstat(target)
		switch {
		case err == nil && existing.IsDir() != child.IsDir():
			err = fmt.Errorf("%s is in the way: one is a folder, and the other is not", target)
		case child.IsDir():
			err = mergeFolder(source, target, err == nil)
		default:
			err = os.Rename(source, target)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// mergeFolder makes read-only folders writable for the move, and then restores their modes.
func mergeFolder(source, target string, exists bool) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	if err := os.Chmod(source, 0o700); err != nil {
		return err
	}
	if !exists {
		return errors.Join(os.Rename(source, target), os.Chmod(target, info.Mode()))
	}
	info, err = os.Stat(target)
	if err != nil || info.Mode()&0o200 != 0 {
		return Merge(source, target)
	}
	return errors.Join(os.Chmod(target, 0o700), Merge(source, target), os.Chmod(target, info.Mode()))
}
