package mvcc

import (
	"bytes"
	"sort"

	"github.com/cockroachdb/pebble/v2"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/wire"
)

// probe calls found, until that returns false, for each of n sorted keys that is stored after prefix, with iter at its
// newest version. Looking for one key can use the tables' filters. Looking for whatever comes next cannot, but may pass over many.
func probe(iter *pebble.Iterator, prefix []byte, n int, key func(int) []byte, found func(i int) (more bool)) {
	const goodLeap, afterBadLeap = 8, 256
	var target []byte
	for i, leapAt := 0, 0; i < n && iter.Error() == nil; i++ {
		if target = appendKey(append(target[:0], prefix...), key(i), 0); i >= leapAt && n-i > goodLeap {
			if !iter.SeekGE(target) {
				return
			}
			next, _ := splitKey(iter.Key())
			absent := sort.Search(n-i, func(j int) bool { return bytes.Compare(key(i+j), next[len(prefix):]) >= 0 })
			if absent < goodLeap {
				leapAt = i + afterBadLeap
			}
			if absent > 0 {
				i += absent - 1
				continue
			}
		}
		if iter.SeekPrefixGE(target) && !found(i) {
			return
		}
	}
}

// FirstTaken returns the first of the sorted keys whose newest version counts, or nil.
func (e *Engine) FirstTaken(keys [][]byte, counts func(version clock.Timestamp, live bool) bool) (taken []byte, err error) {
	if len(keys) == 0 {
		return nil, nil
	}
	err = iterate(e.db, wire.Span{Start: keys[0], End: wire.PointSpan(keys[len(keys)-1]).End}, func(iter *pebble.Iterator) error {
		probe(iter, nil, len(keys), func(i int) []byte { return keys[i] }, func(i int) bool {
			_, version := splitKey(iter.Key())
			if value := iter.LazyValue(); counts(version, value.Len() > 0) {
				taken = keys[i]
			}
			return taken == nil
		})
		return nil
	})
	return taken, err
}
