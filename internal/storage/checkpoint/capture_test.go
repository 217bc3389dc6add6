package checkpoint

import (
	"bytes"
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	. "github.com/stint-run/stint/internal/testing/testkit"
)

func (s *series) capture() *Capture {
	s.saves++
	c := NewCapture(s.t.Context(), s.bucket, fmt.Sprintf("t/d/%d/", s.saves), s.Folder, s.last, s.t.TempDir())
	s.t.Cleanup(c.Close)
	return c
}

func (s *series) finish(c *Capture) (snapshot *Snapshot, unheld []string) {
	snapshot, unheld, err := c.Finish()
	OK(s.t, err)
	s.key, s.sum, err = snapshot.Seal(s.t.Context())
	OK(s.t, err)
	s.last = snapshot.Manifest
	return snapshot, unheld
}

func noWrites() Writes { return Writes{} }

func TestACaptureIsTheFolderAsItWasSetAside(t *testing.T) {
	s := newSeries(t, map[string]string{
		"steady/big": noise(1, 3*chunkSize), "model": noise(2, 2*chunkSize), "old": "x", "empty": "",
	})
	c := s.capture()
	Equal(t, Must(c.CopyAhead(noWrites, time.Now().Add(time.Hour))), Backlog{})
	WriteFiles(t, s.Path, map[string]string{"model": noise(3, 2*chunkSize), "new": "y"})
	OK(t, os.Remove(s.at("old")))
	OK(t, os.Rename(s.at("steady"), s.at("moved")))
	want := picture(s.Path)

	OK(t, c.Look(t.Context()))
	OK(t, c.SetAside(t.Context(), nil, false))
	Equal(t, len(c.aside), 2) // what was copied ahead needs no copy, though its folder was renamed
	WriteFiles(t, s.Path, map[string]string{"model": "later", "new": "later", "newer": "later"})
	s.finish(c)
	Equal(t, picture(Must(s.tryRestore())), want)
}

func TestAFileThatIsOpenOrNotAtRestIsNotCopiedAhead(t *testing.T) {
	s := newSeries(t, map[string]string{"open": "12", "closed": "345"})
	open := func() Writes { return Writes{Open: map[uint64]bool{stampOf(Must(os.Stat(s.at("open")))).inode: true}} }
	Equal(t, Must(s.capture().CopyAhead(open, time.Now().Add(time.Hour))), Backlog{Files: 1, Bytes: 2})
	Equal(t, Must(s.capture().CopyAhead(noWrites, time.Now().Add(-time.Hour))), Backlog{Files: 2, Bytes: 5})
}

func TestWithNoRoomACaptureUploadsWhileItHolds(t *testing.T) {
	s := newSeries(t, map[string]string{"model": noise(1, 2*chunkSize)})
	want := picture(s.Path)
	for _, mayUpload := range []bool{false, true} {
		c := s.capture()
		c.spool.copied = 1 << 60
		OK(t, c.Look(t.Context()))
		err := c.SetAside(t.Context(), nil, mayUpload)
		if c.spool.end > 0 {
			t.Log("this disk has reflinks, which need no room")
		} else if !mayUpload {
			Is(t, err, ErrNoRoom)
			continue
		}
		OK(t, err)
		s.finish(c)
		Equal(t, picture(Must(s.tryRestore())), want)
	}
}

func TestAFileThatChangesDuringTheHoldIsNamed(t *testing.T) {
	s := newSeries(t, map[string]string{"theirs": "before", "gone": "x"})
	c := s.capture()
	OK(t, c.Look(t.Context()))
	WriteFiles(t, s.Path, map[string]string{"theirs": "afterwards"})
	OK(t, os.Remove(s.at("gone")))
	OK(t, c.SetAside(t.Context(), nil, true))
	snapshot, unheld := s.finish(c)
	Equal(t, unheld, []string{"gone", "theirs"})
	Equal(t, paths(snapshot.Manifest), "theirs")
	Equal(t, s.restored("theirs"), "afterwards")
}

func manyFiles(count int) map[string]string {
	files := map[string]string{}
	for i := range count {
		files[fmt.Sprintf("%d/%d", i/100, i)] = fmt.Sprint("content ", i)
	}
	return files
}

func TestALargeManifestUploadsOnlyThePagesThatChanged(t *testing.T) {
	s := newSeries(t, manyFiles(6000))
	s.Paged = true
	first := s.save()
	// A new file comes early in the list, so that all others change their places.
	WriteFiles(t, s.Path, map[string]string{"30/3000": "xy", "0/!": "new"})
	s.last = Must(Load(t.Context(), s.bucket, s.key, s.sum))
	if second := s.save(); second.Uploaded > first.Uploaded/4 {
		t.Errorf("%d bytes were uploaded, after %d for all", second.Uploaded, first.Uploaded)
	}
	Equal(t, picture(Must(s.tryRestore())), picture(s.Path))

	// Pruning keeps all that the manifest's first object names, and that is enough.
	manifest, _ := s.bucket.Object(s.key)
	needed := Must(PackKeys(bytes.NewReader(manifest), s.sum))
	Equal(t, len(needed), 4)
	for _, key := range needed {
		data, _ := s.bucket.Object(key)
		OK(t, s.bucket.Delete(t.Context(), []string{key}))
		_, err := s.tryRestore()
		Is(t, err, ErrDamaged)
		OK(t, s.bucket.Put(t.Context(), key, data))
	}
}

func TestAManifestIsPlainIfItIsSmallOrItsReaderIsOld(t *testing.T) {
	for files, paged := range map[int]bool{100: true, 3000: false} {
		s := newSeries(t, manyFiles(files))
		s.Paged = paged
		s.save()
		manifest, _ := s.bucket.Object(s.key)
		Equal(t, manifest[len(magic)], plainFormat)
	}
}

func TestALargeFilesChunksAreSplitOverPages(t *testing.T) {
	c := &chunk{pack: &pack{"p/1", 9}, offset: 1, stored: 2, size: 3}
	m, s := &Manifest{entries: []entry{{path: "big"}}}, newSeries(t, nil)
	for range 100_000 {
		m.entries[0].chunks = append(m.entries[0].chunks, c)
	}
	m.pages = Must(m.writePages(newPacker(t.Context(), s.bucket, "pages/", map[hash]*chunk{})))
	OK(t, s.bucket.Put(t.Context(), "0", m.encodePaged()))
	Equal(t, Must(Load(t.Context(), s.bucket, "0", sumOf(m.encodePaged()))).FileSize("big"), 300_000)
}

func TestLinksAreFollowedAsTheKernelDoes(t *testing.T) {
	s := newSeries(t, map[string]string{"store/a/b/x": "", "store/a/y": "", "store/unwanted": "", "out/plain": ""})
	for link, target := range map[string]string{
		"deep": "store/a/b", "out/up": "../deep/../y", "out/through": "../deep/x", "out/away": "../../x",
		"out/self": "self",
	} {
		OK(t, os.Symlink(target, s.at(link)))
	}
	s.Filter = NewFilter([]string{"store", "deep"}, []string{"out"})
	outputs, _ := s.save().Manifest.Select([]string{"out"})
	Equal(t, paths(outputs),
		"deep out out/away out/plain out/self out/through out/up store store/a store/a/b store/a/b/x store/a/y")
	Equal(t, outputs.BrokenLinks(), []Link{{"out/away", "../../x"}, {"out/self", "self"}})
	Equal(t, outputs.Files(), []string{"deep/x", "out/plain", "out/through", "out/up", "store/a/b/x", "store/a/y"})
}

func TestASparseFileIsRestoredSparse(t *testing.T) {
	s := newSeries(t, map[string]string{"sparse": noise(1, chunkSize)})
	overwrite(t, s.at("sparse"), "end", 64*chunkSize)
	s.save()
	restored := Must(s.tryRestore())
	Equal(t, picture(restored), picture(s.Path))
	var stat syscall.Stat_t
	OK(t, syscall.Stat(restored+"/sparse", &stat))
	if used := stat.Blocks * 512; used > 20*chunkSize {
		t.Errorf("it takes %d bytes of the disk", used)
	}
}
