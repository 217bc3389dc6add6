package checkpoint

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"io/fs"
	"math"
)

const (
	magic  = "stint-manifest\n"
	format = 1

	maxNameBytes = 4096
	maxPacks     = 4 << 20
)

// encode is binary, since file names need not be UTF-8 and a million must be quick.
func (m *Manifest) encode() []byte {
	var packs []*pack
	index := map[*pack]uint64{}
	for i := range m.entries {
		for _, c := range m.entries[i].chunks {
			if _, ok := index[c.pack]; !ok {
				index[c.pack] = uint64(len(packs))
				packs = append(packs, c.pack)
			}
		}
	}
	out := appendNumbers([]byte(magic), format, uint64(len(packs)))
	for _, p := range packs {
		out = appendNumbers(appendText(out, p.key), uint64(p.size))
	}
	out = appendNumbers(appendText(out, m.root), uint64(len(m.entries)))
	previous := ""
	for i := range m.entries {
		e := &m.entries[i]
		shared := 0
		for shared < min(len(previous), len(e.path)) && previous[shared] == e.path[shared] {
			shared++
		}
		out = appendText(appendNumbers(out, uint64(shared)), e.path[shared:])
		out = appendText(appendNumbers(out, uint64(e.kind), uint64(e.mode), uint64(e.modTime)), e.target)
		out = appendNumbers(out, uint64(len(e.chunks)))
		for _, c := range e.chunks {
			out = appendNumbers(append(out, c.hash[:]...), index[c.pack], uint64(c.offset), uint64(c.stored), uint64(c.size))
		}
		previous = e.path
	}
	return out
}

func appendNumbers(out []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		out = binary.AppendUvarint(out, n)
	}
	return out
}

func appendText(out []byte, text string) []byte {
	return append(appendNumbers(out, uint64(len(text))), text...)
}

// decoder keeps its first error, and returns zeros from then on.
type decoder struct {
	in interface {
		io.Reader
		io.ByteReader
	}
	err error
}

func (d *decoder) number(limit uint64) uint64 {
	if d.err != nil {
		return 0
	}
	n, err := binary.ReadUvarint(d.in)
	if err != nil || n > limit {
		d.err = damaged("its manifest is malformed")
		return 0
	}
	return n
}

func (d *decoder) fill(into []byte) []byte {
	if _, err := io.ReadFull(d.in, into); err != nil && d.err == nil {
		d.err = damaged("its manifest is cut short")
	}
	return into
}

func (d *decoder) text() string { return string(d.fill(make([]byte, d.number(maxNameBytes)))) }

func (d *decoder) packs() []*pack {
	if string(d.fill(make([]byte, len(magic)))) != magic {
		d.err = damaged("this is no manifest")
	}
	if version := d.number(math.MaxUint32); d.err == nil && version != format {
		d.err = fmt.Errorf("the checkpoint has format %d, from a newer version of Stint", version)
	}
	var packs []*pack
	for n := d.number(maxPacks); n > 0 && d.err == nil; n-- {
		packs = append(packs, &pack{d.text(), int64(d.number(packSize + chunkSize))})
	}
	return packs
}

func decodeManifest(data []byte) (*Manifest, error) {
	in := bytes.NewReader(data)
	d := &decoder{in: in}
	packs, previous := d.packs(), ""
	m := &Manifest{root: d.text()}
	for n := d.number(MaxFiles); n > 0 && d.err == nil; n-- {
		e := entry{path: previous[:d.number(uint64(len(previous)))] + d.text()}
		e.kind, e.mode = kind(d.number(uint64(kindLink))), fs.FileMode(d.number(math.MaxUint32))&keptModeBits
		e.modTime, e.target = int64(d.number(math.MaxUint64)), d.text()
		for n := d.number(math.MaxUint32); n > 0 && d.err == nil; n-- {
			e.chunks = append(e.chunks, d.chunk(packs))
		}
		if len(e.path) > maxNameBytes || e.kind != kindFile && len(e.chunks) > 0 || (e.kind == kindLink) != (e.target != "") {
			d.err = damaged("its manifest has a bad entry")
		}
		m.entries, previous = append(m.entries, e), e.path
	}
	if d.err == nil && in.Len() > 0 {
		d.err = damaged("its manifest goes on past its end")
	}
	if d.err != nil {
		return nil, d.err
	}
	return m, m.check()
}

func (d *decoder) chunk(packs []*pack) *chunk {
	c := &chunk{}
	d.fill(c.hash[:])
	index := d.number(maxPacks)
	c.offset, c.stored, c.size = uint32(d.number(packSize)), uint32(d.number(chunkSize)), uint32(d.number(chunkSize))
	if index < uint64(len(packs)) {
		c.pack = packs[index]
	}
	if d.err == nil && (c.pack == nil || c.stored == 0 || c.stored > c.size || int64(c.offset+c.stored) > c.pack.size) {
		d.err = damaged("its manifest has a bad chunk")
	}
	return c
}

// PackKeys returns the packs that a manifest names. It streams, so that a function
// with little memory can prune a large workdir.
func PackKeys(manifest io.Reader, sum string) ([]string, error) {
	hasher := sha256.New()
	source := &failureKeeper{Reader: io.TeeReader(manifest, hasher)}
	in := bufio.NewReader(source)
	d := &decoder{in: in}
	var keys []string
	for _, p := range d.packs() {
		keys = append(keys, p.key)
	}
	_, _ = in.WriteTo(io.Discard) // source keeps the error
	switch {
	case source.err != nil:
		return nil, source.err
	case fmt.Sprintf("%x", hasher.Sum(nil)) != sum:
		return nil, damaged("its manifest has the wrong hash")
	}
	return keys, d.err
}

// failureKeeper tells a failed download from a short manifest.
type failureKeeper struct {
	io.Reader
	err error
}

func (k *failureKeeper) Read(p []byte) (int, error) {
	n, err := k.Reader.Read(p)
	if err != nil && err != io.EOF {
		k.err = err
	}
	return n, err
}
