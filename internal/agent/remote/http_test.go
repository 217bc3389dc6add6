package remote

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/stint-run/stint/internal/protocol/agentapi"
	. "github.com/stint-run/stint/internal/testing/testkit"
)

const (
	digits   = "0123456789"
	letters  = "abcdefghij"
	monday   = "Mon, 01 Jan 2024 00:00:00 GMT"
	tuesday  = "Tue, 02 Jan 2024 00:00:00 GMT"
	unframed = "HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n"
	chunked  = "HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nTransfer-Encoding: chunked\r\n"
)

func gzipped(text string) string {
	var buffer bytes.Buffer
	w := gzip.NewWriter(&buffer)
	Must(w.Write([]byte(text)))
	Must(0, w.Close())
	return buffer.String()
}

func TestACutDownloadGoesOnOnlyWithTheSameVersion(t *testing.T) {
	type faults = []http.HandlerFunc
	resumed, restarted := []string{"", "bytes=4-"}, []string{"", "bytes=4-", ""}
	zipped := gzipped(digits)
	for name, c := range map[string]struct {
		faults faults
		then   http.HandlerFunc
		ranges []string
	}{
		"same ETag":     {faults{cut(digits, 4, "ETag", `"1"`)}, content(digits, "ETag", `"1"`), resumed},
		"no validators": {faults{cut(digits, 4)}, content(digits), resumed},
		"another ETag":  {faults{cut(letters, 4, "ETag", `"1"`)}, content(digits, "ETag", `"2"`), restarted},
		"another time": {
			faults{cut(letters, 4, "Last-Modified", monday)}, content(digits, "Last-Modified", tuesday), restarted,
		},
		"another length":      {faults{cut(letters+"k", 4)}, content(digits), restarted},
		"shorter than before": {faults{cut(letters+letters, 12)}, content(digits), []string{"", "bytes=12-", ""}},
		"range ignored":       {faults{cut(letters+letters, 12)}, answer(200, digits), []string{"", "bytes=12-"}},
		"wrong range": {
			faults{cut(digits, 4), answer(206, digits[2:], "Content-Range", "bytes 2-9/10")},
			content(digits), restarted,
		},
		"no content": {faults{cut(digits, 4), answer(204, "")}, content(digits), restarted},
		"outage between": {
			faults{cut(digits, 4), answer(503, "")}, content(digits), []string{"", "bytes=4-", "bytes=4-"},
		},
		"unasked first part": {
			faults{answer(206, digits[:4], "Content-Range", "bytes 0-3/10")}, content(digits), resumed,
		},
		"unasked last part": {
			faults{answer(206, digits[4:], "Content-Range", "bytes 4-9/10")}, content(digits), []string{"", ""},
		},
		"unasked open part": {
			faults{answer(206, digits[:4], "Content-Range", "bytes 0-3/*")}, content(digits), []string{"", ""},
		},
		"chunked": {faults{raw(chunked + "\r\n4\r\nabcd\r\n")}, content(digits), []string{"", ""}},
		"chunked with ETag": {
			faults{raw(chunked + "ETag: \"1\"\r\n\r\n4\r\n0123\r\n")}, content(digits, "ETag", `"1"`), resumed,
		},
		"gzip": {
			faults{answer(200, zipped[:len(zipped)-9], "Content-Encoding", "gzip", "ETag", `"1"`)},
			content(digits, "ETag", `"1"`), []string{"", ""},
		},
		"gzip not begun": {
			faults{raw("HTTP/1.0 200 OK\r\nContent-Encoding: gzip\r\n\r\n")}, content(digits), []string{"", ""},
		},
		"ended by closing":   {faults{raw(unframed + digits[:4])}, content(digits), resumed},
		"cut in the headers": {faults{raw("HTTP/1.1 200 OK\r\nContent-Le")}, content(digits), []string{"", ""}},
	} {
		t.Run(name, func(t *testing.T) {
			server := newServer(t, c.then)
			server.fail("GET /f", c.faults...)
			Equal(t, fetched(t, server.at("/f")), map[string]string{"f": digits})
			Equal(t, server.ranges("GET /f"), c.ranges)
		})
	}
}

func TestABodyEndedByClosingIsTakenIfNoHeadContradictsIt(t *testing.T) {
	for _, head := range []http.HandlerFunc{
		content(digits), answer(403, ""), answer(501, ""), answer(200, "", "Content-Length", "0"),
	} {
		server := newServer(t, raw(unframed+digits))
		server.fail("HEAD /f", answer(503, ""), head)
		Equal(t, fetched(t, server.at("/f")), map[string]string{"f": digits})
		Equal(t, len(server.seen("GET /f")), 1)
	}
}

func TestABodyEndedByClosingIsHeldToAnEarlierLength(t *testing.T) {
	server := newServer(t, content(digits))
	server.failAlways("HEAD /f", answer(405, ""))
	server.fail("GET /f", cut(digits, 4), raw(unframed+digits[:6]))
	Equal(t, fetched(t, server.at("/f")), map[string]string{"f": digits})
}

func TestADownloadHasTheServersModificationTime(t *testing.T) {
	server := newServer(t, content(digits, "Last-Modified", monday))
	to := t.TempDir() + "/f"
	OK(t, run(t.Context(), agentapi.Copy{Remote: server.at("/f"), Path: to}))
	Equal(t, Must(os.Stat(to)).ModTime().UTC(), time.Date(2024, 1, 1, 0, 0, 0, 0, time.UTC))
}

func smallSite() http.HandlerFunc {
	return site(map[string]http.HandlerFunc{
		"/set":        answer(301, "", "Location", "/set/"),
		"/set/":       page("a", "deep/"),
		"/set/a":      content(digits),
		"/set/deep/":  page("b"),
		"/set/deep/b": content(letters),
	})
}

var smallSet = map[string]string{"a": digits, "deep/b": letters}

func withOptions(server *faultyServer, path string, options map[string]string) agentapi.Remote {
	options["url"] = server.URL
	return agentapi.Remote{Type: "http", Path: path, Options: options}
}

func TestAFolderIsWholeWhicheverRequestFailsForAWhile(t *testing.T) {
	for _, request := range []string{
		"HEAD /set", "GET /set/", "HEAD /set/a", "GET /set/deep/", "HEAD /set/deep/b", "GET /set/deep/b",
	} {
		server := newServer(t, smallSite())
		server.fail(request, answer(408, ""), answer(429, ""), answer(500, ""), answer(502, ""),
			answer(503, ""), raw(""))
		Equal(t, fetched(t, withOptions(server, "set", map[string]string{})), smallSet)
		Equal(t, len(server.seen(request)), 7)
		Equal(t, len(server.seen("GET /set/a")), 1)
	}
}

func TestAListedFileThatDoesNotArriveIsNamed(t *testing.T) {
	for status, want := range map[int]string{404: "there is nothing there", 403: "403 Forbidden", 503: "gave up"} {
		for _, name := range []string{"deep/b", "deep/"} {
			server := newServer(t, smallSite())
			server.failAlways("HEAD /set/"+name, answer(status, ""))
			server.failAlways("GET /set/"+name, answer(status, ""))
			Contains(t, failure(t, impatient(), server.at("/set/")), fmt.Sprintf("%q", name), want)
		}
	}
}

func TestAFolderNeedsNoHead(t *testing.T) {
	for _, status := range []int{403, 405, 501} {
		server := newServer(t, smallSite())
		server.failAlways("HEAD /set/a", answer(status, ""))
		Equal(t, fetched(t, server.at("/set/")), smallSet)
	}
}

func TestACutListingIsReadAgain(t *testing.T) {
	const start = `<a href="a">a</a>`
	for _, c := range []struct{ get, head http.HandlerFunc }{
		{get: cut(start+"more", len(start), "Content-Type", "text/html")},
		{get: raw(fmt.Sprintf("%s\r\n%x\r\n%s\r\n", chunked, len(start), start))},
		{get: answer(206, start, "Content-Type", "text/html", "Content-Range", "bytes 0-16/99")},
		{get: raw(unframed + start)},
		{get: raw(unframed + "<html>" + start), head: answer(405, "")},
		{get: raw(unframed + start + `<a href="de`), head: answer(405, "")},
		{get: raw(unframed), head: answer(405, "")},
	} {
		server := newServer(t, smallSite())
		server.fail("GET /set/", c.get)
		server.fail("HEAD /set/", c.head)
		Equal(t, fetched(t, server.at("/set/")), smallSet)
	}
}

func TestNamesFromAServerStayInTheDestination(t *testing.T) {
	server := newServer(t, site(map[string]http.HandlerFunc{
		"/set/": page("../", "%2e%2e/", "..%2Fout", "/out", "?C=N", "#top", "mailto:a", "a", "./a",
			"100%.txt", "deep"),
		"/set/a":        content("a", "Content-Disposition", `attachment; filename="../out"`),
		"/set/100%.txt": content("all"),
		"/set/deep":     answer(301, "", "Location", "/set/deep/"),
		"/set/deep/":    page("/set/deep/17", "/set/"),
		"/set/deep/17":  content("b", "Content-Disposition", `attachment; filename="b.csv"`),
		"/twins/":       page("1", "2"),
		"/twins/1":      content("1", "Content-Disposition", `attachment; filename="same"`),
		"/twins/2":      content("2", "Content-Disposition", `attachment; filename="same"`),
	}))
	work := t.TempDir()
	OK(t, run(t.Context(), agentapi.Copy{Remote: server.at("/set/"), Path: work + "/in"}))
	Equal(t, filesIn(work), map[string]string{"in/a": "a", "in/100%.txt": "all", "in/deep/b.csv": "b"})
	Contains(t, failure(t, quick, server.at("/twins/")), `would both become "same"`)
}

func TestTheOptionsOfTheHTTPBackendKeepTheirMeaning(t *testing.T) {
	server := newServer(t, site(map[string]http.HandlerFunc{
		"/set/":       page("deep"),
		"/set/deep":   page(),
		"/set/deep/":  page("b"),
		"/set/deep/b": content(letters),
		"/plain/":     page("x%2541"),
		"/plain/x%41": content("escaped"),
		"/plain/xA":   content("unescaped"),
	}))
	Equal(t, fetched(t, withOptions(server, "plain/", map[string]string{"no_head": "true"})),
		map[string]string{"x%41": "escaped"})
	Equal(t, fetched(t, withOptions(server, "plain/x%41", map[string]string{"no_head": "true"})),
		map[string]string{"x%41": "escaped"})
	Equal(t, len(server.seen("HEAD /plain/x%41")), 0)
	Equal(t, fetched(t, withOptions(server, "plain", map[string]string{"no_escape": "true"})),
		map[string]string{"x%41": "unescaped"})
	Equal(t, fetched(t, withOptions(server, "set", map[string]string{})), map[string]string{"deep": "<html></html>"})
	Equal(t, fetched(t, withOptions(server, "set", map[string]string{"no_slash": "true"})),
		map[string]string{"deep/b": letters})
}

func TestHeadersGoOnlyToTheConfiguredHost(t *testing.T) {
	other := newServer(t, content(digits))
	other.fail("GET /f", cut(digits, 4))
	server := newServer(t, answer(302, "", "Location", other.URL+"/f"))
	Equal(t, fetched(t, withOptions(server, "f", map[string]string{"headers": "X-Key,secret"})),
		map[string]string{"f": digits})
	Equal(t, server.seen("GET /f")[1].header.Get("X-Key"), "secret")
	Equal(t, other.seen("GET /f")[1].header.Get("X-Key"), "")
	Equal(t, other.ranges("GET /f"), []string{"", "bytes=4-"})
}
