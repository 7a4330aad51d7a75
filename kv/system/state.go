package system

import (
	"fmt"
	"slices"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/raftgroup"
)

// stateVersion begins the system range's state and each of its log's commands.
const stateVersion = 1

// A command is one of these bytes, then its arguments. Applying one twice is harmless.
const (
	commandRoster   byte = iota + 1 // a clock.Change
	commandEnrol                    // a token and a Node; answers the node's id and the book
	commandNewRange                 // answers an id
	commandPublish                  // a list of routes
	commandSet                      // a Setting and its value; answers the book
	commandDuty                     // a Duty and a node; answers the book
)

// A state is the content of the system range.
type state struct {
	at        raftgroup.Position
	roster    clock.Roster
	book      book
	tokens    []string // parallel to book.nodes
	lastRange raftgroup.GroupID
	directory directory
}

func foundingState(token string, n Node) state {
	s := state{lastRange: FirstRange, directory: directory{{Range: FirstRange, Nodes: []rpc.NodeID{founder}}}}
	s.book.settings = defaults
	s.enrol(token, n)
	s.advance(raftgroup.Origin([]raftgroup.Peer{{Node: founder, Replica: 1, Voter: true}}))
	return s
}

func enrolCommand(token string, n Node) []byte {
	return n.append(codec.AppendBytes([]byte{commandEnrol}, token))
}

// apply runs a command and returns its answer.
func (s *state) apply(r *codec.Reader) []byte {
	switch kind := r.Byte(); kind {
	case commandRoster:
		s.roster = s.roster.Apply(clock.ReadChange(r))
	case commandEnrol:
		id := s.enrol(r.Text(), readNode(r))
		return s.book.append(appendID(id, nil))
	case commandNewRange:
		s.lastRange++
		return codec.AppendUint(nil, s.lastRange)
	case commandPublish:
		for _, route := range codec.ReadList(r, ReadRoute) {
			s.directory = s.directory.publish(route)
		}
	case commandSet:
		s.book.set(Setting(r.Byte()), r.Int64())
		return s.book.append(nil)
	case commandDuty:
		s.book.setDuty(Duty(r.Byte()), readID(r))
		return s.book.append(nil)
	default:
		r.Fail(fmt.Errorf("command %d: %w", kind, codec.ErrCorrupt))
	}
	return nil
}

// enrol records the addresses of the node that holds token, giving it an id if it is new.
func (s *state) enrol(token string, n Node) rpc.NodeID {
	nodes := slices.Clone(s.book.nodes)
	i := slices.Index(s.tokens, token)
	if i < 0 {
		i, s.tokens, nodes = len(nodes), append(s.tokens, token), append(nodes, Node{})
	}
	if n.ID = rpc.NodeID(i + 1); nodes[i] != n {
		nodes[i] = n
		s.book.nodes = nodes
		s.book.version++
	}
	return n.ID
}

func (s *state) advance(to raftgroup.Position) {
	s.at = to
	var voters, learners []rpc.NodeID
	for _, p := range to.Peers {
		if p.Voter {
			voters = append(voters, p.Node)
		} else {
			learners = append(learners, p.Node)
		}
	}
	if !slices.Equal(voters, s.book.voters) || !slices.Equal(learners, s.book.learners) {
		s.book.voters, s.book.learners = voters, learners
		s.book.version++
	}
}

func (s state) append(dst []byte) []byte {
	dst = s.book.append(s.roster.Append(s.at.Append(append(dst, stateVersion))))
	dst = codec.AppendList(dst, s.tokens, func(token string, dst []byte) []byte { return codec.AppendBytes(dst, token) })
	return codec.AppendList(codec.AppendUint(dst, s.lastRange), s.directory, Route.Append)
}

func readState(r *codec.Reader) state {
	r.Version(stateVersion)
	return state{
		at: raftgroup.ReadPosition(r), roster: clock.ReadRoster(r), book: readBook(r),
		tokens:    codec.ReadList(r, (*codec.Reader).Text),
		lastRange: raftgroup.GroupID(r.Uint()), directory: codec.ReadList(r, ReadRoute),
	}
}
