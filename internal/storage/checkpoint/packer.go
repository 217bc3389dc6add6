package checkpoint

import (
	"context"
	"crypto/sha256"
	"slices"
	"strconv"
	"sync"

	"github.com/klauspost/compress"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"
)

// transfers is how many packs are uploaded or downloaded at once. Together with packSize it bounds memory use.
const transfers = 6

// packer gathers new chunks into packs, and uploads each while the next is filled.
type packer struct {
	objects Objects
	prefix  string
	// known holds every chunk that need not be stored again.
	known map[hash]*chunk

	uploads *errgroup.Group
	failed  context.Context // ends with the first failed upload
	buffers chan []byte

	open     *pack
	data     []byte
	count    int
	uploaded int64
	scratch  []byte
}

func newPacker(ctx context.Context, objects Objects, prefix string, known map[hash]*chunk) *packer {
	p := &packer{objects: objects, prefix: prefix, known: known, buffers: make(chan []byte, transfers+1)}
	p.restart(ctx)
	return p
}

// restart allows more uploads, once the earlier ones have been waited for.
func (p *packer) restart(ctx context.Context) {
	p.uploads, p.failed = errgroup.WithContext(ctx)
	p.uploads.SetLimit(transfers)
}

// knowsAll reports whether all of the chunks can be reused. It is false if some are in packs that are being retired.
func (p *packer) knowsAll(chunks []*chunk) bool {
	return !slices.ContainsFunc(chunks, func(c *chunk) bool { return p.known[c.hash] == nil })
}

// space returns the buffer to read the next chunk into. It is part of the open pack, which saves a copy.
func (p *packer) space() []byte {
	if p.data == nil {
		select {
		case p.data = <-p.buffers:
		default:
			p.data = make([]byte, 0, packSize+chunkSize)
		}
	}
	return p.data[len(p.data):][:chunkSize]
}

// add stores the first size bytes of space as a chunk, unless an equal chunk is known already.
func (p *packer) add(size int) *chunk {
	data := p.space()[:size]
	sum := sha256.Sum256(data)
	if c, ok := p.known[sum]; ok {
		return c
	}
	if compressible(data) {
		p.scratch = compressor().EncodeAll(data, p.scratch[:0])
		if len(p.scratch) < size {
			data = data[:copy(data, p.scratch)]
		}
	}
	if p.open == nil {
		p.count++ // 0 is the manifest
		p.open = &pack{key: p.prefix + strconv.Itoa(p.count)}
	}
	c := &chunk{hash: sum, pack: p.open, offset: uint32(len(p.data)), stored: uint32(len(data)), size: uint32(size)}
	p.known[sum] = c
	p.data = p.data[:len(p.data)+len(data)]
	if len(p.data) >= packSize {
		p.flush()
	}
	return c
}

func (p *packer) flush() {
	if p.open == nil {
		return
	}
	key, data := p.open.key, p.data
	p.open.size = int64(len(data))
	p.uploaded += p.open.size
	p.open, p.data = nil, nil
	p.uploads.Go(func() error {
		err := p.objects.Put(p.failed, key, data)
		if err == nil {
			p.buffers <- data[:0]
		}
		return err
	})
}

// compressible estimates from a sample whether data is worth compressing. Model weights and archives are not.
func compressible(data []byte) bool {
	const sample = 2 << 10
	middle := data[max(0, len(data)-sample)/2:]
	return len(data) >= 256 && compress.Estimate(middle[:min(len(middle), sample)]) > 0.2
}

// The options are constants, so neither call can fail. The CRC is off because chunks have hashes of their own.
var (
	compressor = sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false),
			zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(chunkSize))
		return encoder
	})
	decompressor = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(chunkSize))
		return decoder
	})
)
