package remote

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	rclone "github.com/rclone/rclone/fs"
	"github.com/rclone/rclone/fs/config/configmap"
	"github.com/rclone/rclone/lib/encoder"
	"pgregory.net/rapid"

	"github.com/stint-run/stint/internal/protocol/agentapi"
	. "github.com/stint-run/stint/internal/testing/testkit"
	"github.com/stint-run/stint/shared/task"
)

// awkward is made of all that a connection string, a URL, a shell or rclone's own encoding gives a meaning.
var awkward = rapid.StringOfN(rapid.RuneFrom([]rune(`a,:'" =%20?#&*{}$\.．／‛é`+"\t\n")), 1, 12, -1)

func filesIn(folder string) map[string]string {
	files := map[string]string{}
	Must(0, filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[Must(filepath.Rel(folder, path))] = string(Must(os.ReadFile(path)))
		}
		return err
	}))
	return files
}

func TestOptionsAndPathsReachABackendUnchanged(t *testing.T) {
	var path, value string
	errSeen := errors.New("seen")
	rclone.Register(&rclone.RegInfo{Name: "spy", Options: rclone.Options{{Name: "key"}},
		NewFs: func(_ context.Context, _, root string, m configmap.Mapper) (rclone.Fs, error) {
			path = encoder.FromStandardPath(encoder.EncodeRaw, root)
			value, _ = m.Get("key")
			return nil, errSeen
		}})
	Property(t, func(t *rapid.T) {
		r := agentapi.Remote{
			Type: "spy", Path: awkward.Draw(t, "bucket") + "/" + awkward.Draw(t, "folder"),
			Options: map[string]string{"key": awkward.Draw(t, "value")},
		}
		_, err := open(context.Background(), r)
		Is(t, err, errSeen)
		Equal(t, []string{path, value}, []string{r.Path, r.Options["key"]})
	})
}

func TestAnyNameSurvivesPublishingAndFetching(t *testing.T) {
	names := awkward.Filter(func(name string) bool { return name != "." && name != ".." })
	root := t.TempDir()
	Property(t, func(t *rapid.T) {
		dir := Must(os.MkdirTemp(root, ""))
		file, there := names.Draw(t, "folder")+"/"+names.Draw(t, "file"), agentapi.Remote{
			URL: "file://" + dir + "/out/" + names.Draw(t, "remote"),
		}
		work, back := dir+"/work/"+names.Draw(t, "workdir"), dir+"/back/"+names.Draw(t, "to")
		WriteFiles(t, work, map[string]string{file: "result", "unlisted-file": "no"})
		OK(t, run(context.Background(), agentapi.Copy{Remote: there, Path: work, Publish: true, Files: []string{file}}))
		Equal(t, filesIn(strings.TrimPrefix(there.URL, "file://")), map[string]string{file: "result"})
		OK(t, run(context.Background(), agentapi.Copy{Remote: there, Path: back}))
		Equal(t, filesIn(back), map[string]string{file: "result"})
	})
}

func TestWhereInputsLand(t *testing.T) {
	source := t.TempDir()
	WriteFiles(t, source, map[string]string{"set/a, b.csv": "a", "set/deep/c": "c"})
	OK(t, os.Symlink("deep/c", source+"/set/link"))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/signed" && r.URL.RawQuery == "sig=a%2Fb,c" {
			r.URL.Path = "/set/deep/c"
		}
		http.FileServer(http.Dir(source)).ServeHTTP(w, r)
	}))
	defer server.Close()
	whole := map[string]string{"data/a, b.csv": "a", "data/deep/c": "c", "data/link": "c"}
	for _, c := range []struct {
		from agentapi.Remote
		to   string
		want map[string]string
	}{
		{agentapi.Remote{URL: "file://" + source + "/set"}, "data", whole},
		{agentapi.Remote{URL: server.URL + "/set/"}, "data", whole},
		{agentapi.Remote{Type: "http", Path: "set", Options: map[string]string{"url": server.URL}}, "data", whole},
		{
			agentapi.Remote{Type: "http", Path: "set/a, b.csv", Options: map[string]string{"url": server.URL}}, "data",
			map[string]string{"data/a, b.csv": "a"},
		},
		{
			agentapi.Remote{Type: "local", Path: source + "/set/a, b.csv"}, "data",
			map[string]string{"data/a, b.csv": "a"},
		},
		{agentapi.Remote{URL: "file://" + source + "/set/a, b.csv"}, "in/x.csv", map[string]string{"in/x.csv": "a"}},
		{agentapi.Remote{URL: "file://" + source + "/set/deep/c"}, "c", map[string]string{"c": "c"}},
		{agentapi.Remote{URL: server.URL + "/set/a,%20b.csv"}, "v1.2/", map[string]string{"v1.2/a, b.csv": "a"}},
		{agentapi.Remote{URL: server.URL + "/signed?sig=a%2Fb,c"}, "model.bin", map[string]string{"model.bin": "c"}},
	} {
		work := t.TempDir()
		OK(t, run(t.Context(), agentapi.Copy{Remote: c.from, Path: work + "/" + c.to}))
		Equal(t, filesIn(work), c.want)
	}
	for _, url := range []string{"file://" + source + "/none", server.URL + "/none", server.URL + "/none/"} {
		Is(t, run(t.Context(), agentapi.Copy{Remote: agentapi.Remote{URL: url}, Path: t.TempDir()}), errMissing)
	}
}

func TestPublishingReplacesWhatChangedAndDeletesNothing(t *testing.T) {
	work, there := t.TempDir(), t.TempDir()
	WriteFiles(t, work, map[string]string{"a": "new"})
	WriteFiles(t, there, map[string]string{"a": "old", "b": "other"})
	modified := Must(os.Stat(work + "/a")).ModTime()
	OK(t, os.Chtimes(there+"/a", modified, modified))
	OK(t, run(t.Context(), agentapi.Copy{
		Remote: agentapi.Remote{URL: "file://" + there}, Path: work, Publish: true, Files: []string{"a"},
	}))
	Equal(t, filesIn(there), map[string]string{"a": "new", "b": "other"})
}

func TestPublishingToS3NeedsOnlyTheRightToPutAndNoMD5InTheETag(t *testing.T) {
	var put sync.Map
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPut || !strings.HasPrefix(r.URL.Path, "/bucket/folder/") {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		put.Store(r.URL.Path, string(Must(io.ReadAll(r.Body))))
		w.Header().Set("ETag", `"`+strings.Repeat("0", 32)+`"`)
	}))
	defer server.Close()
	work := t.TempDir()
	WriteFiles(t, work, map[string]string{"a": "1", "deep/b": "2"})
	there := agentapi.Remote{
		Type: "s3", Path: "bucket/folder",
		Options: map[string]string{"endpoint": server.URL, "access_key_id": "k", "secret_access_key": "s"},
	}
	OK(t, run(t.Context(), agentapi.Copy{Remote: there, Path: work, Publish: true, Files: []string{"a", "deep/b"}}))
	body, _ := put.Load("/bucket/folder/deep/b")
	Equal(t, body, "2")
}

func TestAnOptionIsCheckedAgainstItsBackend(t *testing.T) {
	spec := Must(task.Parse([]byte(
		`{script: x, inputs: [{to: a, from: {type: s3, path: b, options: {regoin: x, endpoint: y}}}]}`)))
	Equal(t, Check(spec), []task.Problem{
		{
			Field:   "inputs[0].from.options.regoin",
			Message: `rclone's s3 backend has no option "regoin"; did you mean "region"?`,
		},
	})
	_, err := open(t.Context(), agentapi.Remote{
		Type: "local", Path: "/", Options: map[string]string{"global.dry_run": "true"},
	})
	Contains(t, err.Error(), "has no option")
}
