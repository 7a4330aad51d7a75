package place

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestMerges(t *testing.T) {
	for name, spoil := range map[string]func(*world){
		"":             func(*world) {},
		"kept":         func(w *world) { w.ranges[1].Kept = true },
		"busy":         func(w *world) { w.ranges[0].Cold = false },
		"pinned":       func(w *world) { w.ranges[0].Pinned = true },
		"large":        func(w *world) { w.ranges[0].Bytes = 24 },
		"another rule": func(w *world) { w.ranges[0].Rule.Readers = 1 },
		"node is down": func(w *world) { w.ranges[0].Voters[2], w.nodes[3].Health = 4, Silent },
	} {
		w := newWorld(t, 4, 4, nowhere)
		for i := range w.ranges {
			w.ranges[i].Cold, w.ranges[i].Bytes = true, 2
		}
		spoil(w)
		want := []int{1}
		if name == "" {
			want = []int{0, 2}
		}
		if got := Merges(w.nodes, w.ranges, 100, 10); !slices.Equal(got, want) {
			t.Errorf("%s: merges %v, want %v", name, got, want)
		}
	}
}

func TestCut(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	key := func(n int) []byte { return fmt.Appendf(nil, "%04d", n) }
	point := func(n int) Touch { return Touch{First: key(n), Last: key(n)} }
	for _, c := range []struct {
		name      string
		touch     func(i int) Touch
		low, high int // of the cut; both zero for none
	}{
		{"even reads", func(int) Touch { return point(random.IntN(1000)) }, 400, 600},
		{"one hot key", func(int) Touch { return point(7) }, 0, 0},
		{"inserts in order", point, 0, 0},
		{"commits across the range", func(int) Touch { return Touch{key(random.IntN(1000)), key(2000), true} }, 0, 0},
		{"commits within groups", func(int) Touch { n := random.IntN(10) * 100; return Touch{key(n), key(n + 99), true} }, 400, 600},
	} {
		var touches []Touch
		for i := range 500 {
			touches = append(touches, c.touch(i))
		}
		if got := Cut(touches); (got == nil) != (c.high == 0) || got != nil && (string(got) < string(key(c.low)) || string(got) > string(key(c.high))) {
			t.Errorf("%s: cut at %q", c.name, got)
		}
	}
}
