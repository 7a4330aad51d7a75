package system

import (
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/raftgroup"
)

const manyRanges = 100_000

func boundary(n int) []byte { return binary.BigEndian.AppendUint32([]byte{2, 0, 0, 64, 0}, uint32(n)) }

func routeOf(start, end int, generation uint64) Route {
	return Route{Range: raftgroup.GroupID(start + 3), Start: boundary(start), End: boundary(end), Generation: generation, Nodes: []rpc.NodeID{100, 200, 300}}
}

// largeState has ranges that begin at each even boundary.
func largeState() state {
	s := foundingState("token", Node{})
	for n := range manyRanges {
		s.directory = s.directory.publish(routeOf(2*n, 2*n+2, 1))
	}
	return s
}

func TestALargeDirectory(t *testing.T) {
	s, random, want := largeState(), rand.New(rand.NewPCG(1, 2)), map[int]int{}
	for _, n := range random.Perm(manyRanges / 2)[:200] {
		if start := 4 * n; random.IntN(2) == 0 {
			s.directory, want[start+1] = s.directory.publish(routeOf(start+1, start+2, 2)).publish(routeOf(start, start+1, 2)), start+1
		} else {
			s.directory, want[start+3] = s.directory.publish(routeOf(start, start+4, 2)).publish(routeOf(start+2, start+4, 1)), start
		}
	}
	stored := s.append(nil)
	reader := codec.NewReader(stored)
	if s = readState(reader); reader.Err() != nil || len(stored) > 4<<20 {
		t.Fatalf("the state takes %d bytes: %v", len(stored), reader.Err())
	}
	for key, start := range want {
		if got := s.directory.lookup(boundary(key)); got.Range != routeOf(start, 0, 0).Range {
			t.Fatalf("key %d is in %+v, want the range from %d", key, got, start)
		}
	}
}

func BenchmarkLargeDirectory(b *testing.B) {
	s, random := largeState(), rand.New(rand.NewPCG(1, 2))
	b.Run("lookup", func(b *testing.B) {
		for b.Loop() {
			s.directory.lookup(boundary(random.IntN(2 * manyRanges)))
		}
	})
	b.Run("split", func(b *testing.B) {
		for b.Loop() {
			start := 2*random.IntN(manyRanges) + 1
			s.directory = s.directory.publish(routeOf(start, start+1, 2))
		}
	})
	b.Run("store", func(b *testing.B) {
		for b.Loop() {
			s.append(nil)
		}
	})
}
