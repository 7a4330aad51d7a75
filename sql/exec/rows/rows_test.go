package rows

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/spandreldb/spandrel/sql/types"
)

var pair = []*types.Type{types.Int8, types.Int8}

func never() error { return nil }

// keys returns enough of them that their rows outgrow the first grant several times.
func keys() []int64 {
	random, list := rand.New(rand.NewPCG(1, 2)), make([]int64, 150_000)
	for i := range list {
		list[i] = random.Int64N(20_000)
	}
	return list
}

func rowOf(key int64, place int) Row { return Row{types.NewInt(key), types.NewInt(int64(place))} }

func TestSorterIsStableWhereverRowsAre(t *testing.T) {
	list := keys()
	want := make([]int, len(list))
	for i := range want {
		want[i] = i
	}
	slices.SortStableFunc(want, func(a, b int) int { return cmp.Compare(list[b], list[a]) })
	for _, test := range []struct {
		limit int64
		bound int
	}{{1 << 30, 0}, {400 << 10, 0}, {1 << 30, 300}, {400 << 10, 9000}} {
		budget := &Budget{Limit: test.limit, Dir: t.TempDir()}
		s := NewSorter(budget, pair, []types.Order{{Desc: true}}, never)
		s.Bound = test.bound
		for i, key := range list {
			if err := s.Add(rowOf(key, i)); err != nil {
				t.Fatal(err)
			}
		}
		if err := s.Sort(); err != nil {
			t.Fatal(err)
		}
		if spilled := len(s.runs) > 0; spilled != (test.limit < 1<<30) {
			t.Errorf("%+v: spilled is %v", test, spilled)
		}
		for i, place := range want[:cmp.Or(test.bound, len(want))] {
			if row, err := s.Next(); err != nil || row == nil || row[1].Int() != int64(place) {
				t.Fatalf("%+v: row %d is %v (%v), not the one added as %d", test, i, row, err, place)
			}
		}
		if s.Reset(); budget.Used() != 0 {
			t.Errorf("%+v: %d bytes are still charged", test, budget.Used())
		}
	}
}

func TestSortCanBeCanceled(t *testing.T) {
	canceled := errors.New("canceled")
	s := NewSorter(&Budget{Limit: 1 << 30}, pair, []types.Order{{}}, func() error { return canceled })
	for i, key := range keys() {
		if err := s.Add(rowOf(key, i)); err != nil {
			t.Fatal(err)
		}
	}
	if err := s.Sort(); !errors.Is(err, canceled) {
		t.Errorf("got %v", err)
	}
}

func TestTableFindsRowsInOrderAfterSpilling(t *testing.T) {
	budget := &Budget{Limit: 4 << 20, Dir: t.TempDir()}
	table, want := NewTable(budget, pair, 1), map[int64][]int64{}
	for i, key := range keys() {
		if err := table.Add(rowOf(key, i)); err != nil {
			t.Fatal(err)
		}
		want[key] = append(want[key], int64(i))
	}
	if table.spill == nil {
		t.Fatal("nothing was spilled")
	}
	for key := int64(-1); key < 2000; key++ {
		var got []int64
		probe := rowOf(key, 0)
		for i := table.Find(probe); i != None; i = table.FindNext(i, probe) {
			got = append(got, table.At(i)[1].Int())
		}
		if !slices.Equal(got, want[key]) || table.Err() != nil {
			t.Fatalf("key %d: got %v (%v), want %v", key, got, table.Err(), want[key])
		}
	}
	if table.Reset(); budget.Used() != 0 {
		t.Errorf("%d bytes are still charged", budget.Used())
	}
}

func TestQuicksortSorts(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	for range 500 {
		list, values := make([]int, random.IntN(200)), 1+random.IntN(300)
		for i := range list {
			list[i] = random.IntN(values)
		}
		want := slices.Sorted(slices.Values(list))
		if quicksort(list, cmp.Compare[int], random.IntN(12)); !slices.Equal(list, want) {
			t.Fatalf("got %v, want %v", list, want)
		}
	}
}

func TestSieveKeepsAllKeysAndFewOthers(t *testing.T) {
	table := NewTable(&Budget{Limit: 1 << 30}, pair, 1)
	for key := range int64(1000) {
		if err := table.Add(rowOf(key*2, 0)); err != nil {
			t.Fatal(err)
		}
	}
	sieve, passed := table.Sieve(), [2]int{}
	for key := range int64(2000) {
		if sieve.MayHave(types.Int8, types.NewInt(key)) {
			passed[key%2]++
		}
	}
	if passed[0] != 1000 || passed[1] > 100 {
		t.Errorf("%d keys and %d others passed", passed[0], passed[1])
	}
}
