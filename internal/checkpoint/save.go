package checkpoint

import (
	"context"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"
)

// tries is how often a changing file is read, and a changing folder listed.
const tries = 3

// Folder is a folder to save, and how.
type Folder struct {
	Path   string
	Filter Filter
	// Skip, unless empty, is a folder within that is never saved.
	Skip string
	// Live is true for a workdir that is saved again and again. Files that have not
	// changed are then not read, which takes touching the folder's change time.
	Live bool
	// Mapped holds the inodes of files that are mapped for writing. Such writes
	// leave no mark on a file's times, so these are read every time.
	Mapped map[uint64]bool
	// Progress, unless nil, is told the bytes read so far and in all.
	Progress func(done, total int64)
}

// Snapshot is a folder whose packs are in the bucket. Seal makes it a checkpoint.
type Snapshot struct {
	Manifest *Manifest
	// Changed is false if the folder is just as in the parent.
	Changed bool
	// Unsettled names files that kept changing. Each stands at its version in the
	// parent, or is left out.
	Unsettled []string
	Uploaded  int64

	objects Objects
	prefix  string
}

// Save uploads what the parent, which may be nil, does not hold, as <prefix>1,
// <prefix>2 and so on. A prefix is used once.
func Save(ctx context.Context, objects Objects, prefix string, folder Folder, parent *Manifest) (*Snapshot, error) {
	if parent == nil {
		parent = &Manifest{}
	}
	s := &saver{Folder: folder, packer: newPacker(ctx, objects, prefix, parent.reusableChunks())}
	latest := parent
	var err error
	// A file that went away may have been replaced by one that the listing missed,
	// as when a script writes step-2 and deletes step-1.
	for try, again := 1, true; again && err == nil; try++ {
		latest, again, err = s.pass(s.packer.failed, latest, try == tries)
	}
	if err == nil {
		s.packer.flush()
	}
	if uploadErr := s.packer.uploads.Wait(); uploadErr != nil {
		err = uploadErr
	}
	if err != nil {
		return nil, err
	}
	return &Snapshot{
		Manifest: latest, Changed: !slices.EqualFunc(latest.entries, parent.entries, sameEntry),
		Unsettled: s.unsettled, Uploaded: s.packer.uploaded, objects: objects, prefix: prefix,
	}, nil
}

// Seal uploads the manifest as <prefix>0, and returns its key and SHA-256.
func (s *Snapshot) Seal(ctx context.Context) (key, sum string, err error) {
	data := s.Manifest.encode()
	s.Uploaded += int64(len(data))
	return s.prefix + "0", sumOf(data), s.objects.Put(ctx, s.prefix+"0", data)
}

func sameEntry(a, b entry) bool {
	return a.path == b.path && a.kind == b.kind && a.mode == b.mode && a.modTime == b.modTime && a.target == b.target &&
		slices.EqualFunc(a.chunks, b.chunks, func(a, b *chunk) bool { return a.hash == b.hash })
}

// reusableChunks leaves out packs that are mostly dead. What lives in them is stored
// again, so that they can be pruned.
func (m *Manifest) reusableChunks() map[hash]*chunk {
	chunks, live := map[hash]*chunk{}, map[*pack]int64{}
	for i := range m.entries {
		for _, c := range m.entries[i].chunks {
			if chunks[c.hash] == nil {
				chunks[c.hash] = c
				live[c.pack] += int64(c.stored)
			}
		}
	}
	for sum, c := range chunks {
		if dead := c.pack.size - live[c.pack]; dead > chunkSize && dead > 2*live[c.pack] {
			delete(chunks, sum)
		}
	}
	return chunks
}

type saver struct {
	Folder
	packer      *packer
	tick        int64
	done, total int64
	unsettled   []string
}

// pass lists the folder and reads what differs from before. It reports whether
// something went away meanwhile; in the last pass such files keep their old version.
func (s *saver) pass(ctx context.Context, before *Manifest, last bool) (m *Manifest, again bool, err error) {
	if s.Live {
		s.tick = nextTick(s.Path)
	}
	listing := &scan{root: s.Path, filter: s.Filter, limit: MaxFiles}
	listing.skip, _ = os.Stat(s.Skip) // if it is not there, there is nothing to skip
	if err := listing.folder(ctx, ".", byRules); err != nil {
		return nil, false, err
	}
	old := make(map[string]*entry, len(before.entries))
	for i := range before.entries {
		if e := &before.entries[i]; e.kind == kindFile {
			old[e.path] = e
		}
	}
	s.done, s.total, s.unsettled, again = 0, 0, nil, listing.changed
	for i := range listing.entries {
		s.total += listing.entries[i].stamp.size
	}
	m = &Manifest{entries: listing.entries[:0]}
	for _, e := range listing.entries {
		if e.kind == kindFile {
			err = s.file(ctx, &e, old[e.path])
		}
		switch {
		case err == nil:
			m.entries = append(m.entries, e)
		case errors.Is(err, errChanging) || vanished(err):
			again = again || vanished(err)
			s.unsettled, err = append(s.unsettled, e.path), nil
			if whole := old[e.path]; whole != nil {
				m.entries = append(m.entries, *whole)
			}
		default:
			return nil, false, err
		}
	}
	if again {
		m.keepMissing(before)
	}
	return m, again && !last, nil
}

// keepMissing adds the files of before that m lacks, where their folder still is.
// After an unsteady listing, a stale file is a lesser harm than a missing one.
func (m *Manifest) keepMissing(before *Manifest) {
	isFolder := map[string]bool{".": true}
	for i := range m.entries {
		isFolder[m.entries[i].path] = m.entries[i].kind == kindFolder
	}
	for _, e := range before.entries {
		if _, listed := isFolder[e.path]; !listed && isFolder[path.Dir(e.path)] && len(m.entries) < MaxFiles {
			m.entries = append(m.entries, e)
			isFolder[e.path] = e.kind == kindFolder
		}
	}
}

var errChanging = errors.New("the file changed while it was read")

func (s *saver) file(ctx context.Context, e, old *entry) error {
	stillStored := func(c *chunk) bool { return s.packer.known[c.hash] != nil }
	if old != nil && old.stamp == e.stamp && !s.Mapped[e.stamp.inode] &&
		!slices.ContainsFunc(old.chunks, func(c *chunk) bool { return !stillStored(c) }) {
		e.chunks = old.chunks
		s.advance(e.stamp.size)
		return nil
	}
	err, done := errChanging, s.done
	for try := 0; try < tries && errors.Is(err, errChanging); try++ {
		s.done = done
		err = s.read(ctx, e)
	}
	return err
}

func (s *saver) read(ctx context.Context, e *entry) error {
	// Should a link or a pipe have taken the file's place, it is neither followed nor waited for.
	file, err := os.OpenFile(filepath.Join(s.Path, e.path), os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return os.ErrNotExist
	}
	e.mode, e.modTime, e.stamp, e.chunks = info.Mode()&keptModeBits, info.ModTime().UnixNano(), stampOf(info), nil
	for left := info.Size(); left > 0; left -= chunkSize {
		if err := ctx.Err(); err != nil {
			return err
		}
		size, err := io.ReadFull(file, s.packer.space()[:min(left, chunkSize)])
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return errChanging
		} else if err != nil {
			return err
		}
		// Being renamed over moves the change time, and leaves the open file whole.
		if now, err := file.Stat(); err != nil {
			return err
		} else if now.Size() != info.Size() || !now.ModTime().Equal(info.ModTime()) {
			return errChanging
		}
		e.chunks = append(e.chunks, s.packer.add(size))
		s.advance(int64(size))
	}
	if e.stamp.changeTime >= s.tick || s.Mapped[e.stamp.inode] {
		e.stamp = stamp{}
	}
	return nil
}

func (s *saver) advance(bytes int64) {
	if s.done += bytes; s.Progress != nil {
		s.Progress(min(s.done, s.total), s.total)
	}
}
