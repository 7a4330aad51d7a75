package txn

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/spandreldb/spandrel/kv/wire"
)

func TestARunSortsKeysAndFindsDuplicates(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for round := range 1000 {
		var r run
		var want, got [][]byte
		count := 1 + random.IntN(20)
		if round%50 == 0 {
			count = 3000
		}
		for n := range count {
			// Zeros are what pads a short key's word.
			key := make([]byte, 1+random.IntN(24))
			for range random.IntN(3) {
				key[random.IntN(len(key))] = byte(random.IntN(8))
			}
			if count > 20 {
				key = fmt.Append(key[:random.IntN(len(key))], n*7919%count, ".")
			}
			r.add(key, slices.Concat(key, key), wire.Blind)
			want = append(want, key)
		}
		slices.SortFunc(want, bytes.Compare)
		duplicate := r.sort()
		if i, _ := slices.BinarySearchFunc(want, duplicate, bytes.Compare); duplicate != nil {
			if i+1 == len(want) || !bytes.Equal(want[i+1], duplicate) {
				t.Fatalf("%x is not twice in %x", duplicate, want)
			}
			continue
		}
		for rest := r.pairs; len(rest) > 0; {
			for _, item := range r.take(&rest, 200) {
				if got = append(got, item.Key); !bytes.Equal(item.Value, slices.Concat(item.Key, item.Key)) {
					t.Fatalf("%x has the value %x", item.Key, item.Value)
				}
			}
		}
		if !slices.EqualFunc(got, slices.CompactFunc(want, bytes.Equal), bytes.Equal) {
			t.Fatalf("got %x, want %x", got, want)
		}
	}
}
