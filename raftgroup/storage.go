package raftgroup

import (
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"

	"github.com/hashicorp/raft"

	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/raftgroup/raftlog"
)

// logStore shows a group's log to the library, without the data of commands.
type logStore struct{ *replica }

// FirstIndex has one caller: a goroutine of each leader that wakes every ten seconds
// to compute an unused metric. Holding it here keeps idle groups asleep.
func (s logStore) FirstIndex() (uint64, error) {
	s.mu.Lock()
	l := s.lead
	s.mu.Unlock()
	if l != nil {
		<-l.ctx.Done()
	}
	first, _ := s.log.Bounds()
	return first, nil
}

func (s logStore) LastIndex() (uint64, error) {
	_, last := s.log.Bounds()
	return last, nil
}

func (s logStore) GetLog(index uint64, out *raft.Log) error {
	term, kind, ok := s.log.Header(index)
	e := raftlog.Entry{Term: term}
	if ok && kind == raftlog.Peers {
		e, ok = s.log.Entry(index)
	}
	if !ok {
		return raft.ErrLogNotFound
	}
	return toLibrary(index, e, out)
}

func (s logStore) StoreLog(log *raft.Log) error { return s.StoreLogs([]*raft.Log{log}) }

// StoreLogs appends entries, and fills in the commands of those that this replica has
// asked for as leader. A leader with other voters does not wait for the sync: it
// withholds their acknowledgements instead, so that all the syncs run side by side.
func (s logStore) StoreLogs(logs []*raft.Log) error {
	var room [4]raftlog.Entry
	entries, own := room[:0], true
	for _, log := range logs {
		e := raftlog.Entry{Term: log.Term, Data: log.Data}
		switch {
		case log.Type == raft.LogConfiguration:
			peers := fromConfiguration(raft.DecodeConfiguration(log.Data))
			e.Kind, e.Data, own = raftlog.Peers, encodePeers(peers), false
			s.reconfigured(configuration{log.Index, peers})
		case log.Type == raft.LogNoop:
			// This is a new leader's first entry. The library would hide it from the
			// state machine, which needs it to learn when it may serve.
			s.elected(log.Term)
			log.Type, e.Data = raft.LogCommand, pack{now: s.host.config.Clock.Now()}.encode()
		case len(log.Data) == 0:
			e.Data = s.nextEntry(log.Term)
		default:
			own = false
		}
		entries = append(entries, e)
	}
	s.log.Append(entries...)

	s.mu.Lock()
	alone := hasQuorum(s.config.peers, func(n rpc.NodeID) bool { return n == s.host.self })
	if s.lead != nil {
		s.lead.wakeParked()
	}
	s.mu.Unlock()
	if !own || alone {
		s.log.Sync(math.MaxUint64)
	}
	return nil
}

// DeleteRange is asked only to drop a suffix that conflicts with the leader's log.
func (s logStore) DeleteRange(from, _ uint64) error {
	s.log.Cut(from)
	s.mu.Lock()
	defer s.mu.Unlock()
	if from <= s.config.index {
		s.config = s.previous
	}
	return nil
}

// toLibrary describes an entry in the library's terms.
func toLibrary(index uint64, e raftlog.Entry, out *raft.Log) error {
	*out = raft.Log{Index: index, Term: e.Term, Type: raft.LogCommand, Data: e.Data}
	if e.Kind != raftlog.Peers {
		return nil
	}
	peers, err := decodePeers(e.Data)
	out.Type, out.Data = raft.LogConfiguration, raft.EncodeConfiguration(toConfiguration(peers))
	return err
}

// voteStore keeps the library's term and vote in the log.
type voteStore struct {
	log *raftlog.Log
	// The library writes a vote's term and then its candidate. A crash between the
	// two would give the new term to the old candidate, so the term waits here.
	votingTerm uint64
}

const currentTermKey = "CurrentTerm"

func (s *voteStore) SetUint64(key []byte, term uint64) error {
	if string(key) != currentTermKey {
		s.votingTerm = term
		return nil
	}
	state := s.log.State()
	state.Term = term
	s.log.SetState(state)
	return nil
}

func (s *voteStore) GetUint64(key []byte) (uint64, error) {
	if string(key) == currentTermKey {
		return s.log.State().Term, nil
	}
	return s.log.State().VotedTerm, nil
}

func (s *voteStore) Set(_, candidate []byte) error {
	state := s.log.State()
	state.VotedTerm, state.VotedFor = s.votingTerm, uint64(nodeAt(raft.ServerAddress(candidate)))
	s.log.SetState(state)
	return nil
}

func (s *voteStore) Get([]byte) ([]byte, error) {
	return []byte(addressOf(rpc.NodeID(s.log.State().VotedFor))), nil
}

// snapshotStore tells the library where the state machine stood at the start. The
// library takes no snapshots, and installs none.
type snapshotStore struct{ *replica }

func (s snapshotStore) List() ([]*raft.SnapshotMeta, error) {
	return []*raft.SnapshotMeta{{
		Version: raft.SnapshotVersionMax, Index: s.origin.Index, Term: s.origin.Term,
		Configuration: toConfiguration(s.origin.Peers), ConfigurationIndex: s.origin.PeersIndex,
	}}, nil
}

// A snapshotTicket stands for a snapshot that the transport has yet to take. The
// library reads meta afterwards, to learn where the follower is.
type snapshotTicket struct {
	io.ReadCloser
	meta raft.SnapshotMeta
}

func (snapshotStore) Open(string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	ticket := &snapshotTicket{ReadCloser: io.NopCloser(nil)}
	return &ticket.meta, ticket, nil
}

func (snapshotStore) Create(raft.SnapshotVersion, uint64, uint64, raft.Configuration, uint64, raft.Transport) (raft.SnapshotSink, error) {
	return nil, errors.ErrUnsupported
}

// To the library a peer has the address "node" and the id "node/replica".

func addressOf(n rpc.NodeID) raft.ServerAddress {
	return raft.ServerAddress(strconv.FormatUint(uint64(n), 10))
}

func nodeAt(address raft.ServerAddress) rpc.NodeID {
	n, _ := strconv.ParseUint(string(address), 10, 32) // addressOf wrote it.
	return rpc.NodeID(n)
}

func (p Peer) server() raft.Server {
	s := raft.Server{ID: raft.ServerID(fmt.Sprintf("%d/%d", p.Node, p.Replica)), Address: addressOf(p.Node)}
	if !p.Voter {
		s.Suffrage = raft.Nonvoter
	}
	return s
}

func peerNamed(id raft.ServerID) Peer {
	node, replica, _ := strings.Cut(string(id), "/")
	n, _ := strconv.ParseUint(replica, 10, 64) // server wrote it.
	return Peer{Node: nodeAt(raft.ServerAddress(node)), Replica: ReplicaID(n)}
}

func toConfiguration(peers []Peer) (c raft.Configuration) {
	for _, p := range peers {
		c.Servers = append(c.Servers, p.server())
	}
	return c
}

func fromConfiguration(c raft.Configuration) (peers []Peer) {
	for _, s := range c.Servers {
		p := peerNamed(s.ID)
		p.Voter = s.Suffrage == raft.Voter
		peers = append(peers, p)
	}
	return peers
}
