package txn_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/spandreldb/spandrel/txn"
)

// A transaction's own view, under writes, steps, savepoints and scans of several pages and ranges, is that of a map.
func TestOwnWritesAgainstAModel(t *testing.T) {
	w := newWorld(t)
	ctx, random := t.Context(), rand.New(rand.NewPCG(1, 0))
	anyKey := func() string {
		return fmt.Sprintf("%c%s", 'a'+random.IntN(3), []string{"", "\x00", "1", "1\x00", "2", "3", "\xff"}[random.IntN(7)])
	}
	type savepoint struct {
		txn.Savepoint
		state map[string]string
	}
	stored := map[string]string{}
	for i := range 60 {
		c := w.begin(i%3, txn.Options{Isolation: txn.Isolation(random.IntN(3))})
		latest, stepped := maps.Clone(stored), maps.Clone(stored)
		var points []savepoint
		for n := range 40 {
			switch key := anyKey(); random.IntN(9) {
			case 0, 1:
				latest[key] = fmt.Sprint(i, ".", n)
				w.must(c.put(key, latest[key]))
			case 2:
				delete(latest, key)
				w.must(c.put(key, absent))
			case 3:
				c.Step()
				stepped = maps.Clone(latest)
				points = append(points, savepoint{c.Savepoint(), stepped})
			case 4:
				if len(points) > 0 {
					points = points[:1+random.IntN(len(points))]
					point := points[len(points)-1]
					c.RollbackTo(point.Savepoint)
					latest, stepped = maps.Clone(point.state), point.state
				}
			case 5:
				value, err := c.Get(ctx, []byte(key))
				w.must(err)
				w.equal(string(value.Data), stepped[key])
			case 6:
				value, err := c.Lock(ctx, []byte(key), txn.LockMode(1+random.IntN(4)), txn.Block)
				w.must(err)
				w.equal(string(value.Data), latest[key])
			default:
				span := txn.Span{Start: []byte(key), End: []byte(anyKey())}
				options := txn.ScanOptions{Reverse: random.IntN(2) == 0, Hint: random.IntN(3)}
				pairs, err := drain(t, c.Scan(span, options))
				w.must(err)
				if options.Reverse {
					slices.Reverse(pairs)
				}
				w.equal(format(pairs), format(pairsIn(stepped, span)))
			}
		}
		if random.IntN(4) == 0 {
			c.Rollback()
		} else {
			w.must(c.commit())
			stored = latest
		}
	}
	w.holds(0, format(pairsIn(stored, txn.Span{Start: []byte("a"), End: []byte("d")})))
}

func pairsIn(state map[string]string, span txn.Span) (pairs []txn.Pair) {
	for _, key := range slices.Sorted(maps.Keys(state)) {
		if span.Contains([]byte(key)) {
			pairs = append(pairs, txn.Pair{Key: []byte(key), Value: []byte(state[key])})
		}
	}
	return pairs
}
