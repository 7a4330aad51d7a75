package table

import (
	"bytes"
	"context"
	"slices"

	"github.com/spandreldb/spandrel/sql/builtin/inverted"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/txn"
)

// A cursor runs through a set of rows, by their keys without the prefix.
type cursor interface {
	// seek returns the first that is not below from, which never goes back, or nil.
	seek(ctx context.Context, from []byte) ([]byte, error)
}

// Bounds on one search. Past them it finds more rows than it must, which the caller's test removes.
const (
	// maxStreams is the terms that are read a page at a time, and maxConjuncts the parts of a conjunction that are used.
	maxStreams   = 64
	maxConjuncts = 16
	// maxGathered is the bytes of the sets that are read whole.
	maxGathered = 8 << 20
	postingPage = 256
)

type cursorMaker struct {
	tx                *txn.Txn
	storage           catalog.StorageID
	streams, gathered int
}

// open returns a cursor for a query, or nil for all rows.
func (m *cursorMaker) open(ctx context.Context, q *inverted.Query) (cursor, error) {
	switch {
	case q == nil || m.gathered > maxGathered:
		return nil, nil
	case q.Prefix || q.Term != nil && m.streams == maxStreams:
		return m.gather(ctx, q)
	case q.Term != nil:
		m.streams++
		return &stream{tx: m.tx, term: append(m.storage.AppendPrefix(nil), q.Term...)}, nil
	}
	var parts []cursor
	var merged keyList
	for _, part := range q.Parts {
		c, err := m.open(ctx, part)
		if list, ok := c.(*keyList); err != nil || c == nil && q.Any {
			return nil, err
		} else if ok && q.Any {
			merged = append(merged, *list...)
		} else if c != nil {
			parts = append(parts, c)
		}
		if !q.Any && len(parts) == maxConjuncts {
			break
		}
	}
	switch {
	case q.Any && len(parts) == 0:
		return merged.sorted(), nil
	case q.Any:
		return union(append(parts, merged.sorted())), nil
	case len(parts) == 0:
		return nil, nil
	}
	return intersect(ctx, parts)
}

// intersect leaves out the common terms if there are rare ones: testing a few rows costs less than reading through many postings.
func intersect(ctx context.Context, parts []cursor) (cursor, error) {
	var rare intersection
	for _, c := range parts {
		if s, ok := c.(*stream); ok {
			if _, err := s.seek(ctx, nil); err != nil {
				return nil, err
			}
			if s.done {
				rare = append(rare, s)
			}
		}
	}
	if rare == nil {
		return intersection(parts), nil
	}
	return rare, nil
}

// gather reads all the rows that have a term, or any term with a prefix.
func (m *cursorMaker) gather(ctx context.Context, q *inverted.Query) (cursor, error) {
	const overhead = 32
	start := append(m.storage.AppendPrefix(nil), q.Term...)
	var rows keyList
	m.gathered += overhead
	for it := m.tx.Scan(txn.PrefixSpan(start), txn.ScanOptions{}); m.gathered <= maxGathered; {
		pairs, err := it.Next(ctx)
		if err != nil || len(pairs) == 0 {
			return rows.sorted(), err
		}
		for _, p := range pairs {
			suffix := p.Key[len(start):]
			if q.Prefix {
				suffix = inverted.AfterWord(suffix)
			}
			rows, m.gathered = append(rows, bytes.Clone(suffix)), m.gathered+len(suffix)+overhead
		}
	}
	return nil, nil
}

type keyList [][]byte

func (l keyList) sorted() *keyList {
	slices.SortFunc(l, bytes.Compare)
	return &l
}

func (l *keyList) seek(_ context.Context, from []byte) ([]byte, error) {
	i, _ := slices.BinarySearchFunc(*l, from, bytes.Compare)
	if *l = (*l)[i:]; len(*l) == 0 {
		return nil, nil
	}
	return (*l)[0], nil
}

// A stream reads the rows that have a term. Each page starts where it is wanted, so what lies between is never read.
type stream struct {
	tx   *txn.Txn
	term []byte
	scan *txn.Iterator
	page keyList
	done bool
}

func (s *stream) seek(ctx context.Context, from []byte) ([]byte, error) {
	if found, err := s.page.seek(ctx, from); found != nil || s.done {
		return found, err
	}
	span := txn.Span{Start: slices.Concat(s.term, from), End: txn.PrefixSpan(s.term).End}
	s.scan = s.tx.Scan(span, txn.ScanOptions{Hint: postingPage, Spare: s.scan})
	pairs, err := s.scan.Next(ctx)
	if s.done, s.page = s.scan.Done(), make(keyList, 0, len(pairs)); err != nil {
		return nil, err
	}
	for _, p := range pairs {
		s.page = append(s.page, p.Key[len(s.term):])
	}
	return s.page.seek(ctx, from)
}

type union []cursor

func (u union) seek(ctx context.Context, from []byte) (first []byte, err error) {
	for _, c := range u {
		found, err := c.seek(ctx, from)
		if err != nil {
			return nil, err
		} else if found != nil && (first == nil || bytes.Compare(found, first) < 0) {
			first = found
		}
	}
	return first, nil
}

type intersection []cursor

// seek lets each cursor in turn leap to where the last one stopped, until all agree.
func (x intersection) seek(ctx context.Context, from []byte) ([]byte, error) {
	for i, agreed := 0, 0; agreed < len(x); i, agreed = (i+1)%len(x), agreed+1 {
		found, err := x[i].seek(ctx, from)
		if found == nil {
			return nil, err
		} else if !bytes.Equal(found, from) {
			from, agreed = found, 0
		}
	}
	return from, nil
}
