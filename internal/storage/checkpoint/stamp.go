package checkpoint

import (
	"io/fs"
	"os"
	"syscall"
	"time"
)

// stamp tells whether a file has changed, without reading it. The change time
// catches writers that put the modification time back.
type stamp struct {
	device, inode       uint64
	size                int64
	modTime, changeTime int64
}

func stampOf(info fs.FileInfo) stamp {
	stat, _ := info.Sys().(*syscall.Stat_t)
	return stamp{deviceOf(stat), stat.Ino, info.Size(), info.ModTime().UnixNano(), changeTime(stat)}
}

// nextTick waits for the file system's clock to advance, and returns its new value. That clock is coarse, so two writes
// within one tick give the same stamp. A stamp can therefore be trusted only if it is older than the returned time.
// nextTick returns 0 if it can't read the clock.
func nextTick(folder string) int64 {
	read := func() int64 {
		info, err := os.Stat(folder)
		if err == nil && os.Chmod(folder, info.Mode()) == nil { // which sets the change time, and needs no space
			if info, err = os.Stat(folder); err == nil {
				return stampOf(info).changeTime
			}
		}
		return 0
	}
	first := read()
	for pause := 100 * time.Microsecond; first != 0 && pause < 20*time.Millisecond; pause *= 2 {
		if now := read(); now > first {
			return now
		}
		time.Sleep(pause)
	}
	return first
}
