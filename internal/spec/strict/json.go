package strict

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strconv"
)

type jsonReader struct {
	data     []byte
	tokens   *json.Decoder
	maxBytes int
	start    int // where the current document began
	counted  int // how far line has been counted
	line     int
}

func readJSON(data []byte, maxBytes int) ([]*Node, *Problem) {
	r := &jsonReader{data: data, tokens: json.NewDecoder(bytes.NewReader(data)), maxBytes: maxBytes, line: 1}
	r.tokens.UseNumber()
	var docs []*Node
	for len(bytes.TrimLeft(r.rest(), " \t\r\n")) > 0 {
		r.beginDocument()
		n, p := r.value(0)
		if p != nil {
			return nil, p
		}
		docs = appendDocuments(docs, n)
	}
	return docs, nil
}

func appendDocuments(docs []*Node, n *Node) []*Node {
	if n.kind == list {
		return append(docs, n.items...)
	}
	return append(docs, n)
}

func (r *jsonReader) rest() []byte { return r.data[r.tokens.InputOffset():] }

func (r *jsonReader) beginDocument() {
	r.start = len(r.data) - len(bytes.TrimLeft(r.rest(), ", \t\r\n"))
}

func (r *jsonReader) next() (json.Token, *Problem) {
	token, err := r.tokens.Token()
	at := int(r.tokens.InputOffset())
	r.line += bytes.Count(r.data[r.counted:at], []byte("\n"))
	r.counted = at
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return nil, &Problem{
			Line: r.line, Message: "invalid JSON: it ends too early; is a closing quote or bracket missing?",
		}
	case err != nil:
		return nil, &Problem{Line: r.line, Message: "invalid JSON: " + err.Error() + r.hint()}
	case at-r.start > r.maxBytes:
		return nil, tooLarge(r.line, r.maxBytes)
	}
	return token, nil
}

func (r *jsonReader) hint() string {
	before := bytes.TrimSpace(r.data[:r.counted])
	switch rest := r.rest(); {
	case bytes.HasPrefix(rest, []byte("/")), bytes.HasPrefix(rest, []byte("#")):
		return " (JSON has no comments; YAML has)"
	case bytes.HasSuffix(before, []byte(",")) && bytes.IndexAny(rest, "}]") == 0:
		return " (remove the comma before it)"
	}
	return ""
}

func (r *jsonReader) value(depth int) (*Node, *Problem) {
	token, p := r.next()
	if p != nil {
		return nil, p
	}
	n := &Node{kind: null, line: r.line}
	switch token := token.(type) {
	case string:
		n.kind, n.text = text, token
	case json.Number:
		n.kind, n.text = number, token.String()
	case bool:
		n.kind, n.text = boolean, strconv.FormatBool(token)
	case json.Delim:
		if depth >= maxDepth {
			return nil, tooDeep(r.line)
		}
		if token == '[' {
			return n, r.list(n, depth)
		}
		return n, r.object(n, depth)
	}
	return n, nil
}

func (r *jsonReader) list(n *Node, depth int) *Problem {
	n.kind = list
	for r.tokens.More() {
		if depth == 0 {
			r.beginDocument()
		}
		item, p := r.value(depth + 1)
		if p != nil {
			return p
		}
		n.items = append(n.items, item)
	}
	if depth == 0 {
		r.beginDocument()
	}
	_, p := r.next()
	return p
}

func (r *jsonReader) object(n *Node, depth int) *Problem {
	n.kind = object
	for r.tokens.More() {
		token, p := r.next()
		if p != nil {
			return p
		}
		m := member{line: r.line}
		m.key, _ = token.(string) // the decoder allows nothing else here
		m.value, p = r.value(depth + 1)
		if p != nil {
			return p
		}
		n.members = append(n.members, m)
	}
	_, p := r.next()
	return p
}
