package table

import (
	"bytes"
	"context"
	"slices"

	"github.com/spandreldb/spandrel/txn"
)

const (
	// leastSweep is the fewest keys that are read as one scan, which goes to their ranges side by side and can take a fragment.
	leastSweep = 200
	// sweepAhead is the bytes that such a scan may read ahead. It is about to return them all.
	sweepAhead = 16 << 20
	// firstChunk is how many rows an index scan reads before it knows their size.
	firstChunk = 128
)

// A rowBatch holds keys, and what is stored under them.
type rowBatch struct {
	arena  []byte
	keys   [][]byte
	values []txn.Value
}

func (b *rowBatch) reset(n int) {
	b.arena, b.keys, b.values = b.arena[:0], b.keys[:0], slices.Grow(b.values[:0], n)[:n]
}

// grown takes an arena that was appended to, and makes a key of the addition.
func (b *rowBatch) grown(arena []byte) {
	b.keys, b.arena = append(b.keys, arena[len(b.arena):]), arena
}

// read fills in the values of the keys. A row that the fragment leaves out is not found.
func (b *rowBatch) read(ctx context.Context, tx *txn.Txn, fragment []byte) error {
	values := b.values[:len(b.keys)]
	if len(b.keys) < leastSweep {
		return tx.GetMany(ctx, b.keys, values)
	}
	order := make([]int, len(b.keys))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(i, j int) int { return bytes.Compare(b.keys[i], b.keys[j]) })
	points, arena := make([]txn.Span, 0, len(order)), make([]byte, 0, len(b.arena)+len(order))
	for n, i := range order {
		if n == 0 || !bytes.Equal(b.keys[i], b.keys[order[n-1]]) {
			start := len(arena)
			arena = append(append(arena, b.keys[i]...), 0)
			points = append(points, txn.Span{Start: slices.Clip(arena[start : len(arena)-1]), End: slices.Clip(arena[start:])})
		}
	}
	clear(values)
	for it := tx.Scan(hull(points), txn.ScanOptions{Parts: points, Fragment: fragment, Ahead: sweepAhead}); ; {
		pairs, err := it.Next(ctx)
		if err != nil || len(pairs) == 0 {
			return err
		}
		for _, p := range pairs {
			for ; len(order) > 0 && bytes.Compare(b.keys[order[0]], p.Key) <= 0; order = order[1:] {
				if bytes.Equal(b.keys[order[0]], p.Key) {
					values[order[0]] = txn.Value{Data: p.Value, Version: p.Version, Found: true}
				}
			}
		}
	}
}

// hull returns the least span that holds some rising ones.
func hull(spans []txn.Span) txn.Span {
	if len(spans) == 0 {
		return txn.Span{}
	}
	return txn.Span{Start: spans[0].Start, End: spans[len(spans)-1].End}
}

// NextBatch returns how many rows to ask for at once, after asking for so many. That grows until they would take some megabytes.
func (r *Reader) NextBatch(last int) int {
	const growth, mostRows, mostBytes = 4, 8192, 4 << 20
	size := 1
	for _, v := range r.batch.values[:len(r.batch.keys)] {
		size += len(v.Data)
	}
	return max(1, min(growth*last, mostRows, mostBytes*max(len(r.batch.keys), 1)/size))
}
