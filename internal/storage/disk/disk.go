// Package disk holds the file operations that the standard library lacks.
package disk

import (
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"syscall"
)

// Free returns the bytes that this user may still write where path is. If that is
// unknown it returns a large number, so that the caller tries the write and finds out.
func Free(path string) uint64 {
	var stat syscall.Statfs_t
	if syscall.Statfs(path, &stat) != nil || stat.Blocks == 0 {
		return math.MaxInt64
	}
	if stat.Files > 0 && stat.Ffree == 0 {
		return 0
	}
	return stat.Bavail * uint64(stat.Bsize)
}

// IsFull reports whether err comes from a full disk or quota.
func IsFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// RemoveAll is os.RemoveAll that also gets through read-only folders, such as Go's module cache.
func RemoveAll(folder string) error {
	if err := os.RemoveAll(folder); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	_ = filepath.WalkDir(folder, func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() {
			_ = os.Chmod(path, 0o700) // the second removal reports what is left
		}
		return nil
	})
	return os.RemoveAll(folder)
}

// WriteTemp writes a new file in folder, durably, and returns its path.
func WriteTemp(folder string, content io.Reader, mode fs.FileMode) (string, error) {
	file, err := os.CreateTemp(folder, ".tmp-")
	if err != nil {
		return "", err
	}
	if _, err = io.Copy(file, content); err == nil {
		err = errors.Join(file.Chmod(mode), file.Sync())
	}
	if err = errors.Join(err, file.Close()); err != nil {
		return "", errors.Join(err, os.Remove(file.Name()))
	}
	return file.Name(), nil
}

// Replace writes a file durably and atomically: a reader, even after a crash, sees either the old content or the new.
func Replace(path string, content io.Reader, mode fs.FileMode) error {
	temp, err := WriteTemp(filepath.Dir(path), content, mode)
	if err != nil {
		return err
	}
	if err := os.Rename(temp, path); err != nil {
		return errors.Join(err, os.Remove(temp))
	}
	return SyncFolder(filepath.Dir(path))
}

// SyncFolder makes the names in a folder durable.
func SyncFolder(path string) error {
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// IgnoreMissing returns nil for an error that says that there is no such file.
func IgnoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// ReadAtMost reads the beginning of a file, so that a huge one can be refused quickly.
func ReadAtMost(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, limit))
}
