package table

import (
	"bytes"
	"context"
	"slices"

	"github.com/spandreldb/spandrel/txn"
)

const (
	// shardPairs is about how many pairs the pages of all shards hold together.
	shardPairs = 16 << 10
	// A merged batch grows from firstChunk pairs to mostMerged.
	mostMerged = 1024
)

// A shardScan merges the scans of an index's shards, so that its pairs come in the order of their values.
type shardScan struct {
	// ready holds the shards that have pairs at hand, with the one that is next in turn last. The others must read on.
	ready, drained []*shard
	reverse        bool
	size           int
	merged         []txn.Pair
}

type shard struct {
	scan  *txn.Iterator
	pairs []txn.Pair
}

// scanShards scans options.Parts, each of which lies in one shard.
func scanShards(tx *txn.Txn, options txn.ScanOptions) *shardScan {
	var groups [][]txn.Span
	for parts := options.Parts; len(parts) > 0; {
		n := slices.IndexFunc(parts, func(part txn.Span) bool { return part.Start[shardAt] != parts[0].Start[shardAt] })
		if n < 0 {
			n = len(parts)
		}
		groups, parts = append(groups, parts[:n]), parts[n:]
	}
	s := &shardScan{reverse: options.Reverse, size: firstChunk}
	if options.Hint > 0 {
		s.size = options.Hint
	}
	options.Ahead, options.Page = 0, shardPairs/len(groups)
	for _, options.Parts = range groups {
		s.drained = append(s.drained, &shard{scan: tx.Scan(hull(options.Parts), options)})
	}
	return s
}

// Next is txn.Iterator.Next.
func (s *shardScan) Next(ctx context.Context) (_ []txn.Pair, err error) {
	for s.merged = s.merged[:0]; len(s.merged) < s.size; {
		for _, one := range s.drained {
			if one.pairs, err = one.scan.Next(ctx); err != nil {
				return nil, err
			} else if len(one.pairs) > 0 {
				s.enqueue(one)
			}
		}
		if s.drained = s.drained[:0]; len(s.ready) == 0 {
			break
		}
		next := s.ready[len(s.ready)-1]
		s.ready, s.merged = s.ready[:len(s.ready)-1], append(s.merged, next.pairs[0])
		if next.pairs = next.pairs[1:]; len(next.pairs) > 0 {
			s.enqueue(next)
		} else {
			s.drained = append(s.drained, next)
		}
	}
	s.size = min(4*s.size, mostMerged)
	return s.merged, nil
}

func (s *shardScan) enqueue(one *shard) {
	place, _ := slices.BinarySearchFunc(s.ready, one, func(a, b *shard) int {
		if !s.reverse {
			a, b = b, a
		}
		return bytes.Compare(a.pairs[0].Key[shardAt+1:], b.pairs[0].Key[shardAt+1:])
	})
	s.ready = slices.Insert(s.ready, place, one)
}
