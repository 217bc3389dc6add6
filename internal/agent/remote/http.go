package remote

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"path"
	"path/filepath"
	"slices"
	"strings"

	rclonehttp "github.com/rclone/rclone/backend/http"
	"github.com/rclone/rclone/fs/config/configstruct"
	"github.com/rclone/rclone/fs/fshttp"
	"github.com/rclone/rclone/lib/rest"

	"github.com/stint-run/stint/internal/protocol/agentapi"
)

// httpSource is an input on a web server.
type httpSource struct {
	*copier
	options rclonehttp.Options
	header  http.Header
	client  *http.Client
	places  places
}

// errBadURL stands in for the errors of net/url, which quote the URL.
var errBadURL = errors.New("the URL is not valid")

func (c *copier) fetchHTTP(ctx context.Context, r agentapi.Remote) error {
	s, err := c.newHTTPSource(ctx, r)
	if err != nil {
		return err
	}
	address, err := url.Parse(s.options.Endpoint)
	if err != nil {
		return errBadURL
	}
	if c.job.Remote.URL != "" && !strings.HasSuffix(address.Path, "/") {
		// The URL is taken as it is, so a signed one works.
		return s.fetchFile(ctx, address, path.Base(address.Path))
	}
	return s.fetchPath(ctx, asFolder(address), r.Path)
}

func (c *copier) newHTTPSource(ctx context.Context, r agentapi.Remote) (*httpSource, error) {
	_, options, err := configure(r)
	if err != nil {
		return nil, err
	}
	s := &httpSource{copier: c, header: http.Header{}, client: fshttp.NewClient(ctx)}
	if err := configstruct.Set(options, &s.options); err != nil {
		// The rest of the error quotes the option's value, which may be a secret.
		option, _, _ := strings.Cut(err.Error(), " = ")
		return nil, errors.New(option)
	}
	if len(s.options.Headers)%2 != 0 {
		return nil, errors.New("odd number of headers supplied")
	}
	for pair := range slices.Chunk(s.options.Headers, 2) {
		s.header.Add(pair[0], pair[1])
	}
	s.client.Transport = transport{s.client.Transport}
	s.client.CheckRedirect = rest.StripHeadersOnCrossHostRedirectFn(slices.Collect(maps.Keys(s.header))...)
	return s, nil
}

// fetchPath fetches the file or the folder at a path below the base.
func (s *httpSource) fetchPath(ctx context.Context, base *url.URL, name string) error {
	address, err := rest.URLJoinRoot(base, name)
	if err != nil {
		return errBadURL
	}
	address.RawQuery = base.RawQuery
	if strings.HasSuffix(address.Path, "/") {
		return s.fetchFolder(ctx, address)
	}
	isFolder, err := s.isFolder(ctx, address)
	if err != nil {
		return err
	}
	if isFolder {
		return s.fetchFolder(ctx, asFolder(address))
	}
	parent := address.ResolveReference(&url.URL{Path: ".", RawQuery: base.RawQuery})
	address, err = s.child(parent, path.Base(name))
	if err != nil {
		return err
	}
	return s.fetchFile(ctx, address, path.Base(name))
}

// isFolder uses a HEAD to tell whether an address without a trailing slash is a folder. If the server permanently
// refuses the HEAD, the address is assumed to be a file, and the GET will fail if it is not.
func (s *httpSource) isFolder(ctx context.Context, address *url.URL) (isFolder bool, err error) {
	if s.options.NoHead {
		return false, nil
	}
	direct := *s.client
	direct.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	err = s.newRetrier("").retry(ctx, func(ctx context.Context) error {
		response, err := s.send(ctx, &direct, http.MethodHead, address, nil)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if err := checkStatus(response); err != nil && !refusesHead(err) {
			return err
		}
		target, _, _ := strings.Cut(response.Header.Get("Location"), "?")
		listsItself := s.options.NoSlash && response.StatusCode == http.StatusOK && isHTML(response)
		isFolder = response.StatusCode == http.StatusNotFound || strings.HasSuffix(target, "/") || listsItself
		return nil
	})
	return isFolder, err
}

func (s *httpSource) fetchFile(ctx context.Context, address *url.URL, name string) error {
	if !filepath.IsLocal(name) || name == "." {
		name = "index.html"
	}
	return s.copyOne(ctx, s.file("", address, -1, singleFilePath(s.job.Path, name)))
}

func asFolder(address *url.URL) *url.URL {
	folder := *address
	if !strings.HasSuffix(folder.Path, "/") {
		folder.RawPath = folder.EscapedPath() + "/"
		folder.Path += "/"
	}
	return &folder
}

// child returns the address of a name in a folder. It keeps the folder's query, which may be its signature.
func (s *httpSource) child(folder *url.URL, name string) (*url.URL, error) {
	if !s.options.NoEscape {
		name = (&url.URL{Path: name}).EscapedPath()
	}
	address, err := folder.Parse("./" + name)
	if err != nil {
		return nil, errBadURL
	}
	if address.RawQuery == "" {
		address.RawQuery = folder.RawQuery
	}
	return address, nil
}

// request sends one request, and returns only a successful response.
func (s *httpSource) request(
	ctx context.Context, method string, address *url.URL, header http.Header,
) (*http.Response, error) {
	response, err := s.send(ctx, s.client, method, address, header)
	if err != nil {
		return nil, err
	}
	if err := checkStatus(response); err != nil {
		response.Body.Close()
		return nil, err
	}
	return response, nil
}

func (s *httpSource) send(
	ctx context.Context, client *http.Client, method string, address *url.URL, header http.Header,
) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, address.String(), nil)
	if err != nil {
		return nil, errBadURL
	}
	request.Header = s.header.Clone()
	maps.Copy(request.Header, header)
	response, err := client.Do(request)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return nil, withoutQuotes(failed.Err) // The outer error quotes the URL's query.
	}
	return response, err
}

func checkStatus(response *http.Response) error {
	switch status := response.StatusCode; {
	case status == http.StatusNotFound:
		return fmt.Errorf("%w (404)", errMissing)
	case status < http.StatusOK || status >= http.StatusMultipleChoices:
		return statusError(status)
	default:
		return nil
	}
}

// refusesHead reports whether a HEAD got an answer that says nothing about a GET, and that won't
// change. Many servers lack the method, and a URL that is signed for GET is refused for it.
func refusesHead(err error) bool {
	status := statusOf(err)
	refused := status == http.StatusNotImplemented || (status != 0 && !isTransientStatus(status))
	return errors.Is(err, errMissing) || (refused && !wraps[lastingError](err))
}

// endsByClosing reports whether only the closing of the connection marks the end of a body, of which n bytes were read.
// A dropped connection then looks like the end. A gzip stream marks its own end, once it has begun.
func endsByClosing(response *http.Response, n int64) bool {
	unframed := response.ProtoMajor == 1 && response.ContentLength < 0 && len(response.TransferEncoding) == 0
	return unframed && (!response.Uncompressed || n == 0)
}

// sizeByHead returns the size that a HEAD gives for the body of a GET, or -1 if it gives none.
// It has retries of its own, so that the body need not be fetched again.
func (s *httpSource) sizeByHead(ctx context.Context, r *retrier, address *url.URL, get *http.Response) (int64, error) {
	size := int64(-1)
	if s.options.NoHead {
		return size, nil
	}
	err := r.retry(ctx, func(ctx context.Context) error {
		head, err := s.request(ctx, http.MethodHead, address, nil)
		if refusesHead(err) {
			return nil
		} else if err != nil {
			return err
		}
		defer head.Body.Close()
		if head.Header.Get("Content-Encoding") == get.Header.Get("Content-Encoding") {
			size = rest.ParseSizeFromHeaders(head.Header)
		}
		return nil
	})
	return size, err
}
