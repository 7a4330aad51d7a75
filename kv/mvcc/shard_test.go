package mvcc

import (
	"hash/maphash"
	"math/rand/v2"
	"testing"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/wire"
)

func TestAShardKeepsWhatItHasRoomFor(t *testing.T) {
	const keys, steps, recent = 3000, 100_000, 500
	var s shard
	s.init(maphash.MakeSeed(), 3)
	s.next = chunkNumbers - 5
	random, stored := rand.New(rand.NewPCG(7, 8)), map[int]clock.Timestamp{}
	for now := clock.Timestamp(1); now < steps; now++ {
		n := random.IntN(keys)
		key, want := job(n), stored[n]
		tag := tagOf(maphash.Bytes(s.seed, key))
		if got, _, found := s.find(tag, key); found && got.Version != want || !found && want != 0 && want > now-recent {
			t.Fatalf("at %d, %s has version %d (%v), want %d", now, key, got.Version, found, want)
		}
		if stored[n] = now; random.IntN(5) == 0 {
			s.remove(tag, key)
			delete(stored, n)
		} else {
			s.store(tag, key, wire.Value{Version: now, Data: make([]byte, random.IntN(80))})
		}
	}
	if !s.evicts || s.count > keys/2 {
		t.Errorf("%d keys are left", s.count)
	}
}
