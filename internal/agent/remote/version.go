package remote

import (
	"net/http"
	"strings"

	"github.com/rclone/rclone/lib/rest"
)

// version is what a response says about the file that it is from.
type version struct {
	etag, lastModified, encoding string
	// size is that of the whole file, and negative if it is unknown.
	size int64
	// decompressed means that the client decompressed the body, so offsets in it differ from the server's.
	decompressed bool
}

// versionOf returns a response's version, and the position in the file at which its body starts.
func versionOf(response *http.Response) (v version, start int64, err error) {
	v = version{
		etag:         response.Header.Get("ETag"),
		lastModified: response.Header.Get("Last-Modified"),
		encoding:     response.Header.Get("Content-Encoding"),
		size:         response.ContentLength,
		decompressed: response.Uncompressed,
	}
	if response.StatusCode != http.StatusPartialContent {
		return v, 0, nil
	}
	part, err := rest.ParseContentRange(response.Header.Get("Content-Range"))
	// Without the size of the whole there is no telling whether a part is the last.
	if err != nil || part.Size < 0 || v.decompressed {
		return v, 0, errWrongPart
	}
	v.size = part.Size
	return v, part.Start, nil
}

func (v version) hasStrongETag() bool {
	return v.etag != "" && !strings.HasPrefix(v.etag, "W/")
}

// canResume reports whether a later response could be recognized as more of this version.
func (v version) canResume() bool {
	return !v.decompressed && (v.size >= 0 || v.hasStrongETag() || v.lastModified != "")
}

// matches reports whether a later response is from the same version. A partial response may leave
// out Last-Modified if it has the ETag.
func (v version) matches(later version) bool {
	sameSize := v.size < 0 || v.size == later.size
	sameTime := v.lastModified == later.lastModified || (v.etag != "" && later.lastModified == "")
	return sameSize && sameTime && v.etag == later.etag && v.encoding == later.encoding
}
