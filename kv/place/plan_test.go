package place

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/spandreldb/spandrel/internal/rpc"
)

// A world carries plans out at once, and checks the invariants of each change.
type world struct {
	t      *testing.T
	nodes  []Node
	ranges []Range
	random *rand.Rand
}

// newWorld puts all ranges on the first three nodes, as a cluster that has just grown has them.
func newWorld(t *testing.T, nodes, ranges int, locality func(int) string) *world {
	w := &world{t: t, random: rand.New(rand.NewPCG(1, 2))}
	for i := range nodes {
		w.nodes = append(w.nodes, Node{ID: rpc.NodeID(i + 1), Locality: locality(i)})
	}
	for range ranges {
		w.ranges = append(w.ranges, Range{Voters: []rpc.NodeID{1, 2, 3}, Leader: 1, Bytes: w.random.Int64N(512 << 20), Load: w.random.IntN(500)})
	}
	return w
}

func nowhere(int) string { return "" }

func (w *world) settle() (moves int) {
	w.t.Helper()
	for range 100 {
		changes := Plan(w.nodes, w.ranges, len(w.ranges))
		if len(changes) == 0 {
			return moves
		}
		for _, c := range changes {
			r := &w.ranges[c.Range]
			if len(slices.Compact(slices.Sorted(slices.Values(c.Voters)))) < min(r.Rule.Voters(), len(r.Voters)) {
				w.t.Fatalf("%v shrinks to %v", r.Voters, c.Voters)
			}
			if all := slices.Concat(c.Voters, c.Readers); len(slices.Compact(slices.Sorted(slices.Values(all)))) != len(all) {
				w.t.Fatalf("%+v uses a node twice", c)
			}
			for _, n := range slices.Concat(c.Voters, c.Readers) {
				if gains := !slices.Contains(slices.Concat(r.Voters, r.Readers), n) || n == c.Leader; gains && w.nodes[n-1].Health != Up {
					w.t.Fatalf("%+v gives work to %+v", c, w.nodes[n-1])
				}
			}
			if r.Voters, r.Readers = c.Voters, c.Readers; c.Leader != 0 {
				r.Leader = c.Leader
			} else if !slices.Contains(r.Voters, r.Leader) {
				r.Leader = r.Voters[0]
			}
			moves++
		}
	}
	w.t.Fatal("the plans never end")
	return 0
}

// wantEven checks that each node that is up is within the given share of the mean, and that the others hold nothing.
func (w *world) wantEven(what string, within float64, share func(Range, rpc.NodeID) float64) {
	w.t.Helper()
	held, mean, up := make([]float64, len(w.nodes)), 0.0, 0.0
	for _, r := range w.ranges {
		for _, n := range r.Voters {
			held[n-1] += share(r, n)
			mean += share(r, n)
		}
	}
	for _, n := range w.nodes {
		if n.Health == Up {
			up++
		}
	}
	mean /= up
	for i, n := range w.nodes {
		if n.Health == Up && (held[i] < mean*(1-within) || held[i] > mean*(1+within)) || n.Health != Up && held[i] > 0 {
			w.t.Fatalf("%+v has %.0f %s, and the mean is %.0f", n, held[i], what, mean)
		}
	}
}

func (w *world) wantBalance() {
	w.t.Helper()
	w.wantEven("replicas", 0.3, func(Range, rpc.NodeID) float64 { return 1 })
	w.wantEven("bytes", 0.3, func(r Range, _ rpc.NodeID) float64 { return float64(r.Bytes) })
	w.wantEven("leaders", 0.3, func(r Range, n rpc.NodeID) float64 {
		if r.Leader == n {
			return 1
		}
		return 0
	})
}

func TestLargeClusterSettles(t *testing.T) {
	w := newWorld(t, 500, 100_000, func(i int) string { return fmt.Sprintf("region=%d,zone=%d", i%4, i/4%2) })
	w.settle()
	w.wantBalance()
	for _, r := range w.ranges {
		if a, b, c := r.Voters[0]%4, r.Voters[1]%4, r.Voters[2]%4; a == b || b == c || a == c {
			t.Fatalf("%v has two replicas in a region", r.Voters)
		}
	}
}

func TestGrowAndShrink(t *testing.T) {
	w := newWorld(t, 6, 60, nowhere)
	w.settle()
	w.wantBalance()
	w.nodes[0].Health, w.nodes[1].Health, w.nodes[2].Health = Leaving, Lost, Leaving
	w.settle()
	w.wantBalance()
}

func TestNoiseMovesNothingBack(t *testing.T) {
	w := newWorld(t, 9, 300, nowhere)
	w.settle()
	sizes, moves := slices.Clone(w.ranges), 0
	for range 100 {
		for i := range w.ranges {
			w.ranges[i].Bytes = sizes[i].Bytes * (95 + w.random.Int64N(11)) / 100
			w.ranges[i].Load = sizes[i].Load * (95 + w.random.IntN(11)) / 100
		}
		moves += w.settle()
	}
	if moves > 10 {
		t.Fatalf("%d moves in 100 rounds of noise", moves)
	}
}

func TestOneRange(t *testing.T) {
	type ids = []rpc.NodeID
	for _, c := range []struct {
		name       string
		health     []Health
		localities []string
		before     Range
		want       ids
		leader     rpc.NodeID
	}{
		{"a lone range stays", []Health{Up, Up, Up, Up}, nil, Range{Voters: ids{1, 2, 3}, Bytes: 1 << 30}, ids{1, 2, 3}, 1},
		{"a silent node is waited for", []Health{Up, Up, Silent, Up}, nil, Range{Voters: ids{1, 2, 3}}, ids{1, 2, 3}, 1},
		{"a lost node is replaced", []Health{Up, Up, Lost, Up}, nil, Range{Voters: ids{1, 2, 3}, Pinned: true}, ids{1, 2, 4}, 1},
		{"but not by a silent one", []Health{Up, Up, Lost, Silent}, nil, Range{Voters: ids{1, 2, 3}}, ids{1, 2, 3}, 1},
		{"only the leader can leave", []Health{Leaving, Up, Up}, nil, Range{Voters: ids{1, 2, 3}}, ids{1, 2, 3}, 2},
		{"a fourth voter goes", []Health{Up, Silent, Up, Up}, nil, Range{Voters: ids{1, 2, 3, 4}}, ids{1, 3, 4}, 1},
		{"a half-added replica goes", []Health{Up, Up, Up, Up}, nil, Range{Voters: ids{1, 2, 3}, Readers: ids{4}}, ids{1, 2, 3}, 1},
		{"a lost voter is not replaced outside its regions", []Health{Up, Up, Lost, Up}, []string{"region=a", "region=a", "region=a", "region=b"},
			Range{Voters: ids{1, 2, 3}, Rule: Rule{Regions: "a"}}, ids{1, 2, 3}, 1},
		{"a region beats a zone", []Health{Up, Up, Up, Up, Up}, []string{"r=a,z=1", "r=a,z=1", "r=b,z=1", "r=a,z=2", "r=c,z=1"},
			Range{Voters: ids{1, 3, 4}}, ids{3, 4, 5}, 3},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.before.Leader = 1
			w := &world{t: t, ranges: []Range{c.before}}
			for i, health := range c.health {
				w.nodes = append(w.nodes, Node{ID: rpc.NodeID(i + 1), Health: health})
			}
			for i, locality := range c.localities {
				w.nodes[i].Locality = locality
			}
			w.settle()
			if got := w.ranges[0]; !slices.Equal(got.Voters, c.want) || got.Leader != c.leader || len(got.Readers) > 0 {
				t.Fatalf("got %v led by %d, want %v led by %d", got.Voters, got.Leader, c.want, c.leader)
			}
		})
	}
}

func TestRulesAreMet(t *testing.T) {
	region := func(id rpc.NodeID) string { return string(rune('a' + (id-1)%4)) }
	w := newWorld(t, 20, 600, func(i int) string { return "region=" + region(rpc.NodeID(i+1)) })
	rules := []Rule{{}, {Replicas: 1, Regions: "d"}, {Replicas: 5, LeaderRegion: "d"}, {Regions: "b", Readers: 3}, {Regions: "c,d", LeaderRegion: "c"}, {LeaderRegion: "d"}}
	for i := range w.ranges {
		w.ranges[i].Rule = rules[i%len(rules)]
	}
	for _, leaving := range []int{0, 1, 2} {
		w.nodes[leaving].Health = Leaving
		w.settle()
		for _, r := range w.ranges {
			regions := map[string]bool{}
			for _, id := range slices.Concat(r.Voters, r.Readers) {
				regions[region(id)] = true
			}
			outside := slices.ContainsFunc(r.Voters, func(id rpc.NodeID) bool { return !r.Rule.Admits(region(id)) })
			if outside || len(r.Voters) != r.Rule.Voters() || len(r.Readers) != r.Rule.Readers || !r.Rule.Leads(region(r.Leader)) ||
				len(r.Voters)+len(r.Readers) > 3 && len(regions) < 4 {
				t.Fatalf("%+v does not meet its rule", r)
			}
		}
	}
}

func TestBusyLeadersPart(t *testing.T) {
	w := newWorld(t, 3, 9, nowhere)
	for i := range w.ranges {
		w.ranges[i].Leader, w.ranges[i].Load = rpc.NodeID(1+i/3), 0
	}
	for i := range 3 {
		w.ranges[i].Load = 10_000
	}
	if w.settle(); w.ranges[0].Leader == w.ranges[1].Leader || w.ranges[1].Leader == w.ranges[2].Leader || w.ranges[0].Leader == w.ranges[2].Leader {
		t.Fatalf("two busy ranges share a leader: %+v", w.ranges[:3])
	}
}
