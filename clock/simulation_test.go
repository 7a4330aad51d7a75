package clock

import (
	"flag"
	"fmt"
	"testing"
	"time"
)

var seeds = flag.Uint64("seeds", 60, "number of random histories to simulate")

// fault does one random harm, which may end by itself.
func (w *world) fault() {
	m, other := w.any(), w.any()
	lasts := []time.Duration{10 * time.Millisecond, time.Second, 2 * Term, 3 * Term}[w.random.IntN(4)]
	lasts = w.between(lasts/2, lasts)
	restart := func(m *machine) {
		m.kill()
		w.after(w.between(0, lasts), func() {
			if m.process == nil {
				m.start()
			}
		})
	}
	sever := func(a, b *machine) {
		if l := link(a.id, b.id); a != b {
			w.cut[l] = true
			w.after(lasts, func() { delete(w.cut, l) })
		}
	}
	switch w.random.IntN(10) {
	case 0:
		m.pause(lasts, false)
	case 1:
		m.pause(lasts, true)
	case 2:
		restart(m)
	case 3:
		sever(m, other)
	case 4, 5:
		for _, other := range w.machines {
			sever(m, other)
		}
	case 6:
		m.wallError = w.between(-time.Hour, time.Hour)
	case 7:
		for _, other := range w.machines {
			w.delay[link(m.id, other.id)] = []time.Duration{0, 0, time.Millisecond, 35 * time.Millisecond}[w.random.IntN(4)]
		}
	case 8:
		if p := m.process; p.running() {
			p.after(0, p.keeper.Release)
			p.after(w.between(1, Beat), func() { restart(m) })
		}
	case 9:
		back := w.between(0, time.Hour)
		for _, m := range w.machines {
			m.wallError -= back
			restart(m)
		}
	}
}

// history runs a minute of faults, then lets the cluster recover.
func history(seed uint64, without rule) *world {
	w := newWorld(seed, 3+int(seed%3), without)
	w.startAll()
	w.load()
	for w.now < time.Minute && w.violation == "" {
		w.run(w.between(0, 5*time.Second))
		w.fault()
	}
	w.run(6 * Term)
	return w
}

func TestSnapshotsFollowRealTime(t *testing.T) {
	for seed := range *seeds {
		switch w := history(seed, ""); {
		case w.violation != "":
			t.Errorf("seed %d: %s", seed, w.violation)
		case !w.allServe() || len(w.roster.seats) != len(w.machines) || w.commits < 500:
			t.Errorf("seed %d: no recovery: %d commits, members %v", seed, w.commits, w.roster.Members())
		}
	}
}

func TestEachRuleIsNeeded(t *testing.T) {
	for _, without := range []rule{commitWait, driftTerm, leaseCheck, countIn, ceiling, suspendCheck} {
		t.Run(string(without), func(t *testing.T) {
			broken := 0
			for seed := range *seeds {
				if history(seed, without).violation != "" {
					broken++
					if !testing.Verbose() {
						break
					}
				}
			}
			t.Logf("real-time order broke in %d of %d histories", broken, *seeds)
			if broken == 0 {
				t.Fail()
			}
		})
	}
}

// settled runs test on several clusters of three that serve under load.
func settled(t *testing.T, test func(*testing.T, *world)) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := newWorld(seed, 3, "")
			w.startAll()
			w.run(time.Second)
			if !w.allServe() {
				t.Fatal("a new cluster does not serve")
			}
			w.load()
			w.run(time.Second)
			test(t, w)
			if w.violation != "" {
				t.Error(w.violation)
			}
		})
	}
}

func (w *world) expectSmooth(t *testing.T, longestWait time.Duration) {
	t.Helper()
	if w.refused > 0 || w.slowest > longestWait {
		t.Errorf("%d snapshots were refused, and a commit waited %v", w.refused, w.slowest)
	}
}

func (w *world) expectTime(t *testing.T, wallError, within time.Duration) {
	t.Helper()
	for _, m := range w.machines {
		if off := m.process.clock.Now().Time().Sub(simulatedEpoch.Add(w.now + wallError)); off.Abs() > within {
			t.Errorf("node %d is off by %v", m.id, off)
		}
	}
}

func TestDeadLeaderStallsNobody(t *testing.T) {
	settled(t, func(t *testing.T, w *world) {
		w.leader.kill()
		w.run(3 * Term)
		w.expectSmooth(t, 10*time.Millisecond)
		if len(w.roster.seats) != 2 {
			t.Errorf("members are %v", w.roster.Members())
		}
	})
}

func TestQuickRestartWaitsForNoLapse(t *testing.T) {
	settled(t, func(t *testing.T, w *world) {
		w.any().start()
		w.run(Term / 4)
		if !w.allServe() {
			t.Error("the restarted node does not serve")
		}
		w.run(2 * Term)
		w.expectSmooth(t, 2*time.Millisecond)
		w.expectTime(t, 0, 5*time.Millisecond)
	})
}

func TestOneCutLinkSlowsNobody(t *testing.T) {
	settled(t, func(t *testing.T, w *world) {
		far := w.machines[w.leader.id%3]
		w.cut[link(w.leader.id, far.id)] = true
		far.start()
		w.run(3 * Term)
		w.expectSmooth(t, 2*time.Millisecond)
		if !w.allServe() {
			t.Error("a node with no link to the leader does not serve")
		}
	})
}

func TestOneWrongWallClockMovesNothing(t *testing.T) {
	for _, wrong := range []time.Duration{-1000 * time.Hour, 1000 * time.Hour} {
		settled(t, func(t *testing.T, w *world) {
			w.machines[0].wallError = wrong
			w.run(Term)
			w.machines[0].start()
			w.run(Term)
			for _, m := range w.machines {
				m.start()
			}
			w.run(time.Minute)
			w.expectTime(t, 0, 5*time.Millisecond)
		})
	}
}

func TestClusterTimeFollowsMostWallClocks(t *testing.T) {
	for _, shift := range []time.Duration{-10 * time.Millisecond, 10 * time.Millisecond, time.Hour} {
		settled(t, func(t *testing.T, w *world) {
			w.machines[0].wallError, w.machines[1].wallError = shift, shift
			w.run(2 * time.Minute)
			w.expectTime(t, shift, 2*time.Millisecond)
		})
	}
}
