package mvcc

import (
	"bytes"
	"errors"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/wire"
)

const (
	// maxPageBytes and maxPageKeys end a page early, so that one request stays short.
	maxPageBytes = 1 << 20
	maxPageKeys  = 1 << 16
	maxArena     = 128 << 10
	// stepsPerSeek is about how many steps of an iterator cost as much as a seek.
	stepsPerSeek = 8
)

// Scan serves op from part, which lies at the end of op.Span that it starts from.
func (e *Engine) Scan(op *wire.Scan, part wire.Span) error {
	page := pageMaker{op: op}
	op.Pairs, op.Newest = op.Pairs[:0], 0
	take := func(key []byte, value wire.Value) bool {
		switch {
		case page.add(key, value):
			return true
		case op.Reverse:
			part.Start = bytes.Clone(key)
		default:
			part.End = wire.PointSpan(key).End
		}
		return false
	}
	spans := []wire.Span{part}
	if len(op.Parts) > 0 {
		spans = part.Overlapping(op.Parts)
	}
	var err error
	if len(op.Parts) > 0 && !op.Reverse && !slices.ContainsFunc(spans, func(s wire.Span) bool { return !s.IsPoint() }) {
		err = e.getEach(spans, op.At, take)
	} else {
		var skipped clock.Timestamp
		skipped, err = e.visit(part, spans, op.At, op.At, op.Reverse, func(key []byte, version clock.Timestamp, stored []byte) bool {
			return take(key, valueOf(stored, version))
		})
		op.Newest = max(op.Newest, skipped)
	}
	if op.Rest = op.Span; op.Reverse {
		op.Rest.End = part.Start
	} else {
		op.Rest.Start = part.End
	}
	return err
}

// getEach reads single keys until take refuses more. That is quicker than scanning them, as it can use the cache and the tables' filters.
func (e *Engine) getEach(points []wire.Span, at clock.Timestamp, take func([]byte, wire.Value) bool) error {
	reader := Reader{engine: e, scattered: true}
	for _, point := range points {
		if value, err := reader.Get(point.Start, at); err != nil || !take(point.Start, value) {
			return errors.Join(err, reader.Close())
		}
	}
	return reader.Close()
}

type pageMaker struct {
	op         *wire.Scan
	arena      []byte
	size, keys int
}

// add copies what it keeps, and reports whether the page has room for more.
func (p *pageMaker) add(key []byte, value wire.Value) bool {
	op, version := p.op, value.Version
	op.Newest = max(op.Newest, version)
	if value.Found && op.Reducer != nil {
		return op.Reducer.Add(wire.Pair{Key: key, Value: value.Data, Version: version})
	}
	if value.Found {
		n := len(key) + len(value.Data)
		if n > cap(p.arena)-len(p.arena) {
			p.arena = make([]byte, 0, max(n, min(4*(p.size+n), maxArena)))
		}
		start := len(p.arena)
		p.arena = append(append(p.arena, key...), value.Data...)
		middle, end := start+len(key), len(p.arena)
		op.Pairs = append(op.Pairs, wire.Pair{Key: p.arena[start:middle:middle], Value: p.arena[middle:end:end], Version: version})
		p.size += n
	}
	p.keys++
	return len(op.Pairs) < op.Limit && p.size < maxPageBytes && p.keys < maxPageKeys
}

// A visitor gets a key's version with its stored value, and says whether to go on. It must copy what it keeps.
type visitor func(key []byte, version clock.Timestamp, stored []byte) bool

// visit shows f the newest version at or below at of each key that is in span and in one of some rising parts,
// deletions included. It may leave out deletions at or below skipUpTo, and returns a time that none of those is above.
func (e *Engine) visit(span wire.Span, parts []wire.Span, at, skipUpTo clock.Timestamp, reverse bool, f visitor) (clock.Timestamp, error) {
	skip, walk := skipper{gaps: &e.gaps, upTo: skipUpTo, reverse: reverse}, visitForward
	if reverse {
		walk = visitBackward
	}
	err := iterate(e.db, span, func(iter *pebble.Iterator) (err error) {
		var low, high []byte
		for i, more := 0, true; i < len(parts) && more && err == nil; i++ {
			part := parts[i]
			if reverse {
				part = parts[len(parts)-1-i]
			}
			part = part.Intersect(span)
			if !bytes.Equal(part.Start, span.Start) || !bytes.Equal(part.End, span.End) {
				low, high = appendKey(low[:0], part.Start, 0), appendKey(high[:0], part.End, 0)
				iter.SetBounds(low, high)
			}
			more, err = walk(iter, at, &skip, f)
			skip.endRun()
		}
		return err
	})
	if skip.long != nil && err == nil {
		err = e.learnGap(wire.Span{Start: skip.long, End: bytes.Clone(span.End)})
	}
	return skip.newest, err
}

// visitForward reports whether it came to the iterator's end.
func visitForward(iter *pebble.Iterator, at clock.Timestamp, skip *skipper, f visitor) (bool, error) {
	var target []byte
	for valid := iter.First(); valid; {
		key, version := splitKey(iter.Key())
		if version > at {
			target = appendKey(target[:0], key, at)
			valid = iter.SeekGE(target)
			continue
		}
		stored, err := iter.ValueAndErr()
		if err != nil || !f(key, version, stored) {
			return false, err
		}
		if len(stored) > 0 {
			skip.endRun()
		} else if around, ok := skip.meet(key); ok {
			target = appendKey(target[:0], around.End, 0)
			valid = iter.SeekGE(target)
			continue
		}
		valid = iter.NextPrefix()
	}
	return true, iter.Error()
}

// visitBackward meets each key's versions oldest first, and keeps the last one that is old enough.
func visitBackward(iter *pebble.Iterator, at clock.Timestamp, skip *skipper, f visitor) (bool, error) {
	var key, stored, target []byte
	for valid := iter.Last(); valid; {
		current, _ := splitKey(iter.Key())
		key = append(key[:0], current...)
		var best clock.Timestamp
		for steps := 0; valid; steps++ {
			jump := steps == stepsPerSeek
			if jump {
				if target = appendKey(target[:0], key, at); best != 0 && !iter.SeekGE(target) {
					return false, iter.Error()
				}
			}
			current, version := splitKey(iter.Key())
			if !bytes.Equal(current, key) {
				break
			}
			if version <= at {
				value, err := iter.ValueAndErr()
				if err != nil {
					return false, err
				}
				best, stored = version, append(stored[:0], value...)
			}
			if jump {
				target = appendKey(target[:0], key, 0)
				valid = iter.SeekLT(target)
				break
			}
			valid = iter.Prev()
		}
		if iter.Error() != nil || best != 0 && !f(key, best, stored) {
			return false, iter.Error()
		}
		if best == 0 || len(stored) > 0 {
			skip.endRun()
		} else if around, ok := skip.meet(key); ok {
			target = appendKey(target[:0], around.Start, 0)
			valid = iter.SeekLT(target)
		}
	}
	return true, iter.Error()
}
