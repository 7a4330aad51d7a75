package mvcc

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"sync"
	"sync/atomic"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/wire"
)

const (
	shardCount = 64
	chunkSize  = 32 << 10
	headerSize = 13 // version, key length, value length, found
	// indexShare is the part of the budget left to the maps, sized for small rows.
	indexShare = 4
)

// The cache holds the newest version of keys that were read lately. Entries are
// appended to chunks and never changed, so readers may keep them, and the
// garbage collector has no pointers to follow. The oldest chunk is evicted first.
type cache struct {
	seed      maphash.Seed
	maxChunks int
	commits   atomic.Uint64 // counts batches, to order fills against writes
	ingested  atomic.Uint64 // the commit of the last table that was ingested
	shards    [shardCount]shard
}

type shard struct {
	mu        sync.Mutex
	index     map[uint64]place
	chunks    [][]byte
	first     uint32 // the number of chunks[0]
	lastWrite uint64 // the latest commit that wrote a key of this shard
}

type place struct{ chunk, offset uint32 }

func newCache(budget int64) *cache {
	return &cache{seed: maphash.MakeSeed(), maxChunks: max(2, int((budget-budget/indexShare)/shardCount/chunkSize))}
}

func (c *cache) lock(key []byte) (*shard, uint64) {
	hash := maphash.Bytes(c.seed, key)
	s := &c.shards[hash%shardCount]
	s.mu.Lock()
	return s, hash
}

func (c *cache) get(key []byte) (wire.Value, bool) {
	s, hash := c.lock(key)
	defer s.mu.Unlock()
	return c.current(s, hash, key)
}

// current is find, less the absences that a table may have ended. The entry for
// a key with no version holds in its place the commits that its reader had seen, negated.
func (c *cache) current(s *shard, hash uint64, key []byte) (wire.Value, bool) {
	value, ok := s.find(hash, key)
	if value.Version <= 0 {
		return wire.Value{}, ok && uint64(-value.Version) >= c.ingested.Load()
	}
	return value, ok
}

// forgetAbsences follows a change that added keys without going through update. It counts as a commit.
func (c *cache) forgetAbsences() (commit uint64) {
	for commit = c.commits.Add(1); ; {
		if last := c.ingested.Load(); last > commit || c.ingested.CompareAndSwap(last, commit) {
			return commit
		}
	}
}

// fill caches what a reader found, unless a batch after the first seen commits may have outdated it.
// It reports whether more is welcome: the key was new, its row is small, and the cache has never been full.
func (c *cache) fill(key []byte, value wire.Value, seen uint64) (more bool) {
	s, hash := c.lock(key)
	defer s.mu.Unlock()
	if _, known := c.current(s, hash, key); known {
		return false
	}
	if value.Version == 0 {
		value.Version = -clock.Timestamp(seen)
	}
	if s.lastWrite <= seen {
		c.store(s, hash, key, value)
	}
	return s.first == 0 && len(value.Data) < chunkSize/readAheadKeys
}

// update notes a write by the given commit. Keys that nobody reads stay out.
func (c *cache) update(key []byte, value wire.Value, commit uint64) {
	s, hash := c.lock(key)
	defer s.mu.Unlock()
	s.lastWrite = max(s.lastWrite, commit)
	if old, ok := s.find(hash, key); ok && old.Version < value.Version {
		c.store(s, hash, key, value)
	}
}

// drop is update for a write whose value is not at hand.
func (c *cache) drop(key []byte, commit uint64) {
	s, hash := c.lock(key)
	defer s.mu.Unlock()
	s.lastWrite = max(s.lastWrite, commit)
	delete(s.index, hash)
}

// reset forgets everything, after a change that did not go through update.
func (c *cache) reset() {
	commit := c.commits.Add(1)
	for i := range c.shards {
		s := &c.shards[i]
		s.mu.Lock()
		s.index, s.chunks, s.first, s.lastWrite = nil, nil, 0, max(s.lastWrite, commit)
		s.mu.Unlock()
	}
}

func (s *shard) find(hash uint64, key []byte) (wire.Value, bool) {
	at, ok := s.index[hash]
	if !ok {
		return wire.Value{}, false
	}
	stored, value, _ := readEntry(s.chunks[at.chunk-s.first][at.offset:])
	return value, bytes.Equal(stored, key)
}

func (c *cache) store(s *shard, hash uint64, key []byte, value wire.Value) {
	size := entrySize(key, value)
	if size > chunkSize/2 {
		delete(s.index, hash)
		return
	}
	if s.index == nil {
		s.index = map[uint64]place{}
	}
	if n := len(s.chunks); n == 0 || len(s.chunks[n-1])+size > chunkSize {
		if n == c.maxChunks {
			c.evict(s)
		}
		s.chunks = append(s.chunks, make([]byte, 0, chunkSize))
	}
	last := len(s.chunks) - 1
	s.index[hash] = place{s.first + uint32(last), uint32(len(s.chunks[last]))}
	s.chunks[last] = appendEntry(s.chunks[last], key, value)
}

func (c *cache) evict(s *shard) {
	for rest := s.chunks[0]; len(rest) > 0; {
		key, _, size := readEntry(rest)
		if hash := maphash.Bytes(c.seed, key); s.index[hash].chunk == s.first {
			delete(s.index, hash)
		}
		rest = rest[size:]
	}
	s.chunks[0] = nil
	s.chunks, s.first = s.chunks[1:], s.first+1
}

func appendEntry(dst, key []byte, value wire.Value) []byte {
	dst = binary.LittleEndian.AppendUint64(dst, uint64(value.Version))
	dst = binary.LittleEndian.AppendUint16(dst, uint16(len(key)))
	dst = binary.LittleEndian.AppendUint16(dst, uint16(len(value.Data)))
	var tag byte
	if value.Found {
		tag = liveTag
	}
	return append(append(append(dst, tag), key...), value.Data...)
}

func entryKey(entry []byte) []byte {
	end := headerSize + int(binary.LittleEndian.Uint16(entry[8:]))
	return entry[headerSize:end:end]
}

func readEntry(entry []byte) (key []byte, value wire.Value, size int) {
	key = entryKey(entry)
	keyEnd := headerSize + len(key)
	size = keyEnd + int(binary.LittleEndian.Uint16(entry[10:]))
	return key, wire.Value{
		Version: clock.Timestamp(binary.LittleEndian.Uint64(entry)),
		Data:    entry[keyEnd:size:size],
		Found:   entry[12] == liveTag,
	}, size
}
