package lock

import (
	"context"
	"slices"
	"sync"

	"github.com/spandreldb/spandrel/clock"
)

// maxSpare bounds what a table keeps for reuse after a large transaction.
const maxSpare = 256

// A Table holds the locks on a set of keys. It is safe for concurrent use.
type Table[K comparable] struct {
	conflicts Conflicts
	clock     *clock.Clock
	releasing func(K, Mode)

	mu           sync.Mutex
	closed       error
	queues       map[K]*queue[K]
	owners       map[Owner][]holding[K]
	waiters      []*waiter[K]
	spareQueues  []*queue[K]
	spareHolding [][]holding[K]
}

type queue[K comparable] struct {
	key     K
	holds   []Claim
	waiting []*waiter[K]
	room    [1]Claim // for holds
}

// A holding is an owner's reference to one of its claims in a queue.
type holding[K comparable] struct {
	queue *queue[K]
	mode  Mode
	mark  Mark
}

type waiter[K comparable] struct {
	Claim
	queue  *queue[K]
	since  clock.Timestamp
	result chan error
}

// NewTable returns an empty table. If releasing is not nil, it is called before each lock is freed.
func NewTable[K comparable](conflicts Conflicts, c *clock.Clock, releasing func(K, Mode)) *Table[K] {
	return &Table[K]{
		conflicts: conflicts, clock: c, releasing: releasing,
		queues: map[K]*queue[K]{}, owners: map[Owner][]holding[K]{},
	}
}

// Acquire takes a lock. Unless wait is set, it returns ErrBusy instead of queueing.
func (t *Table[K]) Acquire(ctx context.Context, key K, claim Claim, wait bool) error {
	t.mu.Lock()
	w, err := t.request(key, claim, wait)
	t.mu.Unlock()
	if w == nil {
		return err
	}
	select {
	case err := <-w.result:
		return err
	case <-ctx.Done():
		t.fail(context.Cause(ctx), func(other *waiter[K]) bool { return other == w })
		return <-w.result
	}
}

func (t *Table[K]) request(key K, claim Claim, wait bool) (*waiter[K], error) {
	if t.closed != nil {
		return nil, t.closed
	}
	q := t.queueOf(key)
	place := len(q.waiting)
	if slices.ContainsFunc(q.holds, func(h Claim) bool { return h.Owner.Session == claim.Owner.Session }) {
		place = 0 // Behind those who wait for it, it would deadlock.
	}
	if !t.blocked(q, claim, place) {
		t.grant(q, claim)
		return nil, nil
	}
	if !wait {
		return nil, ErrBusy
	}
	w := &waiter[K]{Claim: claim, queue: q, since: t.clock.Now(), result: make(chan error, 1)}
	q.waiting = slices.Insert(q.waiting, place, w)
	t.waiters = append(t.waiters, w)
	return w, nil
}

// Adopt records locks that were granted elsewhere.
func (t *Table[K]) Adopt(locks []Held[K]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, held := range locks {
		t.grant(t.queueOf(held.Key), held.Claim)
	}
}

// Excludes reports whether another session's lock on key conflicts with claim. It does not keep key.
func (t *Table[K]) Excludes(key K, claim Claim) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	q := t.queues[key]
	return q != nil && t.blocked(q, claim, 0)
}

// Granted reports whether owner still has the lock on key that it took with mark. It does not keep key.
func (t *Table[K]) Granted(key K, owner Owner, mark Mark) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	q := t.queues[key]
	return q != nil && slices.ContainsFunc(q.holds, func(h Claim) bool { return h.Owner == owner && h.Mark == mark })
}

// Release frees owner's locks with the given marks, and withdraws its requests with them.
func (t *Table[K]) Release(owner Owner, marks Marks) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.failLocked(ErrWithdrawn, func(w *waiter[K]) bool { return w.Owner == owner && marks.Has(w.Mark) })
	holdings, ok := t.owners[owner]
	if !ok {
		return
	}
	kept := holdings[:0]
	for _, h := range holdings {
		if !marks.Has(h.mark) {
			kept = append(kept, h)
			continue
		}
		if t.releasing != nil {
			t.releasing(h.queue.key, h.mode)
		}
		i := slices.Index(h.queue.holds, Claim{owner, h.mode, h.mark})
		h.queue.holds = slices.Delete(h.queue.holds, i, i+1)
		t.advance(h.queue)
	}
	if len(kept) > 0 {
		t.owners[owner] = kept
		return
	}
	delete(t.owners, owner)
	if cap(kept) <= maxSpare && len(t.spareHolding) < maxSpare {
		t.spareHolding = append(t.spareHolding, kept)
	}
}

// Break ends a wait with ErrDeadlock, if it still goes on.
func (t *Table[K]) Break(wait Wait) {
	t.fail(ErrDeadlock, func(w *waiter[K]) bool { return w.Owner == wait.Owner && w.since == wait.Since })
}

// Close fails all requests, waiting and future, with err.
func (t *Table[K]) Close(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = err
	for _, w := range t.waiters {
		w.queue.waiting = nil
		w.result <- err
	}
	t.waiters = nil
}

// Holds lists the granted locks.
func (t *Table[K]) Holds() (locks []Held[K]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, q := range t.queues {
		for _, claim := range q.holds {
			locks = append(locks, Held[K]{key, claim})
		}
	}
	return locks
}

// Owners lists those who hold or wait for a lock, possibly twice.
func (t *Table[K]) Owners() (owners []Owner) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for owner := range t.owners {
		owners = append(owners, owner)
	}
	for _, w := range t.waiters {
		owners = append(owners, w.Owner)
	}
	return owners
}

// Waits lists the queued requests.
func (t *Table[K]) Waits() (waits []Wait) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, w := range t.waiters {
		wait := Wait{Owner: w.Owner, Since: w.since}
		for _, h := range w.queue.holds {
			if t.conflict(h, w.Claim) {
				wait.Blockers = append(wait.Blockers, h.Owner)
			}
		}
		for _, earlier := range slices.Backward(w.queue.waiting[:slices.Index(w.queue.waiting, w)]) {
			if t.conflict(earlier.Claim, w.Claim) {
				wait.Blockers = append(wait.Blockers, earlier.Owner)
				if earlier.Mode == w.Mode {
					break // It waits for the rest, which keeps a long queue's graph small.
				}
			}
		}
		waits = append(waits, wait)
	}
	return waits
}

func (t *Table[K]) conflict(a, b Claim) bool {
	return a.Owner.Session != b.Owner.Session && t.conflicts[a.Mode]&Modes(b.Mode) != 0
}

// blocked reports whether claim conflicts with a holder, or with one of the first ahead waiters.
func (t *Table[K]) blocked(q *queue[K], claim Claim, ahead int) bool {
	for _, h := range q.holds {
		if t.conflict(h, claim) {
			return true
		}
	}
	for _, w := range q.waiting[:ahead] {
		if t.conflict(w.Claim, claim) {
			return true
		}
	}
	return false
}

func (t *Table[K]) queueOf(key K) *queue[K] {
	q := t.queues[key]
	if q == nil {
		if q = pop(&t.spareQueues); q == nil {
			q = &queue[K]{}
			q.holds = q.room[:0]
		}
		q.key, t.queues[key] = key, q
	}
	return q
}

func (t *Table[K]) grant(q *queue[K], claim Claim) {
	for _, h := range q.holds {
		if h.Owner == claim.Owner && h.Mode == claim.Mode {
			return
		}
	}
	q.holds = append(q.holds, claim)
	holdings, ok := t.owners[claim.Owner]
	if !ok {
		holdings = pop(&t.spareHolding)
	}
	t.owners[claim.Owner] = append(holdings, holding[K]{q, claim.Mode, claim.Mark})
}

// advance grants what q now allows, and drops q if nothing is left of it.
func (t *Table[K]) advance(q *queue[K]) {
	for i := 0; i < len(q.waiting); {
		if w := q.waiting[i]; t.blocked(q, w.Claim, i) {
			i++
		} else {
			t.grant(q, w.Claim)
			t.finish(w, nil)
		}
	}
	if len(q.holds) == 0 {
		delete(t.queues, q.key)
		if len(t.spareQueues) < maxSpare {
			t.spareQueues = append(t.spareQueues, q)
		}
	}
}

func (t *Table[K]) finish(w *waiter[K], result error) {
	same := func(other *waiter[K]) bool { return other == w }
	w.queue.waiting = slices.DeleteFunc(w.queue.waiting, same)
	t.waiters = slices.DeleteFunc(t.waiters, same)
	w.result <- result
}

func (t *Table[K]) fail(err error, match func(*waiter[K]) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.failLocked(err, match)
}

func (t *Table[K]) failLocked(err error, match func(*waiter[K]) bool) {
	for {
		i := slices.IndexFunc(t.waiters, match)
		if i < 0 {
			return
		}
		w := t.waiters[i]
		t.finish(w, err)
		t.advance(w.queue)
	}
}

func pop[T any](stack *[]T) (top T) {
	if n := len(*stack); n > 0 {
		top, *stack = (*stack)[n-1], (*stack)[:n-1]
	}
	return top
}
