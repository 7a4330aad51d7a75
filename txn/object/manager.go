package object

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/kv/lock"
	"github.com/spandreldb/spandrel/kv/system"
	"github.com/spandreldb/spandrel/kv/wire"
)

const (
	methodAcquire rpc.Method = 112 + iota
	methodRelease
	methodList
)

// retryEvery spaces the calls to a member that does not answer, until it does or lapses.
const retryEvery = 20 * time.Millisecond

// A Manager is a node's table of object locks, and its register of the strong
// locks that its own sessions have on the cluster. It is safe for concurrent use.
type Manager struct {
	ctx        context.Context // ends when the node stops
	cluster    *system.Cluster
	table      *lock.Table[ID]
	invalidate atomic.Pointer[[]func(ID)]

	mu     sync.Mutex
	strong map[held]progress
	since  uint64 // this process's first epoch
	home   home
}

// progress is how far a strong lock has spread.
type progress uint8

const (
	asking  progress = iota
	granted          // by every member
	kept             // at home
)

// NewManager returns a manager that answers the other members until ctx ends.
func NewManager(ctx context.Context, cluster *system.Cluster, c *clock.Clock) *Manager {
	m := &Manager{ctx: ctx, cluster: cluster, strong: map[held]progress{}}
	m.invalidate.Store(new([]func(ID)))
	m.table = lock.NewTable(conflicts, c, func(id ID, mode lock.Mode) {
		if Mode(mode).Strong() {
			m.invalidateCaches(id)
		}
	})
	cluster.WatchLapses(func(system.Member) { m.evictLapsed() })
	m.handle(methodAcquire, func(msg message) ([]byte, error) {
		return nil, m.table.Acquire(ctx, msg.lock.Key, msg.lock.Claim, msg.wait)
	})
	m.handle(methodRelease, func(msg message) ([]byte, error) {
		m.table.Release(msg.lock.Owner, msg.marks)
		return nil, nil
	})
	m.handle(methodList, func(message) ([]byte, error) { return m.list(), nil })
	return m
}

func (m *Manager) handle(method rpc.Method, serve func(message) ([]byte, error)) {
	m.cluster.Endpoint().Handle(method, func(req rpc.Request) {
		go func() {
			var reply []byte
			msg, err := decode(req.Body)
			if err == nil {
				reply, err = serve(msg)
			}
			if m.ctx.Err() != nil {
				err = wire.ErrUnknown
			}
			req.Reply(append(wire.EncodeError(nil, err), reply...))
		}()
	})
}

// Table returns this node's locks.
func (m *Manager) Table() *lock.Table[ID] { return m.table }

// OnInvalidate has f called before each strong lock leaves this node's table, and with the zero ID when it rejoins.
func (m *Manager) OnInvalidate(f func(ID)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	all := append(slices.Clone(*m.invalidate.Load()), f)
	m.invalidate.Store(&all)
}

func (m *Manager) invalidateCaches(id ID) {
	for _, f := range *m.invalidate.Load() {
		f(id)
	}
}

func memberOf(owner lock.Owner) system.Member {
	return system.Member{Node: owner.Node, Epoch: owner.Epoch}
}

// Acquire takes a lock. After a failure, the caller must Release its mark.
func (m *Manager) Acquire(ctx context.Context, id ID, claim lock.Claim, wait bool) error {
	if !Mode(claim.Mode).Strong() {
		return m.table.Acquire(ctx, id, claim, wait)
	}
	request := message{lock: held{Key: id, Claim: claim}, wait: wait}
	m.mu.Lock()
	atHome := m.atHome(request.lock)
	if m.mu.Unlock(); atHome {
		return m.acquireAtHome(ctx, request.lock, wait)
	}
	var asked []system.Member
	for {
		// A member that joins shows here before it lists our locks, so it is either asked or told.
		m.mu.Lock()
		rest := slices.DeleteFunc(slices.Clone(m.cluster.Members()), func(member system.Member) bool { return slices.Contains(asked, member) })
		if m.strong[request.lock] = asking; len(rest) == 0 {
			m.strong[request.lock] = granted
		}
		m.mu.Unlock()
		if len(rest) == 0 {
			return nil
		}
		// One order for all keeps two claimants from each getting a part of the cluster.
		next := slices.MinFunc(rest, func(a, b system.Member) int { return int(a.Node) - int(b.Node) })
		if _, err := m.call(ctx, next, methodAcquire, &request); err != nil {
			return err
		}
		asked = append(asked, next)
	}
}

// call has member serve a request. It returns nothing, and no error, once the member has lapsed.
func (m *Manager) call(ctx context.Context, member system.Member, method rpc.Method, request *message) ([]byte, error) {
	for slices.Contains(m.cluster.Members(), member) {
		if !m.cluster.Superseded(member) {
			reply, err := m.cluster.Endpoint().Call(ctx, member.Node, method, request.encode())
			if err == nil {
				if err = wire.DecodeError(reply); err == nil {
					return reply[1:], nil
				}
			}
			if !errors.Is(err, rpc.ErrUnreachable) && !errors.Is(err, wire.ErrUnknown) {
				return nil, err
			}
		} else if method != methodAcquire {
			break // It serves nobody, and only a new lock must wait for what it sent to be fenced.
		}
		// Cut off from the others, this node would never see the lapse.
		if method != methodList {
			if _, _, err := m.cluster.Snapshot(ctx); err != nil {
				return nil, err
			}
		}
		select {
		case <-time.After(retryEvery):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	return nil, nil
}

// Release frees owner's locks with the given marks. If any may be strong, it
// returns when every member has freed them or lapsed, or this node has lapsed.
func (m *Manager) Release(owner lock.Owner, marks lock.Marks, strong bool) {
	m.table.Release(owner, marks)
	if !strong {
		return
	}
	m.mu.Lock()
	spread := false
	maps.DeleteFunc(m.strong, func(h held, state progress) bool {
		ends := h.Owner == owner && marks.Has(h.Mark)
		spread = spread || ends && state != kept
		return ends
	})
	if m.mu.Unlock(); !spread {
		return
	}
	request := message{lock: held{Claim: lock.Claim{Owner: owner}}, marks: marks}
	var calls sync.WaitGroup
	for _, member := range m.cluster.Members() {
		if member.Node != owner.Node {
			// A member that is not told finds out in Reconcile, or sees this node lapse.
			calls.Go(func() { _, _ = m.call(m.ctx, member, methodRelease, &request) })
		}
	}
	calls.Wait()
}

func (m *Manager) list() []byte {
	m.mu.Lock()
	defer m.mu.Unlock()
	reply := message{since: m.since}
	for h, state := range m.strong {
		if state == granted {
			reply.granted = append(reply.granted, h)
		} else {
			reply.pending = append(reply.pending, h)
		}
	}
	return reply.encode()
}

// Join learns the strong locks that the other members hold. The node must not serve before it succeeds.
func (m *Manager) Join(ctx context.Context, self system.Member) error {
	m.mu.Lock()
	m.since = cmp.Or(m.since, self.Epoch)
	m.mu.Unlock()
	for _, member := range m.cluster.Members() {
		if member.Node == self.Node {
			continue
		}
		reply, err := m.call(ctx, member, methodList, &message{})
		if err != nil {
			return err
		} else if reply == nil {
			continue
		}
		locks, err := decode(reply)
		if err != nil {
			return err
		}
		m.table.Adopt(locks.granted)
	}
	m.evictLapsed()
	m.invalidateCaches(ID{})
	return nil
}

// evictLapsed frees the locks of other nodes' members that have lapsed. C3 fences what they might still commit.
func (m *Manager) evictLapsed() {
	for _, owner := range m.table.Owners() {
		if owner.Node != m.cluster.Self() && m.cluster.Lapsed(memberOf(owner)) {
			m.table.Release(owner, lock.AllMarks)
		}
	}
}

// Reconcile frees strong locks whose release was lost, or overtook the request.
// It reports whether any strong lock is left.
func (m *Manager) Reconcile(ctx context.Context) bool {
	m.evictLapsed()
	m.leaveHome()
	byNode := map[rpc.NodeID][]held{}
	for _, h := range m.table.Holds() {
		if Mode(h.Mode).Strong() {
			byNode[h.Owner.Node] = append(byNode[h.Owner.Node], h)
		}
	}
	for node, holds := range byNode {
		reply, err := m.cluster.Endpoint().Call(ctx, node, methodList, new(message).encode())
		if err != nil || wire.DecodeError(reply) != nil {
			continue
		}
		known, err := decode(reply[1:])
		if err != nil {
			continue
		}
		wanted := map[held]bool{}
		for _, h := range append(known.granted, known.pending...) {
			wanted[h] = true
		}
		for _, h := range holds {
			// A restarted node knows nothing of its old locks, which must last until they are fenced.
			if !wanted[h] && known.since != 0 && h.Owner.Epoch >= known.since {
				m.table.Release(h.Owner, lock.Marks{First: h.Mark, Last: h.Mark})
			}
		}
	}
	return len(byNode) > 0
}
