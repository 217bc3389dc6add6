package disk

import (
	"errors"
	"os"
)

// Clone always fails: macOS clones only a whole file to a new name.
func Clone(*os.File, int64, *os.File) error { return errors.ErrUnsupported }

// Reserve does nothing: it is only a hint.
func Reserve(*os.File, int64, int64) {}
