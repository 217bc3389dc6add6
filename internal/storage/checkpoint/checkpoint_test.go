package checkpoint

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/stint-run/stint/internal/storage/disk"
	"github.com/stint-run/stint/internal/testing/fake"
	. "github.com/stint-run/stint/internal/testing/testkit"
)

// series is one workdir's checkpoints.
type series struct {
	t      *testing.T
	bucket *fake.Bucket
	Folder
	saves    int
	last     *Manifest
	key, sum string
}

func tempDir(t *testing.T) string {
	dir := t.TempDir()
	t.Cleanup(func() { OK(t, disk.RemoveAll(dir)) })
	return dir
}

func newSeries(t *testing.T, files map[string]string) *series {
	s := &series{t: t, bucket: fake.NewBucket(), Folder: Folder{Path: tempDir(t), Live: true}}
	WriteFiles(t, s.Path, files)
	return s
}

func (s *series) at(name string) string { return filepath.Join(s.Path, name) }

func (s *series) save() *Snapshot {
	s.saves++
	snapshot := Must(Save(s.t.Context(), s.bucket, fmt.Sprintf("t/d/%d/", s.saves), s.Folder, s.last))
	var err error
	s.key, s.sum, err = snapshot.Seal(s.t.Context())
	OK(s.t, err)
	s.last = snapshot.Manifest
	return snapshot
}

func (s *series) tryRestore() (string, error) {
	dir := tempDir(s.t)
	m, err := Load(s.t.Context(), s.bucket, s.key, s.sum)
	if err == nil {
		err = Restore(s.t.Context(), s.bucket, m, dir, nil)
	}
	return dir, err
}

func (s *series) restored(name string) string {
	return string(Must(os.ReadFile(filepath.Join(Must(s.tryRestore()), name))))
}

// picture lists all that a checkpoint promises to keep.
func picture(dir string) (lines []string) {
	Must(0, filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err != nil || path == dir {
			return err
		}
		info, content := Must(d.Info()), ""
		if info.Mode().IsRegular() {
			content = fmt.Sprintf("%x", sha256.Sum256(Must(os.ReadFile(path))))
		} else if !info.IsDir() {
			content = Must(os.Readlink(path))
		}
		lines = append(lines,
			fmt.Sprintf("%q %v %d %s", path[len(dir):], info.Mode(), info.ModTime().UnixNano(), content))
		return nil
	}))
	return lines
}

func noise(seed byte, size int) string {
	data := make([]byte, size)
	Must(rand.NewChaCha8([32]byte{seed}).Read(data))
	return string(data)
}

func paths(m *Manifest) string {
	var names []string
	for _, e := range m.entries {
		names = append(names, e.path)
	}
	return strings.Join(names, " ")
}

func TestEverythingSurvives(t *testing.T) {
	s := newSeries(t, map[string]string{
		"empty": "", "a b/café\n.txt": "text", "run": "#!/bin/sh", "locked/file": "x", "twin": "x",
		"big": noise(1, 2*packSize+5), "exact": noise(2, chunkSize), "zeros": string(make([]byte, 3*chunkSize)),
		"words": strings.Repeat("compress me ", 300000),
	})
	for _, err := range []error{
		os.Mkdir(s.at("hollow"), 0o750), os.Chmod(s.at("run"), 0o755), os.Chmod(s.at("locked/file"), 0o400),
		os.Chmod(s.at("locked"), 0o555),
		os.Symlink("a b", s.at("link")), os.Symlink("/nowhere", s.at("dangling")),
		os.Chtimes(s.at("run"), time.Time{}, time.Unix(-5, 7)),
	} {
		OK(t, err)
	}
	want := picture(s.Path)
	OK(t, syscall.Mkfifo(s.at("pipe"), 0o600))
	if uploaded := s.save().Uploaded; uploaded > 2*packSize+chunkSize+50000 {
		t.Errorf("%d bytes were uploaded: text and zeros should shrink", uploaded)
	}
	Equal(t, picture(Must(s.tryRestore())), want)
}

func TestAnySeriesOfChangesIsRestored(t *testing.T) {
	Property(t, func(r *rapid.T) {
		s := newSeries(t, nil)
		for range rapid.IntRange(1, 4).Draw(r, "saves") {
			for range rapid.IntRange(0, 4).Draw(r, "changes") {
				name := rapid.SampledFrom([]string{"a", "b", "a/x", "a/y", "a/x/z"}).Draw(r, "name")
				content := noise(rapid.ByteMax(2).Draw(r, "seed"),
					rapid.SampledFrom([]int{0, 9, 9, chunkSize + 1}).Draw(r, "size"))
				// Some of these fail, as when a folder is in the way, and that is one more case.
				_ = rapid.SampledFrom([]func() error{
					func() error { return os.WriteFile(s.at(name), []byte(content), 0o644) },
					func() error { return os.MkdirAll(s.at(name), 0o755) },
					func() error { return os.RemoveAll(s.at(name)) },
					func() error { return os.Rename(s.at(name), s.at("b")) },
					func() error { return os.Symlink("b", s.at(name)) },
					func() error { return os.Chmod(s.at(name), 0o700) },
				}).Draw(r, "change")()
			}
			s.save()
			Equal(r, picture(Must(s.tryRestore())), picture(s.Path))
		}
	})
}

func overwrite(t testing.TB, path, content string, at int64) {
	file := Must(os.OpenFile(path, os.O_WRONLY, 0))
	Must(file.WriteAt([]byte(content), at))
	OK(t, file.Close())
}

func TestOnlyChangedDataMoves(t *testing.T) {
	s := newSeries(t, map[string]string{"big": noise(1, 12*chunkSize)})
	s.save()
	Equal(t, s.save().Changed, false)
	OK(t, os.Rename(s.at("big"), s.at("moved")))
	overwrite(t, s.at("moved"), "x", 5*chunkSize+7)
	Equal(t, s.save().Uploaded/chunkSize, 1)
}

func TestAChangeThatKeepsSizeAndTimeIsSeen(t *testing.T) {
	s := newSeries(t, map[string]string{"f": "old"})
	when := Must(os.Stat(s.at("f"))).ModTime()
	s.save()
	overwrite(t, s.at("f"), "new", 0)
	OK(t, os.Chtimes(s.at("f"), when, when))
	s.save()
	Equal(t, s.restored("f"), "new")
}

func TestAWriteThroughAMappingIsSeen(t *testing.T) {
	s := newSeries(t, map[string]string{"f": "0"})
	file := Must(os.OpenFile(s.at("f"), os.O_RDWR, 0))
	defer file.Close()
	memory := Must(syscall.Mmap(int(file.Fd()), 0, 1, syscall.PROT_WRITE, syscall.MAP_SHARED))
	memory[0] = '1'
	s.Mapped = map[uint64]bool{stampOf(Must(file.Stat())).inode: true}
	s.save()
	memory[0] = '2' // the page is dirty already, so no time moves
	s.Progress = func(int64, int64) { memory[0]++ }
	Equal(t, len(s.save().Skipped), 1) // and one that is written all the time is not saved torn
	memory[0] = '2'
	OK(t, syscall.Munmap(memory))
	s.Mapped, s.Progress = nil, nil
	s.save()
	Equal(t, s.restored("f"), "2")
}

func TestAFileThatChangesIsReadAgainOrKeepsItsLastVersion(t *testing.T) {
	first := noise(1, 3*chunkSize)
	s := newSeries(t, map[string]string{"f": first})
	s.save()
	rewrites, seed := 0, byte(1)
	rewrite := func(int64, int64) {
		rewrites--
		if rewrites >= 0 {
			seed++
			WriteFiles(t, s.Path, map[string]string{"f": noise(seed, 3*chunkSize+int(seed))})
		}
	}
	s.Progress, rewrites = rewrite, 100
	rewrite(0, 0)
	Equal(t, fmt.Sprint(s.save().Skipped), "[could not save f: it keeps changing]")
	Equal(t, s.restored("f") == first, true)

	rewrites = 1
	Equal(t, len(s.save().Skipped), 0)
	Equal(t, s.restored("f") == noise(seed, 3*chunkSize+int(seed)), true)
}

func TestAFileThatOnlyGrowsIsSavedAsFarAsItGoes(t *testing.T) {
	head := noise(1, 2*chunkSize+5)
	for _, atRest := range []bool{false, true} {
		s := newSeries(t, map[string]string{"log": head})
		s.AtRest, s.Progress = atRest, func(int64, int64) {
			overwrite(t, s.at("log"), "row", Must(os.Stat(s.at("log"))).Size())
		}
		if !atRest {
			Equal(t, len(s.save().Skipped), 1) // it may yet be a model, half written
		}
		for range 2 {
			Equal(t, len(s.save().Skipped), 0)
			Equal(t, strings.HasPrefix(s.restored("log"), head+"row"), true)
		}

		// Written anew, it grows too, but not from what was saved.
		saved := s.restored("log")
		s.AtRest = false
		WriteFiles(t, s.Path, map[string]string{"log": noise(2, 3*chunkSize)})
		Equal(t, len(s.save().Skipped), 1)
		Equal(t, s.restored("log") == saved, true)
	}
}

func TestOutputsBringWhatTheirLinksLeadTo(t *testing.T) {
	s := newSeries(t, map[string]string{
		"runs/1/model": "one", "runs/1/log": "", "runs/2/model": "two", "runs/3/model": "",
	})
	for link, target := range map[string]string{
		"first": "runs/1", "runs/best": s.at("runs/2"), "loop": "loop", "away": "../x",
	} {
		OK(t, os.Symlink(target, s.at(link)))
	}
	s.Filter = NewFilter([]string{"runs"}, []string{"first/model", "runs/b*"})
	m := s.save().Manifest
	Equal(t, m.OutsideLinks(), []string{"away"})
	outputs, missing := m.Select([]string{"first/model", "runs/best", "loop/x", "first/none", "away"})
	Equal(t, paths(outputs), "away first runs runs/1 runs/1/model runs/2 runs/2/model runs/best")
	Equal(t, missing, []string{"loop/x", "first/none", "away"})
	dir := tempDir(t)
	OK(t, RestoreInto(t.Context(), s.bucket, outputs, dir, nil))
	OK(t, os.RemoveAll(s.Path))
	Equal(t, string(Must(os.ReadFile(dir+"/runs/best/model"))), "two")
}

func TestRotatingFilesAreNotBothMissed(t *testing.T) {
	s := newSeries(t, map[string]string{"a": "read first", "step-1": "one"})
	s.Progress = func(int64, int64) {
		WriteFiles(t, s.Path, map[string]string{"step-2": "two"})
		OK(t, os.RemoveAll(s.at("step-1")))
	}
	Equal(t, paths(s.save().Manifest), "a step-2")
}

func TestAFolderThatIsRotatedOutIsNotSavedHollow(t *testing.T) {
	// Each read of any file rotates the folder, so one of two files is never in time.
	for files, want := range map[int]string{1: `^a ck-\d+ ck-\d+/0$`, 2: `^a$`} {
		s, step := newSeries(t, nil), 0
		s.Progress = func(int64, int64) {
			OK(t, os.RemoveAll(s.at(fmt.Sprint("ck-", step))))
			step++
			for i := range files {
				WriteFiles(t, s.Path, map[string]string{
					"a": fmt.Sprint(step), fmt.Sprint("ck-", step, "/", i): "weights",
				})
			}
		}
		s.Progress(0, 0)
		snapshot := s.save()
		if got := paths(snapshot.Manifest); !regexp.MustCompile(want).MatchString(got) ||
			len(snapshot.Skipped) != files-1 {
			t.Errorf("with %d files: saved %q, skipped %v", files, got, snapshot.Skipped)
		}
	}
}

func TestAFileThatIsDeletedAndWrittenAnewKeepsItsLastVersion(t *testing.T) {
	s := newSeries(t, map[string]string{"a": "1", "model": "whole"})
	s.save()
	WriteFiles(t, s.Path, map[string]string{"a": "2", "model": "stale", "z": "3"})
	calls := 0
	s.Progress = func(int64, int64) {
		calls++
		if calls == 1 {
			OK(t, os.Remove(s.at("model")))
		} else {
			WriteFiles(t, s.Path, map[string]string{"model": noise(byte(calls), 3*chunkSize-calls)})
		}
	}
	s.save()
	Equal(t, s.restored("model") == "whole", true)
}

func TestAMostlyDeadPackIsLetGo(t *testing.T) {
	s := newSeries(t, map[string]string{"keep": "small", "weights": noise(1, 4*chunkSize)})
	s.save()
	OK(t, os.Remove(s.at("weights")))
	s.save()
	Equal(t, s.save().Changed, true) // or the repacking would never be committed
	manifest, _ := s.bucket.Object(s.key)
	Equal(t, Must(PackKeys(bytes.NewReader(manifest), s.sum)), []string{"t/d/3/1"})
	Equal(t, s.restored("keep"), "small")
}

func TestDamageIsFound(t *testing.T) {
	for _, key := range []string{"t/d/1/0", "t/d/1/1"} {
		for _, content := range []string{noise(1, 5000), strings.Repeat("text ", 1000)} {
			s := newSeries(t, map[string]string{"f": content})
			s.save()
			data, _ := s.bucket.Object(key)
			data[len(data)/2] ^= 1
			_, err := s.tryRestore()
			Is(t, err, ErrDamaged)
			OK(t, s.bucket.Delete(t.Context(), []string{key}))
			_, err = s.tryRestore()
			Is(t, err, ErrDamaged)
		}
	}
}

type fullBucket struct{ Objects }

func (fullBucket) Put(context.Context, string, []byte) error { return syscall.ENOSPC }

func TestAFailedUploadFailsTheSave(t *testing.T) {
	s := newSeries(t, map[string]string{"f": noise(1, 3*packSize)})
	_, err := Save(t.Context(), fullBucket{}, "p/", s.Folder, nil)
	Is(t, err, syscall.ENOSPC)
}

func TestTooManyFilesAreRefused(t *testing.T) {
	listing := scan{root: newSeries(t, map[string]string{"a": "", "b": "", "c": ""}).Path, limit: 2}
	Contains(t, listing.folder(t.Context(), ".", byRules).Error(), "more than the limit of 2 files")
}

func TestAManifestCannotLeadOutOfItsFolder(t *testing.T) {
	link := entry{path: "link", kind: kindLink, target: "/tmp"}
	for _, entries := range [][]entry{
		{{path: "../x"}}, {{path: "/x"}}, {{path: ".."}}, {{path: "."}}, {{path: ""}}, {{path: "a/b"}},
		{{path: "a", kind: kindFolder}, {path: "a/../../x"}}, {link, {path: "link/x"}}, {link, {path: "link"}},
	} {
		_, err := decodeManifest((&Manifest{entries: entries}).encode(), nil)
		Is(t, err, ErrDamaged)
	}
}

func TestFilters(t *testing.T) {
	files := map[string]string{}
	for _, name := range strings.Fields(
		".git/HEAD a.log keep.log build/o build/out/m src/build src/b.log env/pyvenv.cfg {x}") {
		files[name] = ""
	}
	for _, test := range []struct {
		filter Filter
		want   string
	}{
		{
			NewFilter([]string{"*.log", "!keep.log", "build/", "/env", "# note", "{x}", ".git/**"}, nil),
			".git keep.log src src/build",
		},
		{NewFilter([]string{"*"}, []string{"./build/out/", "src/*.log"}), "build build/out build/out/m src src/b.log"},
		{NewFilter([]string{"*"}, []string{"**/m"}), "build build/out build/out/m"},
		{NewUploadFilter([]string{"*.log", "build", "src"}), "{x}"},
		{NewUploadFilter([]string{"*.log", "build", "src", "!.git", "!env"}), ".git .git/HEAD env env/pyvenv.cfg {x}"},
	} {
		s := newSeries(t, files)
		s.Filter = test.filter
		Equal(t, paths(s.save().Manifest), test.want)
	}
}

func TestPullingOutputsIntoAFolderThatIsInUse(t *testing.T) {
	s := newSeries(t, map[string]string{"out/a": "new", "out/deep/b": "new", "x[1].csv": "", "other": ""})
	outputs, missing := s.save().Manifest.Select([]string{"out/", "x[1].csv", "*.png"})
	Equal(t, paths(outputs), "out out/a out/deep out/deep/b x[1].csv")
	Equal(t, missing, []string{"*.png"})

	dir := tempDir(t)
	WriteFiles(t, dir, map[string]string{"out/a": "old", "out/mine": "mine"})
	before := picture(dir)
	Is(t, RestoreInto(t.Context(), fake.NewBucket(), outputs, dir, nil), ErrDamaged)
	Equal(t, picture(dir), before)
	OK(t, RestoreInto(t.Context(), s.bucket, outputs, dir, nil))
	Equal(t, string(Must(os.ReadFile(dir+"/out/a")))+string(Must(os.ReadFile(dir+"/out/mine"))), "newmine")
	Equal(t, len(Must(os.ReadDir(dir))), 2)
}

func FuzzManifest(f *testing.F) {
	c := &chunk{pack: &pack{"p/1", 9}, offset: 1, stored: 2, size: 3}
	sample := &Manifest{
		entries: []entry{
			{path: "d", kind: kindFolder}, {path: "d/f", chunks: []*chunk{c, c}},
			{path: "l", kind: kindLink, target: "d"},
		},
	}
	f.Add(sample.encode(), []byte{})
	bucket := fake.NewBucket()
	sample.pages = Must(sample.writePages(newPacker(f.Context(), bucket, "pages/", map[hash]*chunk{})))
	f.Add(sample.encodePaged(), Must(readPages(f.Context(), bucket, sample.pages)))
	f.Fuzz(func(t *testing.T, data, pages []byte) {
		m, err := decodeManifest(data, func([]*chunk) ([]byte, error) { return pages, nil })
		if err != nil {
			return
		}
		for _, e := range m.entries {
			if !filepath.IsLocal(e.path) {
				t.Fatal("a path that leads out: " + strconv.Quote(e.path))
			}
		}
		Must(PackKeys(bytes.NewReader(data), sumOf(data)))
		m.pages = nil
		Equal(t, Must(decodeManifest(m.encode(), nil)).encode(), m.encode())
	})
}
