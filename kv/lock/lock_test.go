package lock

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/spandreldb/spandrel/clock"
)

func owner(session int) Owner { return Owner{Session: uint64(session), Txn: 1} }

// A trial has sessions lock keys at random, each waiting for at most one at a time.
type trial struct {
	t       *testing.T
	table   *Table[int]
	waiting map[Owner]*waiter[int]
	held    map[Held[int]]bool
}

func (x *trial) granted(key int, claim Claim) {
	for h := range x.held {
		if h.Key == key && h.Owner == claim.Owner && h.Mode == claim.Mode {
			return
		}
	}
	x.held[Held[int]{key, claim}] = true
}

func (x *trial) request(key int, claim Claim, wait bool) {
	holder, ahead := false, false
	for h := range x.held {
		holder = holder || h.Key == key && h.Owner == claim.Owner
		ahead = ahead || h.Key == key && x.table.conflict(h.Claim, claim)
	}
	for _, w := range x.waiting {
		ahead = ahead || !holder && w.queue.key == key && x.table.conflict(w.Claim, claim)
	}
	w, err := x.table.request(key, claim, wait)
	if (w != nil) != (ahead && wait) || errors.Is(err, ErrBusy) != (ahead && !wait) {
		x.t.Fatalf("%+v on %d: queued is %v with error %v, and blocked is %v", claim, key, w != nil, err, ahead)
	}
	if w != nil {
		x.waiting[claim.Owner] = w
	} else if err == nil {
		x.granted(key, claim)
	}
}

func (x *trial) release(o Owner, marks Marks) {
	x.table.Release(o, marks)
	for h := range x.held {
		if h.Owner == o && marks.Has(h.Mark) {
			delete(x.held, h)
		}
	}
	x.collect()
}

// collect takes the answers to waits, and checks the table against what was answered.
func (x *trial) collect() {
	for o, w := range x.waiting {
		if len(w.result) > 0 {
			if delete(x.waiting, o); <-w.result == nil {
				x.granted(w.queue.key, w.Claim)
			}
		}
	}
	holds := x.table.Holds()
	for _, a := range holds {
		if !x.held[a] || slices.ContainsFunc(holds, func(b Held[int]) bool { return a.Key == b.Key && x.table.conflict(a.Claim, b.Claim) }) {
			x.t.Fatalf("%+v should not be held among %+v", a, holds)
		}
	}
	waits := x.table.Waits()
	if len(holds) != len(x.held) || len(waits) != len(x.waiting) {
		x.t.Fatalf("%d locks and %d waits, want %d and %d", len(holds), len(waits), len(x.held), len(x.waiting))
	}
	if slices.ContainsFunc(waits, func(w Wait) bool { return len(w.Blockers) == 0 }) {
		x.t.Fatalf("one of %+v waits for nobody", waits)
	}
}

func TestTableAgainstAModel(t *testing.T) {
	const sessions, keys = 6, 3
	deadlocks := 0
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		x := &trial{t, NewTable[int](RowConflicts, clock.New(nil), nil), map[Owner]*waiter[int]{}, map[Held[int]]bool{}}
		for mark := range Mark(40) {
			switch o := owner(random.IntN(sessions)); {
			case random.IntN(6) == 0:
				x.release(o, Marks{Mark(random.IntN(40)), AllMarks.Last})
			case x.waiting[o] == nil:
				x.request(random.IntN(keys), Claim{o, Mode(1 + random.IntN(4)), mark}, random.IntN(5) > 0)
				x.collect()
			}
		}
		// Those who do not wait finish. There must be a victim exactly when that leaves some stuck.
		for len(x.waiting)+len(x.held) > 0 {
			victims := Victims(x.table.Waits(), x.table.Waits())
			for range sessions + 1 {
				for i := range sessions {
					if x.waiting[owner(i)] == nil {
						x.release(owner(i), AllMarks)
					}
				}
			}
			if stuck := len(x.waiting) > 0; stuck != (len(victims) > 0) {
				t.Fatalf("seed %d: stuck is %v, with victims %+v", seed, stuck, victims)
			}
			for _, victim := range victims {
				x.table.Break(victim)
				deadlocks++
			}
			x.collect()
		}
		if len(x.table.queues)+len(x.table.owners) > 0 {
			t.Fatalf("seed %d: an empty table keeps %d queues and %d owners", seed, len(x.table.queues), len(x.table.owners))
		}
	}
	if deadlocks == 0 {
		t.Error("no trial had a deadlock")
	}
}

func TestAWaitEnds(t *testing.T) {
	cause := errors.New("the cause")
	claim := func(session int) Claim { return Claim{Owner: owner(session), Mode: ForUpdate} }
	table := NewTable[int](RowConflicts, clock.New(nil), nil)
	table.Adopt([]Held[int]{{0, claim(1)}})
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(cause)
	if err := table.Acquire(ctx, 0, claim(2), true); !errors.Is(err, cause) || len(table.Waits()) > 0 {
		t.Errorf("a canceled request got %v, and left %+v", err, table.Waits())
	}
	queued, _ := table.request(0, claim(2), true)
	table.Close(cause)
	if waiting, later := <-queued.result, table.Acquire(t.Context(), 1, claim(3), true); !errors.Is(waiting, cause) || !errors.Is(later, cause) {
		t.Errorf("a closed table answered %v and %v", waiting, later)
	}
}

func TestVictims(t *testing.T) {
	wait := func(o Owner, since clock.Timestamp, blockers ...Owner) Wait { return Wait{o, since, blockers} }
	a, b, c := owner(1), owner(2), owner(3)
	cycle := []Wait{wait(b, 2, a), wait(a, 1, b), wait(c, 3, a)}
	for name, test := range map[string]struct {
		waits []Wait
		want  []clock.Timestamp
	}{
		"the wait that closed the cycle": {cycle, []clock.Timestamp{2}},
		"a session's own lock":           {[]Wait{wait(a, 1, b), wait(b, 2, Owner{Session: 1})}, []clock.Timestamp{2}},
		"an earlier transaction's lock":  {[]Wait{wait(Owner{Session: 1, Txn: 2}, 1, b), wait(b, 2, a)}, nil},
		"a cycle in both surveys":        {Lasting(cycle, cycle), []clock.Timestamp{2}},
		"waits that never held at once":  {Lasting([]Wait{wait(a, 1, b), wait(b, 2, a)}, []Wait{wait(a, 4, b), wait(b, 2, a)}), nil},
	} {
		var got []clock.Timestamp
		for _, victim := range Victims(test.waits, test.waits) {
			got = append(got, victim.Since)
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: the victims began at %v, want %v", name, got, test.want)
		}
	}
}
