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

// nextTick waits for the file system's clock to move on, and returns it. That clock
// is coarse, so a stamp proves something only if it is older than this: a second
// write within one tick would look the same. It returns 0 if it can't tell.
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
