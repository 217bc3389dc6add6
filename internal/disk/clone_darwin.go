package disk

import (
	"errors"
	"os"
)

// Clone always fails: macOS clones only a whole file to a new name.
func Clone(*os.File, int64, *os.File) error { return errors.ErrUnsupported }
