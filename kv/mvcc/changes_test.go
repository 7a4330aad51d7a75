package mvcc

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/wire"
)

func TestChangesAreTheSameWithAndWithoutTheJournal(t *testing.T) {
	for _, memory := range []int64{0, 1 << 20, 1 << 30} { // no journal, one that forgets, and one that does not
		e, rng, m, source := newEngine(t, vfs.NewMem()), rand.New(rand.NewPCG(1, 2)), model{}, clock.New(nil)
		e.config.Memory = memory
		e.KeepJournal(memory > 0, source)
		first := source.Now()
		last := first
		for range 300 {
			last++
			var items []wire.Item
			for _, n := range append(rng.Perm(100)[:90], -1) {
				// One key is hot and large, so that pages end among its versions.
				key, value := fmt.Sprintf("k%03d%03d", n, rng.IntN(500)), fmt.Append(nil, last)
				if n < 0 {
					key, value = "k050", fmt.Append(nil, last, strings.Repeat("x", 8<<10))
				}
				item := wire.Item{Key: []byte(key), Change: wire.Put, Value: value}
				if rng.IntN(5) == 0 {
					item.Change, item.Value = wire.Delete, nil
				}
				items, m[key] = append(items, item), append(m[key], wire.Value{Data: item.Value, Version: last})
			}
			if (last-first)%149 != 0 {
				must(t, write(e, last, items...))
				continue
			}
			slices.SortFunc(items, func(a, b wire.Item) int { return slices.Compare(a.Key, b.Key) })
			tables, err := e.BuildTables(items, last)
			must(t, err)
			must(t, e.Ingest(tables, true))
			e.NoteTables(wire.Everything, last)
		}
		spans := []wire.Span{{Start: []byte("k001"), End: []byte("k060")}, {Start: []byte("k061"), End: []byte("l")}}
		for _, window := range [][2]clock.Timestamp{{first, last}, {first + 100, first + 200}, {last - 3, last - 1}, {last - 2, last}, {last, last}} {
			var got, want []string
			op := wire.Changes{Spans: spans, Start: spans[0].Start, From: window[0], To: window[1]}
			for ; wire.Everything.Contains(op.Start); op.Start, op.Below = op.Next, op.NextBelow {
				must(t, e.Changes(&op, wire.Span{Start: op.Start, End: wire.Everything.End}))
				for _, d := range op.Found {
					got = append(got, fmt.Sprintf("%s %d %.20s %.20s", d.Key, d.Version, d.Old, d.New))
				}
			}
			for _, key := range slices.Sorted(maps.Keys(m)) {
				for _, v := range slices.Backward(m[key]) {
					old := m.get(key, v.Version-1).Data
					if v.Version > window[0] && v.Version <= window[1] && len(old)+len(v.Data) > 0 && (spans[0].Contains([]byte(key)) || spans[1].Contains([]byte(key))) {
						want = append(want, fmt.Sprintf("%s %d %.20s %.20s", key, v.Version, old, v.Data))
					}
				}
			}
			if !slices.Equal(got, want) {
				t.Errorf("with %d bytes, from commit %d: got %d changes, want %d", memory, window[0]-first, len(got), len(want))
			}
		}
	}
}
