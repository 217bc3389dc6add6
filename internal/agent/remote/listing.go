package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/rclone/rclone/lib/readers"
	"github.com/rclone/rclone/lib/rest"
	"golang.org/x/net/html"
	"golang.org/x/sync/errgroup"
)

// link is an entry of a web server's folder.
type link struct {
	address *url.URL
	// name is its path below the input, with a trailing slash if it is known to be a folder.
	name string
}

// fetchFolder goes through the tree one level at a time, with several requests at once.
func (s *httpSource) fetchFolder(ctx context.Context, address *url.URL) error {
	return s.copyAll(ctx, func(ctx context.Context, add func(file)) error {
		level, err := s.list(ctx, link{address: address})
		for err == nil && len(level) > 0 {
			level, err = s.visitAll(ctx, level, add)
		}
		return err
	})
}

// visitAll adds the links that are files, and returns the entries of those that are folders.
func (s *httpSource) visitAll(ctx context.Context, links []link, add func(file)) ([]link, error) {
	var mu sync.Mutex
	var below []link
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(transfers)
	for _, l := range links {
		group.Go(func() error {
			entries, err := s.visit(ctx, l, add)
			mu.Lock()
			defer mu.Unlock()
			below = append(below, entries...)
			return withName(l.name, err)
		})
	}
	err := group.Wait()
	return below, err
}

func (s *httpSource) visit(ctx context.Context, l link, add func(file)) ([]link, error) {
	if strings.HasSuffix(l.name, "/") {
		return s.list(ctx, l)
	}
	about, err := s.describe(ctx, l)
	if err != nil {
		return nil, err
	}
	if about.isFolder {
		return s.list(ctx, link{address: asFolder(l.address), name: l.name + "/"})
	}
	name := l.name
	if isPlainName(about.filename) {
		name = path.Join(path.Dir(name), about.filename)
	}
	isNew, err := s.places.claim(l.name, name)
	if isNew {
		add(s.file(l.name, l.address, about.size, filepath.Join(s.job.Path, name)))
	}
	return nil, err
}

// description is what the headers say about a link that has no trailing slash.
type description struct {
	isFolder bool
	size     int64
	// filename is the name that the server gives an attachment.
	filename string
}

// describe asks by HEAD, or by the headers of a GET if the server refuses that.
func (s *httpSource) describe(ctx context.Context, l link) (description, error) {
	about := description{size: -1}
	if s.options.NoHead && !s.options.NoSlash {
		return about, nil
	}
	method := http.MethodHead
	if s.options.NoHead {
		method = http.MethodGet
	}
	err := s.newRetrier(l.name).retry(ctx, func(ctx context.Context) error {
		response, err := s.request(ctx, method, l.address, nil)
		if method == http.MethodHead && refusesHead(err) {
			method = http.MethodGet
			response, err = s.request(ctx, method, l.address, nil)
		}
		if err != nil {
			return err
		}
		defer response.Body.Close()
		gotSlash := response.Request.URL.Path == l.address.Path+"/"
		about.isFolder = isHTML(response) && (s.options.NoSlash || gotSlash)
		about.size = rest.ParseSizeFromHeaders(response.Header)
		kind, parameters, err := mime.ParseMediaType(response.Header.Get("Content-Disposition"))
		if err == nil && kind == "attachment" {
			about.filename = strings.TrimSpace(parameters["filename"])
		}
		return nil
	})
	return about, err
}

// list creates a folder locally, and returns its entries on the server.
func (s *httpSource) list(ctx context.Context, folder link) ([]link, error) {
	var names []string
	r := s.newRetrier(folder.name)
	err := r.retry(ctx, func(ctx context.Context) (err error) {
		names, err = s.readListing(ctx, r, folder.address)
		return err
	})
	if err != nil {
		return nil, err
	}
	var links []link
	for _, name := range names {
		address, err := s.child(folder.address, name)
		if err != nil {
			return nil, withName(name, err)
		}
		links = append(links, link{address: address, name: folder.name + name})
	}
	return links, os.MkdirAll(filepath.Join(s.job.Path, folder.name), 0o777)
}

// readListing sends one GET, and returns the names in the page only if all of it has arrived.
func (s *httpSource) readListing(ctx context.Context, r *retrier, folder *url.URL) ([]string, error) {
	response, err := s.request(ctx, http.MethodGet, folder, nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if !isHTML(response) {
		return nil, fmt.Errorf("the server lists no folder there: can't parse content type %q", mediaType(response))
	}
	got, start, err := versionOf(response)
	if err != nil || start != 0 {
		return nil, errWrongPart
	}
	body := readers.NewCountingReader(response.Body)
	targets, unclosed, err := parseListing(body)
	if err != nil {
		return nil, err
	}
	n, size := int64(body.BytesRead()), got.size
	if size < 0 && endsByClosing(response, n) {
		size, err = s.sizeByHead(ctx, r, folder, response)
		if err != nil {
			return nil, err
		}
		if size <= 0 && (unclosed || n == 0) {
			return nil, errCut
		}
	}
	if n < size {
		return nil, errCut
	}
	var names []string
	// After a redirect a page may link to its entries by either address.
	for _, base := range []*url.URL{folder, asFolder(response.Request.URL)} {
		for _, target := range targets {
			if name, ok := entryName(base, target); ok {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// parseListing returns the targets of a page's links, and whether it stops inside a tag or its html element.
func parseListing(page io.Reader) (targets []string, unclosed bool, err error) {
	tokens := html.NewTokenizer(page)
	for tokens.Next() != html.ErrorToken {
		token := tokens.Token()
		isTag := token.Type == html.StartTagToken || token.Type == html.SelfClosingTagToken ||
			token.Type == html.EndTagToken
		if isTag && token.Data == "html" {
			unclosed = token.Type == html.StartTagToken
		}
		href := slices.IndexFunc(token.Attr, func(a html.Attribute) bool { return a.Key == "href" })
		if isTag && token.Data == "a" && href >= 0 {
			targets = append(targets, strings.TrimSpace(token.Attr[href].Val))
		}
	}
	if err := tokens.Err(); !errors.Is(err, io.EOF) {
		return nil, false, err
	}
	return targets, unclosed || len(tokens.Raw()) > 0, nil
}

// entryName returns the name that a link has in a folder, with a trailing slash if the link has one. A link is not an
// entry if it has a query, as sorting links do, or if it points anywhere but directly into the folder.
func entryName(folder *url.URL, target string) (string, bool) {
	if strings.Contains(target, "?") {
		return "", false
	}
	address, err := folder.Parse(target)
	if err != nil {
		// The server has not escaped a name such as 100%.txt.
		address = folder.ResolveReference(&url.URL{Path: target})
	}
	name, inside := strings.CutPrefix(address.Path, folder.Path)
	sameServer := address.Scheme == folder.Scheme && address.Host == folder.Host
	return name, sameServer && inside && isPlainName(strings.TrimSuffix(name, "/"))
}

// isPlainName reports whether a name is that of something directly in a folder.
func isPlainName(name string) bool {
	return filepath.IsLocal(name) && name != "." && !strings.Contains(name, "/")
}

func mediaType(response *http.Response) string {
	kind, _, _ := strings.Cut(response.Header.Get("Content-Type"), ";")
	return strings.ToLower(strings.TrimSpace(kind))
}

func isHTML(response *http.Response) bool {
	return mediaType(response) == "text/html"
}
