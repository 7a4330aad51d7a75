package mvcc

import (
	"hash/maphash"
	"runtime"
	"sync/atomic"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/wire"
)

const (
	shardCount = 64
	// indexShare is the part of the budget left to the slots, sized for small rows.
	indexShare = 4
)

// The cache holds the newest version of keys that were read lately. Reading it takes no lock.
type cache struct {
	seed     maphash.Seed
	commits  atomic.Uint64 // counts batches, to order fills against writes
	ingested atomic.Uint64 // the commit of the last table that was ingested
	shards   [shardCount]shard
}

func newCache(budget int64) *cache {
	c := &cache{seed: maphash.MakeSeed()}
	for i := range c.shards {
		c.shards[i].init(c.seed, int((budget-budget/indexShare)/shardCount/chunkSize))
	}
	return c
}

func (c *cache) locate(key []byte) (*shard, tag) {
	hash := maphash.Bytes(c.seed, key)
	return &c.shards[hash%shardCount], tagOf(hash)
}

func (c *cache) get(key []byte) (wire.Value, bool) {
	s, t := c.locate(key)
	return c.current(s, t, key)
}

// warmBatch is about how many misses of its own caches a processor can wait for at once.
const warmBatch = 16

// warm touches what get will need for up to warmBatch keys, so that the waits for memory overlap.
func (c *cache) warm(keys [][]byte) {
	var shards [warmBatch]*shard
	var tags [warmBatch]tag
	var slots [warmBatch]slot
	for i, key := range keys {
		shards[i], tags[i] = c.locate(key)
	}
	for i := range keys {
		slots[i] = shards[i].home(tags[i])
	}
	var sum byte
	for i := range keys {
		if entry := shards[i].entry(slots[i]); entry != nil {
			// A row is decoded from its end.
			sum += entry[headerSize+len(entryKey(entry))+dataSize(entry)-1]
		}
	}
	runtime.KeepAlive(sum)
}

// current is find, less the absences that a table may have ended. The entry for
// a key with no version holds in its place the commits that its reader had seen, negated.
func (c *cache) current(s *shard, t tag, key []byte) (wire.Value, bool) {
	value, _, ok := s.find(t, key)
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
	s, t := c.locate(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, known := c.current(s, t, key); known {
		return false
	}
	if value.Version == 0 {
		value.Version = -clock.Timestamp(seen)
	}
	if s.lastWrite <= seen {
		s.store(t, key, value)
	}
	return !s.evicts && len(value.Data) < smallRow
}

// update notes a write by the given commit. Keys that nobody reads stay out.
func (c *cache) update(key []byte, value wire.Value, commit uint64) {
	s, t := c.locate(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastWrite = max(s.lastWrite, commit)
	if old, _, ok := s.find(t, key); ok && old.Version < value.Version {
		s.store(t, key, value)
	}
}

// drop is update for a write whose value is not at hand.
func (c *cache) drop(key []byte, commit uint64) {
	s, t := c.locate(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastWrite = max(s.lastWrite, commit)
	s.remove(t, key)
}

// reset forgets everything, after a change that did not go through update.
func (c *cache) reset() {
	commit := c.commits.Add(1)
	for i := range c.shards {
		s := &c.shards[i]
		s.mu.Lock()
		s.lastWrite = max(s.lastWrite, commit)
		s.clear()
		s.mu.Unlock()
	}
}
