package nemesis

import (
	"reflect"
	"testing"
	"time"
)

func TestSchedule(t *testing.T) {
	const duration = 2 * time.Minute
	draw := func(seed uint64) []Fault { return Schedule(seed, Kinds, 5, duration, 6*time.Second) }
	faults := draw(1)
	if !reflect.DeepEqual(faults, draw(1)) || reflect.DeepEqual(faults, draw(2)) {
		t.Error("the schedule is not a function of the seed")
	}
	seen := map[*Kind]bool{}
	var free [lanes]time.Duration
	for _, f := range faults {
		if f.Start <= free[f.Kind.Lane] || f.End <= f.Start || f.End > duration {
			t.Errorf("%v runs from %v to %v in a lane busy until %v", f, f.Start, f.End, free[f.Kind.Lane])
		}
		if f.Kind.Lane == Outages && len(f.Nodes) > 2 && len(f.Nodes) < 5 {
			t.Errorf("%v hits neither a minority nor all", f)
		}
		seen[f.Kind], free[f.Kind.Lane] = true, f.End
	}
	if len(seen) != len(Kinds) {
		t.Errorf("%d of %d kinds were drawn", len(seen), len(Kinds))
	}
}
