package clock

import (
	"testing"
	"time"
)

// farApart returns serving keepers that are delay apart, with the given declarations, and a function that lets them gossip once.
func farApart(delay time.Duration, declared ...time.Duration) (machines []*machine, keepers []*Keeper, gossip func()) {
	w := new(world)
	var roster Roster
	for i, maxOffset := range declared {
		m := &machine{w: w, id: NodeID(i + 1)}
		k := NewKeeper(New(m), Member{m.id, 1})
		k.clock.Observe(At(m.Wall()))
		k.TrustWalls(maxOffset)
		k.claim()
		machines, keepers, roster = append(machines, m), append(keepers, k), roster.Apply(k.asked)
	}
	gossip = func() {
		var sent []Gossip
		for _, k := range keepers {
			k.Learn(roster)
			sent = append(sent, k.Gossip())
		}
		w.now += delay
		for i, k := range keepers {
			k.Hear(machines[1-i].id, sent[1-i])
			k.Serve(k.self)
		}
	}
	for range 3 {
		gossip()
	}
	return machines, keepers, gossip
}

func TestDeclaredOffsetsShortenTheCommitWait(t *testing.T) {
	const delay, offset = 35 * time.Millisecond, 5 * time.Millisecond
	machines, keepers, gossip := farApart(delay, offset, offset)
	// The committing node's wall clock is ahead by all that is allowed, and both have stepped.
	machines[0].wallError, machines[1].wallError = 100*time.Millisecond+offset, 100*time.Millisecond
	commit, _, _ := keepers[0].Snapshot()
	wait, leased := keepers[0].Wait(commit)
	if !leased || wait > offset+time.Microsecond {
		t.Fatalf("the commit waits %v", wait)
	}
	machines[0].w.now += wait
	if snapshot, _, ok := keepers[1].Snapshot(); !ok || snapshot <= commit {
		t.Fatalf("the other node's snapshot is %v before the commit", commit.Sub(snapshot))
	}

	machines[0].wallError += 100 * time.Millisecond
	gossip()
	gossip()
	if !keepers[1].Doubting() || keepers[0].Uncertainty() < delay {
		t.Fatalf("with wall clocks 100 ms apart, the uncertainty is %v", keepers[0].Uncertainty())
	}
}

func TestAllMustDeclareAnOffset(t *testing.T) {
	const delay = 35 * time.Millisecond
	if _, keepers, _ := farApart(delay, time.Millisecond, 0); keepers[0].Uncertainty() < delay-time.Microsecond {
		t.Fatalf("the uncertainty is %v", keepers[0].Uncertainty())
	}
}

func TestAWildWallClockIsNotFollowed(t *testing.T) {
	machines, keepers, _ := farApart(time.Millisecond, time.Millisecond, time.Millisecond)
	machines[0].wallError = time.Hour
	if now, _, _ := keepers[0].Snapshot(); now.Sub(At(machines[1].Wall())) > time.Second {
		t.Fatalf("cluster time has jumped to %v", now.Time())
	}
}
