package clock

import (
	"slices"
	"sync"
	"testing"
	"time"
)

func TestNowNeverRepeats(t *testing.T) {
	c := New(System)
	issued := make([][]Timestamp, 4)
	var callers sync.WaitGroup
	for i := range issued {
		callers.Go(func() {
			for range 10_000 {
				seen := c.Now().Add(time.Microsecond)
				c.Observe(seen)
				now := c.Now()
				if now <= seen {
					t.Errorf("Now gave %d after observing %d", now, seen)
				}
				issued[i] = append(issued[i], now)
			}
		})
	}
	callers.Wait()
	all := slices.Sorted(slices.Values(slices.Concat(issued...)))
	if len(slices.Compact(slices.Clone(all))) != len(all) {
		t.Error("a timestamp was issued twice")
	}
}

func TestClockRunsOnFromAPush(t *testing.T) {
	w := &world{}
	c := New(&machine{w: w, origin: time.Hour})
	pushed := At(simulatedEpoch)
	c.Observe(pushed)
	for _, ppm := range []int64{0, steeringPPM, -steeringPPM} {
		c.steer(ppm)
		w.now += time.Second
		pushed = pushed.Add(time.Second + time.Duration(ppm)*time.Microsecond)
		if now := c.Now(); now != pushed {
			t.Errorf("at %d ppm the clock is off by %v", ppm, now.Sub(pushed))
		}
	}
}

func TestRosterIgnoresStaleChanges(t *testing.T) {
	first, second := Member{1, 1}, Member{1, 2}
	var r Roster
	for i, step := range []struct {
		change Change
		want   []Member
		fence  Timestamp
	}{
		{Change{Kind: Claim, Lease: Lease{first, 10}}, []Member{first}, 0},
		{Change{Kind: Claim, Lease: Lease{first, 20}}, []Member{first}, 0},
		{Change{Kind: Claim, Lease: Lease{first, 10}}, []Member{first}, 0},
		{Change{Kind: Lapse, Lease: Lease{first, 10}}, []Member{first}, 0},
		{Change{Kind: Lapse, Lease: Lease{first, 20}}, nil, 20},
		{Change{Kind: Claim, Lease: Lease{first, 30}}, nil, 20},
		{Change{Kind: Release, Lease: Lease{second, 25}}, nil, 25},
		{Change{Kind: Claim, Lease: Lease{second, 40}}, nil, 25},
	} {
		if r = r.Apply(step.change); !slices.Equal(r.Members(), step.want) || r.fence != step.fence {
			t.Fatalf("step %d: members %v, fence %d", i, r.Members(), r.fence)
		}
	}
}
