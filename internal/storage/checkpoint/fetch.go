package checkpoint

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"io/fs"
	"slices"

	"golang.org/x/sync/errgroup"
)

// piece is a chunk's place in a file.
type piece struct {
	*chunk
	file *entry
	at   int64
}

func appendPieces(pieces []piece, file *entry) []piece {
	var at int64
	for _, c := range file.chunks {
		pieces = append(pieces, piece{c, file, at})
		at += int64(c.size)
	}
	return pieces
}

// fetch downloads each pack once, and calls use with the verified bytes of each piece. It calls use from several
// goroutines, and the bytes are valid only until use returns.
func fetch(ctx context.Context, objects Objects, pieces []piece, use func(piece, []byte) error) error {
	packs := spread(byPack(pieces))
	work := make(chan []piece, len(packs))
	for _, pieces := range packs {
		work <- pieces
	}
	close(work)
	group, ctx := errgroup.WithContext(ctx)
	for range min(transfers, len(packs)) {
		group.Go(func() error {
			u := unpacker{objects: objects, use: use}
			for pieces := range work {
				if err := u.unpack(ctx, pieces); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

func byPack(pieces []piece) (packs [][]piece) {
	index := map[*pack]int{}
	for _, p := range pieces {
		if _, listed := index[p.pack]; !listed {
			index[p.pack] = len(packs)
			packs = append(packs, nil)
		}
		packs[index[p.pack]] = append(packs[index[p.pack]], p)
	}
	return packs
}

// spread reorders the packs so that those downloaded at the same time lie far apart. Neighbouring packs belong to the
// same file, and a file accepts only one write at a time.
func spread(packs [][]piece) (dealt [][]piece) {
	stride := (len(packs) + transfers - 1) / transfers
	for first := range stride {
		for i := first; i < len(packs); i += stride {
			dealt = append(dealt, packs[i])
		}
	}
	return dealt
}

// unpacker reads one pack after another, into the same memory.
type unpacker struct {
	objects     Objects
	use         func(piece, []byte) error
	pack, chunk []byte
}

// unpack delivers the pieces of one pack. It fetches bad bytes once more before it reports damage, in case they were
// corrupted in transit.
func (u *unpacker) unpack(ctx context.Context, pieces []piece) error {
	slices.SortStableFunc(pieces, func(a, b piece) int { return cmp.Compare(a.offset, b.offset) })
	done, err := u.unpackOnce(ctx, pieces)
	if errors.Is(err, ErrDamaged) {
		_, err = u.unpackOnce(ctx, pieces[done:])
	}
	return err
}

func (u *unpacker) unpackOnce(ctx context.Context, pieces []piece) (done int, err error) {
	start, end := pieces[0].offset, uint32(0)
	for _, p := range pieces {
		end = max(end, p.offset+p.stored)
	}
	u.pack, err = u.objects.Get(ctx, pieces[0].pack.key, int64(start), int64(end-start), u.pack)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(u.pack) != int(end-start) {
		return 0, damaged("the data of %q is missing", pieces[0].file.path)
	} else if err != nil {
		return 0, err
	}
	var data []byte
	for i, p := range pieces {
		if i == 0 || *p.chunk != *pieces[i-1].chunk {
			data = u.pack[p.offset-start:][:p.stored]
			if p.stored < p.size {
				u.chunk, err = decompressor().DecodeAll(data, u.chunk[:0])
				data = u.chunk
			}
			if err != nil || len(data) != int(p.size) || sha256.Sum256(data) != p.hash {
				return i, damaged("the data of %q has the wrong hash", p.file.path)
			}
		}
		if err := cmp.Or(ctx.Err(), u.use(p, data)); err != nil {
			return i, err
		}
	}
	return len(pieces), nil
}
