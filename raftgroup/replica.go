package raftgroup

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/raftgroup/raftlog"
)

const (
	// never switches off a timer of the library, which doubles it at most.
	never = 50 * 365 * 24 * time.Hour
	// commitNotice is how long the library waits for an entry to carry the commit
	// index, before it sends that alone. It adds up to as much again at random.
	commitNotice = 10 * time.Millisecond
	// inboxSize bounds a replica's unanswered requests. A peer has one at a time.
	inboxSize = 16
)

// A replica is one run of the library for a group. Installing a snapshot ends it and
// starts another, which avoids the library's own faulty handling of snapshots.
type replica struct {
	*Group
	replicaID ReplicaID
	sm        StateMachine
	origin    Position // where the run began
	raft      *raft.Raft
	ctx       context.Context
	cancel    context.CancelFunc
	workers   sync.WaitGroup

	inbox     chan raft.RPC
	callers   chan rpc.Request // of the requests in inbox, in the same order
	responses chan raft.RPCResponse

	// calls is held over calls of the state machine, and comes before mu.
	calls  sync.Mutex
	told   *leadership // what the state machine was told by Lead
	cursor Position    // the last committed entry that was read
	pieces []byte      // the start of a command that is cut across entries

	// Guarded by mu.
	config, previous configuration // the latest in the log, and the one before
	search           *search       // nil unless it is looking for a leader
	truncating       bool
}

// A configuration is the peers that the entry at index set.
type configuration struct {
	index uint64
	peers []Peer
}

// start runs the state machine from where it is. The caller holds lifecycle.
func (g *Group) start() {
	g.mu.Lock()
	r := &replica{
		Group: g, sm: g.machine, origin: g.applied, cursor: g.applied,
		replicaID: ReplicaID(g.log.State().Replica),
		inbox:     make(chan raft.RPC, inboxSize),
		callers:   make(chan rpc.Request, inboxSize),
		responses: make(chan raft.RPCResponse, inboxSize+1),
		config:    configuration{g.applied.PeersIndex, g.applied.Peers},
	}
	g.mu.Unlock()
	h := g.host
	if self, member := findPeer(r.origin.Peers, h.self); member {
		r.replicaID = self.Replica
	}
	g.log.Continue(uint64(r.replicaID), r.origin.Index, r.origin.Term)
	_, last := g.log.Bounds()
	for index := r.origin.Index + 1; index <= last; index++ {
		if _, kind, _ := g.log.Header(index); kind == raftlog.Peers {
			r.previous, r.config = r.config, configuration{index, r.peersAt(index)}
		}
	}
	r.ctx, r.cancel = context.WithCancel(h.ctx)

	self := Peer{Node: h.self, Replica: r.replicaID}.server()
	var err error
	r.raft, err = raft.NewRaft(&raft.Config{
		ProtocolVersion:          raft.ProtocolVersionMax,
		LocalID:                  self.ID,
		HeartbeatTimeout:         never,
		ElectionTimeout:          never,
		LeaderLeaseTimeout:       never,
		SnapshotInterval:         never,
		CommitTimeout:            commitNotice,
		MaxAppendEntries:         8,
		BatchApplyCh:             true, // so that asking for an entry never blocks
		PreVoteDisabled:          true,
		NoSnapshotRestoreOnStart: true,
		NoLegacyTelemetry:        true,
		Logger:                   hclog.NewNullLogger(),
	}, applier{r}, logStore{r}, &voteStore{log: g.log}, snapshotStore{r}, transport{r, []byte(self.Address)})
	h.must(err)
	// A filter runs inside the change of state, so no change is missed or late.
	r.raft.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		if state, ok := o.Data.(raft.RaftState); ok && state != raft.Leader {
			r.deposed()
		}
		return false
	}))
	r.workers.Go(r.respond)
	h.replicas.Add(1)

	g.mu.Lock()
	defer g.mu.Unlock()
	g.replica = r
	g.seek(true)
}

// stop ends the replica, if one runs. The caller holds lifecycle.
func (g *Group) stop() {
	g.mu.Lock()
	r := g.replica
	g.replica = nil
	g.mu.Unlock()
	if r == nil {
		return
	}
	r.cancel()
	g.host.must(r.raft.Shutdown().Error())
	r.workers.Wait()
	for len(r.callers) > 0 {
		(<-r.callers).Fail(errStopped)
	}
	r.tellFollow()
	g.log.Sync(math.MaxUint64)
	g.host.replicas.Add(-1)
}

// spawn runs f unless the replica is stopping, which waits for it. The caller holds mu.
func (r *replica) spawn(f func()) {
	if r.replica == r {
		r.workers.Go(f)
	}
}

// inject gives the library a request as if from a peer, and waits until it is handled.
func (r *replica) inject(request raft.WithRPCHeader) {
	response := make(chan raft.RPCResponse, 1)
	select {
	case r.inbox <- raft.RPC{Command: request, RespChan: response}:
	case <-r.ctx.Done():
	}
	select {
	case <-response:
	case <-r.ctx.Done():
	}
}

// become makes the library a follower in term. That works on a leader of the same
// term, but on a candidate only with a later one.
func (r *replica) become(term uint64) {
	r.inject(&raft.AppendEntriesRequest{RPCHeader: libraryHeader, Term: term})
}

// entry returns an entry that cannot have been discarded.
func (r *replica) entry(index uint64) raftlog.Entry {
	e, ok := r.log.Entry(index)
	if !ok {
		r.host.must(fmt.Errorf("the log of group %d has lost entry %d", r.id, index))
	}
	return e
}

func (r *replica) peersAt(index uint64) []Peer {
	peers, err := decodePeers(r.entry(index).Data)
	r.host.must(err)
	return peers
}
