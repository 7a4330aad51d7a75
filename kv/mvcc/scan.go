package mvcc

import (
	"bytes"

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
	var arena []byte
	size, keys := 0, 0
	op.Pairs, op.Newest = op.Pairs[:0], 0
	skipped, err := e.visit(part, op.At, op.At, op.Reverse, func(key []byte, version clock.Timestamp, stored []byte) bool {
		op.Newest = max(op.Newest, version)
		if len(stored) > 0 {
			n := len(key) + len(stored) - 1
			if n > cap(arena)-len(arena) {
				arena = make([]byte, 0, max(n, min(4*(size+n), maxArena)))
			}
			start := len(arena)
			arena = append(append(arena, key...), stored[1:]...)
			middle, end := start+len(key), len(arena)
			op.Pairs = append(op.Pairs, wire.Pair{Key: arena[start:middle:middle], Value: arena[middle:end:end], Version: version})
			size += n
		}
		if keys++; len(op.Pairs) < op.Limit && size < maxPageBytes && keys < maxPageKeys {
			return true
		}
		if op.Reverse {
			part.Start = bytes.Clone(key)
		} else {
			part.End = wire.PointSpan(key).End
		}
		return false
	})
	op.Newest = max(op.Newest, skipped)
	if op.Rest = op.Span; op.Reverse {
		op.Rest.End = part.Start
	} else {
		op.Rest.Start = part.End
	}
	return err
}

// A visitor gets a key's version with its stored value, and says whether to go on. It must copy what it keeps.
type visitor func(key []byte, version clock.Timestamp, stored []byte) bool

// visit shows f the newest version at or below at of each key in span, deletions included. It may leave
// out deletions at or below skipUpTo, and returns a time that none of those is above.
func (e *Engine) visit(span wire.Span, at, skipUpTo clock.Timestamp, reverse bool, f visitor) (clock.Timestamp, error) {
	skip := skipper{gaps: &e.gaps, upTo: skipUpTo, reverse: reverse}
	err := iterate(e.db, span, func(iter *pebble.Iterator) error {
		if reverse {
			return visitBackward(iter, at, &skip, f)
		}
		return visitForward(iter, at, &skip, f)
	})
	if skip.endRun(); skip.long != nil && err == nil {
		err = e.learnGap(wire.Span{Start: skip.long, End: bytes.Clone(span.End)})
	}
	return skip.newest, err
}

func visitForward(iter *pebble.Iterator, at clock.Timestamp, skip *skipper, f visitor) error {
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
			return err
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
	return nil
}

// visitBackward meets each key's versions oldest first, and keeps the last one that is old enough.
func visitBackward(iter *pebble.Iterator, at clock.Timestamp, skip *skipper, f visitor) error {
	var key, stored, target []byte
	for valid := iter.Last(); valid; {
		current, _ := splitKey(iter.Key())
		key = append(key[:0], current...)
		var best clock.Timestamp
		for steps := 0; valid; steps++ {
			jump := steps == stepsPerSeek
			if jump {
				if target = appendKey(target[:0], key, at); best != 0 && !iter.SeekGE(target) {
					return iter.Error()
				}
			}
			current, version := splitKey(iter.Key())
			if !bytes.Equal(current, key) {
				break
			}
			if version <= at {
				value, err := iter.ValueAndErr()
				if err != nil {
					return err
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
			break
		}
		if best == 0 || len(stored) > 0 {
			skip.endRun()
		} else if around, ok := skip.meet(key); ok {
			target = appendKey(target[:0], around.Start, 0)
			valid = iter.SeekLT(target)
		}
	}
	return iter.Error()
}
