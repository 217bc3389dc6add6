package agent

import (
	"fmt"
	"hash/fnv"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	. "github.com/stint-run/stint/internal/testing/testkit"
)

func init() {
	programs["history"], programs["trainer"] = writeHistory, train
}

func command(program string, args ...any) string {
	return fmt.Sprintf("PROGRAM=%s %s %s", program, Must(os.Executable()), fmt.Sprintln(args...))
}

const (
	writers = 3
	// The mapped file has several chunks.
	mappedName, mappedSize = "mapped", 3 << 20
)

// history is an endless series of changes to a folder, which follows from a seed. Each change is
// one system call or one store, so the folder has no states but those between them.
type history struct {
	random *rand.Rand
	files  map[string]*content
	// pending holds the rest of a series of changes that belong together.
	pending []change
	writer  int
}

type change struct {
	kind     string
	name, to string
	at       int
	data     []byte
}

// content keeps a sum of a file's bytes by their places, which a change updates in its own time.
type content struct {
	data []byte
	sum  uint64
}

func (c *content) write(at int, data []byte) {
	c.data = append(c.data, make([]byte, max(at+len(data)-len(c.data), 0))...)
	for i, b := range data {
		weight := uint64(at+i+1) * 0x9e3779b97f4a7c15
		c.sum += (uint64(b) - uint64(c.data[at+i])) * (weight ^ weight>>29)
		c.data[at+i] = b
	}
}

func digest(files map[string]*content) (sum uint64) {
	for name, c := range files {
		hash := fnv.New64()
		Must(fmt.Fprint(hash, c.sum, name, len(c.data)))
		sum += hash.Sum64()
	}
	return sum
}

func digestOfFolder(folder string) uint64 {
	files := map[string]*content{}
	Must(0, filepath.WalkDir(folder, func(path string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() {
			c := &content{}
			c.write(0, Must(os.ReadFile(path)))
			files[Must(filepath.Rel(folder, path))] = c
		}
		return err
	}))
	return digest(files)
}

func newHistory(seed uint64) *history {
	h := &history{random: rand.New(rand.NewPCG(seed, 0)), files: map[string]*content{}}
	h.pending = []change{
		{kind: "truncate", name: mappedName}, {kind: "write", name: mappedName, at: mappedSize - 1, data: []byte{1}},
	}
	return h
}

func (h *history) bytes(most int) []byte {
	data := make([]byte, 1+h.random.IntN(most))
	for i := range data {
		data[i] = byte(h.random.Uint32())
	}
	return data
}

func (h *history) plan() []change {
	fresh := fmt.Sprintf("d%d/f%d", h.random.IntN(4), h.random.IntN(40))
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(h.files)), func(name string) bool { return name == mappedName })
	if len(names) == 0 {
		return []change{{kind: "truncate", name: fresh}}
	}
	name := names[h.random.IntN(len(names))]
	size := len(h.files[name].data)
	switch h.random.IntN(8) {
	case 0:
		return []change{{kind: "append", name: name, at: size, data: h.bytes(500)}}
	case 1:
		return []change{{kind: "write", name: name, at: h.random.IntN(size + 1), data: h.bytes(2000)}}
	case 2:
		return []change{
			{kind: "truncate", name: fresh}, {kind: "write", name: fresh, data: h.bytes(2000)},
			{kind: "write", name: fresh, at: 2000, data: h.bytes(2000)},
		}
	case 3:
		return []change{{kind: "truncate", name: name, at: size / 2}}
	case 4:
		return []change{
			{kind: "truncate", name: "next"}, {kind: "write", name: "next", data: h.bytes(2000)},
			{kind: "rename", name: "next", to: fresh},
		}
	case 5:
		return []change{{kind: "delete", name: name}}
	default:
		return []change{{kind: "store", name: mappedName, at: h.random.IntN(mappedSize), data: h.bytes(1)}}
	}
}

// next returns a change and the process that makes it, and applies it to the model.
func (h *history) next() (c change, writer int) {
	if len(h.pending) == 0 {
		h.pending = h.plan()
	}
	if h.random.IntN(10) == 0 {
		h.writer = h.random.IntN(writers)
	}
	c, h.pending = h.pending[0], h.pending[1:]
	if h.files[c.name] == nil {
		h.files[c.name] = &content{}
	}
	switch file := h.files[c.name]; c.kind {
	case "truncate":
		file.write(c.at, make([]byte, len(file.data)-c.at))
		file.data = file.data[:c.at]
	case "rename":
		h.files[c.to] = file
		delete(h.files, c.name)
	case "delete":
		delete(h.files, c.name)
	default:
		file.write(c.at, c.data)
	}
	return c, h.writer
}

func mapFile(path string, size int) []byte {
	file := Must(os.OpenFile(path, os.O_RDWR, 0))
	defer file.Close()
	return Must(syscall.Mmap(int(file.Fd()), 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED))
}

// progress is shared by the writers and the test, in a file outside the workdir.
type progress struct{ changes, stop atomic.Int64 }

func mapProgress(path string) *progress {
	return (*progress)(unsafe.Pointer(&mapFile(path, int(unsafe.Sizeof(progress{})))[0]))
}

// writeHistory makes one writer's changes, each in its turn.
// Its arguments are the seed, its number and the file of progress.
func writeHistory(args []string) {
	h, self, shared := newHistory(Must(strconv.ParseUint(args[0], 10, 64))), Must(strconv.Atoi(args[1])),
		mapProgress(args[2])
	var mapped []byte
	for turn := int64(0); ; turn++ {
		c, writer := h.next()
		if writer != self {
			continue
		}
		for shared.changes.Load() != turn && shared.stop.Load() == 0 {
			time.Sleep(100 * time.Microsecond)
		}
		if shared.stop.Load() != 0 {
			return
		}
		if c.kind == "store" && mapped == nil {
			mapped = mapFile(mappedName, mappedSize)
		}
		c.make(mapped)
		shared.changes.Add(1)
	}
}

func (c change) make(mapped []byte) {
	write := func(flag int, do func(*os.File) (int, error)) {
		file := Must(os.OpenFile(c.name, os.O_WRONLY|flag, 0o644))
		Must(do(file))
		Must(0, file.Close())
	}
	switch {
	case c.kind == "store":
		mapped[c.at] = c.data[0]
	case c.kind == "append":
		write(os.O_APPEND, func(file *os.File) (int, error) { return file.Write(c.data) })
	case c.kind == "write":
		write(0, func(file *os.File) (int, error) { return file.WriteAt(c.data, int64(c.at)) })
	case c.kind == "rename":
		Must(0, os.Rename(c.name, c.to))
	case c.kind == "delete":
		Must(0, os.Remove(c.name))
	case c.at > 0:
		Must(0, os.Truncate(c.name, int64(c.at)))
	default:
		write(os.O_CREATE|os.O_TRUNC, func(*os.File) (int, error) { return 0, nil })
	}
}
