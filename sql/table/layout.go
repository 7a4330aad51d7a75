package table

import (
	"encoding/binary"

	"github.com/cespare/xxhash/v2"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/types"
)

// The key of an index that has a layout is
//
//	prefix | shard? | the root's values | 00 | tag | the child's further values | 00 | tag | …
//
// So the keys of a row's descendants extend its own by a zero byte, which is what keeps a split from parting them.
// The row of an interleaved table has its tag too, so that a scan can pick out one table's rows without reading keys:
//
//	taggedVersion | tag | the row
const (
	shardAt       = catalog.StoragePrefixSize
	taggedVersion = 2
	tagSize       = 1 + 4
)

func appendTag(dst []byte, mark byte, tag catalog.Tag) []byte {
	return binary.BigEndian.AppendUint32(append(dst, mark), uint32(tag))
}

// TagOf returns the tag of the table that a stored row belongs to.
func TagOf(stored []byte) catalog.Tag {
	if len(stored) < tagSize || stored[0] != taggedVersion {
		return 0
	}
	return catalog.Tag(binary.BigEndian.Uint32(stored[1:]))
}

func untagged(stored []byte) []byte {
	if TagOf(stored) == 0 {
		return stored
	}
	return stored[tagSize:]
}

func shardOf(encoded []byte, shards int) byte { return byte(xxhash.Sum64(encoded) % uint64(shards)) }

// appendLaidOut appends the part of a key that follows the prefix. The shard is zero if the values are too few to decide it.
func appendLaidOut(dst []byte, x *catalog.Index, values []types.Value) []byte {
	l, start := x.Layout, len(dst)
	if l.Shards > 0 {
		dst = append(dst, 0)
	}
	nests := l.Nests
	for i, v := range values {
		if dst = x.Keys[i].Type.AppendKey(dst, v, x.Keys[i].Order); i+1 == l.Hashed {
			dst[start] = shardOf(dst[start+1:], l.Shards)
		}
		for ; len(nests) > 0 && nests[0].After == i+1; nests = nests[1:] {
			dst = appendTag(dst, 0, nests[0].Tag)
		}
	}
	return dst
}

// KeyValues returns what follows the prefix and the shard in a key of an index.
func KeyValues(x *catalog.Index, key []byte) []byte {
	if x.Shards() > 0 {
		return key[min(len(key), shardAt+1):]
	}
	return key[catalog.StoragePrefixSize:]
}

// DecodeKey reads the value at a place of an index from the start of src, and returns what follows it and any tags.
func DecodeKey(x *catalog.Index, place int, src []byte) (v types.Value, rest []byte, err error) {
	k := &x.Keys[place]
	if v, rest, err = k.Type.DecodeKey(src, k.Order); x.Layout != nil {
		for _, nest := range x.Layout.Nests {
			if nest.After == place+1 {
				rest = rest[min(len(rest), tagSize):]
			}
		}
	}
	return v, rest, err
}
