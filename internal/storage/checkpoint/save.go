package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// tries is how many times a changing file is read, and how many times a changing folder is listed.
const tries = 3

// Folder is a folder to save, and how.
type Folder struct {
	Path   string
	Filter Filter
	// Skip, unless empty, is a folder within that is never saved.
	Skip string
	// Live is true for a workdir that is saved repeatedly. Unchanged files are then not read again. To tell which they
	// are, the save updates the folder's change time (see nextTick).
	Live bool
	// AtRest is the writer's promise that no file is half written, not even a file that is growing.
	AtRest bool
	// Paged allows the paged format for a large manifest. Whoever is to read it must know that format.
	Paged bool
	// Mapped holds the inodes of files that are memory-mapped for writing. Such writes don't update a file's times, so
	// these files are read every time.
	Mapped map[uint64]bool
	// Progress, unless nil, is told the bytes read so far and in all.
	Progress func(done, total int64)
}

// Snapshot is a folder whose packs are in the bucket. Seal makes it a checkpoint.
type Snapshot struct {
	Manifest *Manifest
	// Changed is false if the folder is just as in the parent, and stored in the same packs.
	Changed bool
	// Skipped lists the files that kept changing, kept disappearing, or were not readable. Each keeps its version from
	// the parent, or is left out if it has none.
	Skipped  []*fs.PathError
	Uploaded int64

	saver *saver
}

// Save uploads what the parent, which may be nil, does not hold, as <prefix>1,
// <prefix>2 and so on. A prefix is used once.
//
// It reads the files one by one, so they agree with each other only if nothing writes
// them meanwhile. A Capture is for a folder that is in use.
func Save(ctx context.Context, objects Objects, prefix string, folder Folder, parent *Manifest) (*Snapshot, error) {
	s := newSaver(ctx, objects, prefix, folder, parent)
	latest := s.parent
	var err error
	// A file that went away may have been replaced by one that the listing missed,
	// as when a script writes step-2 and deletes step-1.
	for try, again := 1, true; again && err == nil; try++ {
		latest, again, err = s.pass(s.packer.failed, latest, try == tries)
	}
	return s.finish(latest, err)
}

func newSaver(ctx context.Context, objects Objects, prefix string, folder Folder, parent *Manifest) *saver {
	if parent == nil {
		parent = &Manifest{}
	}
	return &saver{
		Folder: folder, parent: parent, packer: newPacker(ctx, objects, prefix, parent.reusableChunks()),
		witnesses: map[string]witness{},
	}
}

// roomForEntries allocates room for a few more entries than the parent has. A slice that grows by appending takes twice
// the memory.
func (s *saver) roomForEntries() []entry { return make([]entry, 0, len(s.parent.entries)*21/20) }

// finish waits for the uploads. An upload's error takes precedence over err, which may only be its consequence.
func (s *saver) finish(m *Manifest, err error) (*Snapshot, error) {
	if err == nil {
		s.packer.flush()
	}
	if err := cmp.Or(s.packer.uploads.Wait(), err); err != nil {
		return nil, err
	}
	m.pages = s.parent.pages
	return &Snapshot{
		Manifest: m, Changed: !slices.EqualFunc(m.entries, s.parent.entries, sameEntry),
		Skipped: s.skipped, Uploaded: s.packer.uploaded, saver: s,
	}, nil
}

// Seal uploads the manifest as <prefix>0, and returns its key and SHA-256.
func (s *Snapshot) Seal(ctx context.Context) (key, sum string, err error) {
	m, packer := s.Manifest, s.saver.packer
	var data []byte
	if s.saver.Paged && m.isLarge() {
		packer.restart(ctx)
		if m.pages, err = m.writePages(packer); err != nil {
			return "", "", err
		}
		data = m.encodePaged()
	} else {
		m.pages = nil
		data = m.encode()
	}
	s.Uploaded = packer.uploaded + int64(len(data))
	return packer.prefix + "0", sumOf(data), packer.objects.Put(ctx, packer.prefix+"0", data)
}

func sameEntry(a, b entry) bool {
	return a.path == b.path && a.kind == b.kind && a.mode == b.mode && a.modTime == b.modTime && a.target == b.target &&
		slices.EqualFunc(a.chunks, b.chunks, func(a, b *chunk) bool { return *a == *b })
}

// reusableChunks returns the chunks that the next checkpoint may share. It leaves out the packs that are mostly unused.
// Their remaining chunks are then stored again, so that those packs can be pruned.
func (m *Manifest) reusableChunks() map[hash]*chunk {
	chunks, live := map[hash]*chunk{}, map[*pack]int64{}
	for c := range m.chunks() {
		if chunks[c.hash] == nil {
			chunks[c.hash] = c
			live[c.pack] += int64(c.stored)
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
	parent      *Manifest
	packer      *packer
	tick        int64
	done, total int64
	skipped     []*fs.PathError
	// witnesses are passed on to the next save.
	witnesses map[string]witness
}

// pass lists the folder and reads the files that differ from before. It reports whether a file disappeared meanwhile,
// which calls for another pass. In the last pass such files keep their old version.
func (s *saver) pass(ctx context.Context, before *Manifest, last bool) (m *Manifest, again bool, err error) {
	if s.Live {
		s.tick = nextTick(s.Path)
	}
	listing, err := s.list(ctx, MaxFiles, s.roomForEntries())
	if err != nil {
		return nil, false, err
	}
	old := filesByPath(s.parent, before)
	s.done, s.total = 0, 0
	s.skipped = listing.denied
	gone, err := s.readFiles(ctx, listing.entries, old)
	if err != nil {
		return nil, false, err
	}
	m = &Manifest{root: s.Path, entries: slices.DeleteFunc(listing.entries, func(e entry) bool {
		return e.path == ""
	}), witnesses: s.witnesses}
	gone = m.dropGoneFolders(append(gone, listing.gone...))
	if len(gone) > 0 && last {
		m.keepMissing(before, ".")
		m.keepMissing(s.parent, ".")
		if !s.AtRest {
			s.skipped = append(s.skipped, skip(gone[0], errors.New("it went away meanwhile")))
		}
	}
	for _, denied := range listing.denied {
		m.keepMissing(s.parent, denied.Path)
	}
	return m, len(gone) > 0 && !last, nil
}

// filesByPath returns the files of some manifests. If several manifests have a file, the last one wins.
func filesByPath(manifests ...*Manifest) map[string]*entry {
	files := make(map[string]*entry, len(manifests[0].entries))
	for _, m := range slices.Compact(manifests) {
		for i := range m.entries {
			if e := &m.entries[i]; e.kind == kindFile {
				files[e.path] = e
			}
		}
	}
	return files
}

// readFiles fills in the entries, and blanks those that are to be left out. It returns
// the files that went away. New files come first, since they may soon be rotated out.
func (s *saver) readFiles(ctx context.Context, entries []entry, old map[string]*entry) (gone []string, err error) {
	var fresh, known []*entry
	for i := range entries {
		e := &entries[i]
		s.total += e.stamp.size
		if e.kind == kindFile && old[e.path] == nil {
			fresh = append(fresh, e)
		} else if e.kind == kindFile {
			known = append(known, e)
		}
	}
	for _, e := range append(fresh, known...) {
		name := e.path
		if err := s.fileOrOld(ctx, e, old[name]); vanished(err) {
			gone = append(gone, name)
		} else if err != nil {
			return nil, err
		}
	}
	return gone, nil
}

// fileOrOld reads a file. A file that keeps changing or is not readable is skipped, and keeps its old version. The
// entry is blanked if there is no old version, or if the file has disappeared.
func (s *saver) fileOrOld(ctx context.Context, e, old *entry) error {
	err := s.file(ctx, e, old)
	switch {
	case vanished(err):
		*e = entry{}
	case errors.Is(err, errChanging) || errors.Is(err, fs.ErrPermission):
		s.skipped = append(s.skipped, skip(e.path, err))
		*e = *cmp.Or(old, &entry{})
		return nil
	}
	return err
}

// dropGoneFolders removes from the manifest the folders that disappeared along with these paths. Otherwise a restored
// script could find its newest checkpoint folder empty. It returns the paths, each replaced by its outermost folder
// that disappeared, if any.
func (m *Manifest) dropGoneFolders(gone []string) []string {
	dropped := map[string]bool{}
	for i := range gone {
		for folder := path.Dir(gone[i]); folder != "."; folder = path.Dir(folder) {
			if _, err := os.Lstat(filepath.Join(m.root, folder)); !vanished(err) {
				break
			}
			gone[i] = folder
			dropped[folder] = true
		}
	}
	if len(dropped) > 0 {
		m.entries = slices.DeleteFunc(m.entries, func(e entry) bool {
			if dropped[path.Dir(e.path)] {
				dropped[e.path] = true
			}
			return dropped[e.path]
		})
	}
	return gone
}

func skip(name string, why error) *fs.PathError {
	return &fs.PathError{Op: "could not save", Path: name, Err: cmp.Or(errors.Unwrap(why), why)}
}

// keepMissing copies into m the entries that before has at or under a path and that m lacks, provided that their folder
// is still in m. When a listing is unreliable, a stale file does less harm than a missing one.
func (m *Manifest) keepMissing(before *Manifest, under string) {
	isFolder := map[string]bool{".": true}
	for i := range m.entries {
		isFolder[m.entries[i].path] = m.entries[i].kind == kindFolder
	}
	for _, e := range before.entries {
		within := under == "." || e.path == under || strings.HasPrefix(e.path, under+"/")
		if _, listed := isFolder[e.path]; within && !listed && isFolder[path.Dir(e.path)] && len(m.entries) < MaxFiles {
			m.entries = append(m.entries, e)
			isFolder[e.path] = e.kind == kindFolder
		}
	}
}

func (s *saver) advance(bytes int64) {
	s.done += bytes
	if s.Progress != nil {
		s.Progress(min(s.done, s.total), s.total)
	}
}
