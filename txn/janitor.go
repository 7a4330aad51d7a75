package txn

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/kv/lock"
	"github.com/spandreldb/spandrel/kv/replica"
	"github.com/spandreldb/spandrel/kv/wire"
)

const (
	// The janitor goes round quickly while there are locks or prepares here, and after a node comes or goes.
	busyRound, idleRound = 100 * time.Millisecond, 500 * time.Millisecond
	unsettledRounds      = 30
	// suspectAfter is the age at which a wait is worth a search for a deadlock.
	suspectAfter = 100 * time.Millisecond
	forgetEvery  = 10 * time.Second
	callLimit    = time.Second
)

// A waitTable is a table of row locks or of object locks.
type waitTable interface {
	Waits() []lock.Wait
	Break(lock.Wait)
}

// A janitor ends the waits on this node that would not end by themselves: on a
// prepare or a lock whose gateway is gone, and in a deadlock. None of it is on a statement's path.
type janitor struct {
	db         *DB
	owners     map[lock.Owner]bool // who had row locks in the last round
	recovering sync.Map            // of wire.Attempt
}

func (db *DB) startJanitor() {
	j, endpoint := &janitor{db: db}, db.cluster.Endpoint()
	answer(endpoint, methodEnded, (*lock.Owner).Code, db.ended)
	answer(endpoint, methodWaits, (*lock.Wait).Code, func([]lock.Wait) []lock.Wait { return waitsOf(db.waitTables()) })
	answer(endpoint, methodSettled, (*wire.Attempt).Code, func([]wire.Attempt) []wire.Attempt { return []wire.Attempt{db.settledBefore()} })

	changed := make(chan struct{}, 1)
	endpoint.Watch(func(rpc.NodeID, bool) {
		select {
		case changed <- struct{}{}:
		default:
		}
	})
	db.tasks.Go(func() {
		for pause, hurry := busyRound, 0; ; hurry-- {
			select {
			case <-db.ctx.Done():
				return
			case <-changed:
				hurry = unsettledRounds
			case <-time.After(pause):
			}
			if pause = idleRound; j.round() || hurry > 0 {
				pause = busyRound
			}
		}
	})
	db.tasks.Go(func() {
		for {
			select {
			case <-db.ctx.Done():
				return
			case <-time.After(forgetEvery):
				db.forgetOutcomes()
			}
		}
	})
}

func codeList[T any](c *codec.Coder, items *[]T, code func(*T, *codec.Coder)) {
	c.Version(1)
	codec.List(c, items, code)
}

// answer serves a call whose request and reply are both lists.
func answer[T any](endpoint *rpc.Endpoint, method rpc.Method, code func(*T, *codec.Coder), f func([]T) []T) {
	endpoint.Handle(method, func(req rpc.Request) {
		go func() {
			var items []T
			in, out := codec.Decoder(req.Body), codec.Encoder(nil)
			if codeList(in, &items, code); in.Err() != nil {
				req.Fail(in.Err())
				return
			}
			items = f(items)
			codeList(out, &items, code)
			req.Reply(out.Output())
		}()
	})
}

// ask makes a call that answer serves. A node that does not reply has said nothing, and is asked again next round.
func ask[T any](db *DB, node rpc.NodeID, method rpc.Method, code func(*T, *codec.Coder), items []T) (reply []T) {
	ctx, cancel := context.WithTimeout(db.ctx, callLimit)
	defer cancel()
	out := codec.Encoder(nil)
	codeList(out, &items, code)
	body, err := db.cluster.Endpoint().Call(ctx, node, method, out.Output())
	in := codec.Decoder(body)
	if codeList(in, &reply, code); err != nil || in.Err() != nil {
		return nil
	}
	return reply
}

func askAll[T any](db *DB, method rpc.Method, code func(*T, *codec.Coder)) (replies []T) {
	for _, node := range db.cluster.Nodes() {
		replies = append(replies, ask(db, node.ID, method, code, nil)...)
	}
	return replies
}

// round does each chore once, and reports whether there was anything to look at.
func (j *janitor) round() bool {
	replicas := j.db.config.Store.Replicas()
	prepares, locks := j.recoverStale(replicas), j.evictLocks(replicas)
	ctx, cancel := context.WithTimeout(j.db.ctx, callLimit)
	defer cancel()
	objects := j.db.objects.Reconcile(ctx)
	j.removeOrphans(replicas)
	j.db.breakDeadlocks()
	return prepares || locks || objects
}

func (j *janitor) recoverStale(replicas []*replica.Replica) (found bool) {
	db, now := j.db, j.db.Now()
	for _, r := range replicas {
		for _, p := range r.Undecided() {
			if found = true; now < p.StaleAt && db.cluster.Endpoint().Alive(p.Owner.Node) {
				continue
			}
			if _, busy := j.recovering.LoadOrStore(p.Attempt, true); !busy {
				db.background(func() {
					defer j.recovering.Delete(p.Attempt)
					if err := db.recoverAttempt(p); err != nil && db.ctx.Err() == nil {
						db.config.Logger.Warn("could not recover a transaction; will try again", "error", err)
						turnAway(replicas, p.Attempt)
					}
				})
			}
		}
	}
	return found
}

// turnAway gives those who wait for an attempt an error, or they would wait as long as one of its ranges is down.
func turnAway(replicas []*replica.Replica, attempt wire.Attempt) {
	for _, r := range replicas {
		for _, p := range r.Undecided() {
			if p.Attempt == attempt {
				r.TurnAway(p.Participant)
			}
		}
	}
}

// evictLocks frees the row locks of transactions that have ended, or whose
// gateway cannot be reached. If it was only slow, validation catches the loss.
func (j *janitor) evictLocks(replicas []*replica.Replica) (found bool) {
	tables, seen := map[lock.Owner][]*lock.Table[string]{}, map[lock.Owner]bool{}
	var gone []lock.Owner
	lingering := map[rpc.NodeID][]lock.Owner{}
	for _, r := range replicas {
		table := r.Locks()
		if table == nil {
			continue
		}
		for _, owner := range table.Owners() {
			switch {
			case seen[owner]:
			case !j.db.cluster.Endpoint().Alive(owner.Node):
				gone = append(gone, owner)
			case j.owners[owner]:
				lingering[owner.Node] = append(lingering[owner.Node], owner)
			}
			tables[owner], seen[owner] = append(tables[owner], table), true
		}
	}
	j.owners = seen
	for node, owners := range lingering {
		gone = append(gone, ask(j.db, node, methodEnded, (*lock.Owner).Code, owners)...)
	}
	for _, owner := range gone {
		for _, table := range tables[owner] {
			table.Release(owner, lock.AllMarks)
		}
	}
	return len(seen) > 0
}

// ended keeps those of this node's transactions that are over.
func (db *DB) ended(owners []lock.Owner) []lock.Owner {
	db.mu.Lock()
	defer db.mu.Unlock()
	return slices.DeleteFunc(owners, func(owner lock.Owner) bool {
		s := db.sessions[owner.Session]
		return s != nil && s.open.Load() == owner.Txn
	})
}

func (db *DB) waitTables() []waitTable {
	tables := []waitTable{db.objects.Table()}
	for _, r := range db.config.Store.Replicas() {
		if table := r.Locks(); table != nil {
			tables = append(tables, table)
		}
	}
	return tables
}

func waitsOf(tables []waitTable) (waits []lock.Wait) {
	for _, table := range tables {
		waits = append(waits, table.Waits()...)
	}
	return waits
}

// breakDeadlocks fails the waits on this node that closed a cycle. The nodes answer
// at different moments, so only what two surveys agree on is known to have held at once.
func (db *DB) breakDeadlocks() {
	tables, old := db.waitTables(), db.Now().Add(-suspectAfter)
	suspects := slices.DeleteFunc(waitsOf(tables), func(w lock.Wait) bool { return w.Since > old })
	if len(suspects) == 0 {
		return
	}
	first := askAll(db, methodWaits, (*lock.Wait).Code)
	if len(lock.Victims(suspects, first)) == 0 {
		return
	}
	for _, victim := range lock.Victims(suspects, lock.Lasting(first, askAll(db, methodWaits, (*lock.Wait).Code))) {
		for _, table := range tables {
			table.Break(victim)
		}
	}
}

// forgetOutcomes drops the outcomes that their gateways are done with.
func (db *DB) forgetOutcomes() {
	var settled []wire.Attempt
	for _, r := range db.config.Store.Replicas() {
		if status := r.Status(); !status.Leading || !status.HasOutcomes {
			continue
		}
		if settled == nil {
			settled = askAll(db, methodSettled, (*wire.Attempt).Code)
		}
		if err := r.Forget(db.ctx, settled); err != nil {
			db.config.Logger.Debug("could not forget old outcomes", "range", r.ID(), "error", err)
		}
	}
}
