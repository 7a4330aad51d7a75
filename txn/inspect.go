package txn

import (
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/kv/lock"
)

// ID returns a number that no other session in the cluster has.
func (s *Session) ID() uint64 { return s.id }

// Reachable reports whether a node, which may be this one, has been heard from lately.
func (db *DB) Reachable(node uint32) bool {
	return node == db.NodeID() || db.cluster.Endpoint().Alive(rpc.NodeID(node))
}

// An ObjectLock is one that a session holds, or waits for.
type ObjectLock struct {
	Session uint64
	Object  Object
	Mode    ObjectMode
	Waiting bool
}

// A LockWait says for which sessions one waits, on an object or a row.
type LockWait struct {
	Session  uint64
	Since    Timestamp
	Blockers []uint64
}

// Locks returns what is in this node's tables of locks. A strong lock is in those of all nodes.
func (db *DB) Locks() (locks []ObjectLock, waits []LockWait) {
	objects := db.objects.Table()
	for i, list := range [][]lock.Held[Object]{objects.Holds(), objects.Waiting()} {
		for _, h := range list {
			locks = append(locks, ObjectLock{h.Owner.Session, h.Key, ObjectMode(h.Mode), i > 0})
		}
	}
	for _, w := range waitsOf(db.waitTables()) {
		wait := LockWait{Session: w.Owner.Session, Since: w.Since}
		for _, blocker := range w.Blockers {
			wait.Blockers = append(wait.Blockers, blocker.Session)
		}
		waits = append(waits, wait)
	}
	return locks, waits
}
