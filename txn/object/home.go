package object

import (
	"context"

	"github.com/spandreldb/spandrel/kv/lock"
	"github.com/spandreldb/spandrel/kv/system"
	"github.com/spandreldb/spandrel/kv/wire"
)

// Advisory is set in the Class of objects that are only ever locked in strong modes. As every member is
// asked for such a lock, one member need ask nobody else: the home, which is whoever holds homeID.
const Advisory = 1 << 31

var homeID = ID{Class: Advisory - 1}

// homeAfter is how many advisory locks between two calls of Reconcile make a node try to become the home.
const homeAfter = 20

// A home is a node's use of advisory locks.
type home struct {
	claim  lock.Claim // on homeID, once that is granted
	asked  int        // since the last Reconcile
	tries  uint64
	trying bool
}

// atHome reports whether a lock can stay on this node, and if so registers it. The manager is locked.
func (m *Manager) atHome(h held) bool {
	if h.Key.Class&Advisory == 0 {
		return false
	}
	m.home.asked++
	if m.home.claim.Mode != 0 && memberOf(m.home.claim.Owner) == memberOf(h.Owner) {
		m.strong[h] = kept
		return true
	}
	if m.home.asked == homeAfter && m.home.claim.Mode == 0 && !m.home.trying {
		m.home.trying = true
		m.home.tries++
		go m.becomeHome(memberOf(h.Owner), m.home.tries)
	}
	return false
}

// acquireAtHome makes sure afterwards that the node is still the same member, or another may be the home by now.
func (m *Manager) acquireAtHome(ctx context.Context, h held, wait bool) error {
	if err := m.table.Acquire(ctx, h.Key, h.Claim, wait); err != nil {
		return err
	}
	_, lease, err := m.cluster.Snapshot(ctx)
	if err == nil && lease.Member != memberOf(h.Owner) {
		return wire.ErrConflict
	}
	return err
}

func (m *Manager) becomeHome(self system.Member, try uint64) {
	// Sessions do not exclude themselves, and no real one has so low a number.
	claim := lock.Claim{Owner: lock.Owner{Node: self.Node, Epoch: self.Epoch, Session: uint64(self.Node), Txn: try}, Mode: lock.Mode(Exclusive)}
	if m.Acquire(m.ctx, homeID, claim, false) != nil {
		m.Release(claim.Owner, lock.AllMarks, true)
		claim = lock.Claim{}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.home.claim, m.home.trying = claim, false
}

// leaveHome lets another node become the home, once this one has little use for that and no lock that only it knows of.
func (m *Manager) leaveHome() {
	m.mu.Lock()
	defer m.mu.Unlock()
	claim, busy := m.home.claim, m.home.asked >= homeAfter/2
	if m.home.asked = 0; claim.Mode == 0 {
		return
	}
	if !m.cluster.Lapsed(memberOf(claim.Owner)) {
		for _, state := range m.strong {
			if busy = busy || state == kept; busy {
				return
			}
		}
	}
	m.home.claim = lock.Claim{}
	go m.Release(claim.Owner, lock.AllMarks, true)
}
