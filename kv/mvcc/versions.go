package mvcc

import (
	"bytes"

	"github.com/cockroachdb/pebble/v2"

	"github.com/spandreldb/spandrel/clock"
)

// stepsPerSeek is about how many steps of an iterator cost as much as a seek.
const stepsPerSeek = 8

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
		if err != nil || !f(key, visitedOf(valueOf(stored, version)), false) {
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
		if iter.Error() != nil || best != 0 && !f(key, visitedOf(valueOf(stored, best)), false) {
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
