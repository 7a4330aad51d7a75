package txn_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/spandreldb/spandrel/txn"
)

// TestScansThatReadAhead compares scans of parts of three ranges with a model, while the ranges split and change leaders.
func TestScansThatReadAhead(t *testing.T) {
	const perRange = 6000
	w, random := newWorld(t), rand.New(rand.NewPCG(1, 1))
	key := func(i int) []byte { return fmt.Appendf(nil, "%c%05d", 'a'+i/perRange, i) }
	model := make([]string, 3*perRange)
	w.must(w.DB(0).Run(t.Context(), func(tx *txn.Txn) (err error) {
		for i := 0; i < len(model) && err == nil; i++ {
			model[i] = "stored"
			err = tx.Put(t.Context(), key(i), []byte(model[i]))
		}
		return err
	}))
	c := w.begin(1, repeatable)
	w.must(c.do(func() error {
		for range 300 {
			i := random.IntN(len(model))
			if model[i] = ""; i%2 == 0 {
				w.must(c.Delete(t.Context(), key(i)))
			} else {
				model[i] = "own"
				w.must(c.Put(t.Context(), key(i), []byte(model[i])))
			}
		}
		return nil
	}))
	for round := range 12 {
		options := txn.ScanOptions{Reverse: round%2 == 1, Ahead: []int{0, 1, 1 << 20}[round%3]}
		var want, got []string
		for from := 0; from < len(model); {
			to := len(model)
			if round >= 4 {
				to = min(from+1+random.IntN(round*round), to)
				options.Parts = append(options.Parts, txn.Span{Start: key(from), End: append(key(to-1), 0)})
			}
			for i := from; i < to; i++ {
				if model[i] != "" {
					want = append(want, string(key(i))+model[i])
				}
			}
			from = to + random.IntN(20)
		}
		w.must(c.do(func() error {
			it := c.Scan(txn.Span{Start: []byte("a"), End: []byte("d")}, options)
			for page := 0; ; page++ {
				pairs, err := it.Next(t.Context())
				if err != nil || len(pairs) == 0 {
					return err
				}
				for _, p := range pairs {
					got = append(got, string(p.Key)+string(p.Value))
				}
				if page == 1 && round%3 == 2 {
					w.Place(key(random.IntN(len(model))), round%2)
				}
			}
		}))
		if options.Reverse {
			slices.Reverse(got)
		}
		if !slices.Equal(got, want) {
			t.Fatalf("round %d: got %d pairs, which are not the %d of the model", round, len(got), len(want))
		}
	}
}
