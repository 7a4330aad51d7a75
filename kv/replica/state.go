package replica

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/kv/mvcc"
	"github.com/spandreldb/spandrel/kv/place"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/raftgroup"
)

// formatVersion covers the state, the commands and the snapshots.
const formatVersion = 1

// state is what all replicas of a range agree on, besides its data and records.
type state struct {
	Position   raftgroup.Position
	Span       wire.Span
	Generation uint64 // rises with each change of Span or of the peers
	Lease      lease
	Bytes      int64
	Pin        pin
	// NewestOutcome is the latest attempt whose outcome is kept, or zero once all are forgotten.
	NewestOutcome clock.Timestamp
	Stages        stages
	Rule          place.Rule
	Next          raftgroup.GroupID // the range that begins where this one ends
	Kept          bool              // its start was chosen by hand
	Frozen        bool              // it serves nobody, as it may have been merged away
}

// A pin says that a node was chosen by hand to lead, until some time.
type pin struct {
	node  rpc.NodeID
	until clock.Timestamp
}

func (p *pin) code(c *codec.Coder) {
	codec.Uint(c, &p.node)
	codec.Int64(c, &p.until)
}

// on returns until when the pin holds on a node. An election overrides it.
func (p pin) on(node rpc.NodeID) clock.Timestamp {
	if node != p.node {
		return 0
	}
	return p.until
}

// A lease lets its holder serve reads below Expiry, and stamp writes above Start (R1).
type lease struct {
	Number        uint64
	Start, Expiry clock.Timestamp
}

func (l *lease) code(c *codec.Coder) {
	codec.Uint(c, &l.Number)
	codec.Int64(c, &l.Start)
	codec.Int64(c, &l.Expiry)
}

func (s *state) code(c *codec.Coder) {
	c.Version(formatVersion)
	codec.Via(c, &s.Position, raftgroup.Position.Append, raftgroup.ReadPosition)
	s.Span.Code(c)
	codec.Uint(c, &s.Generation)
	s.Lease.code(c)
	codec.Int64(c, &s.Bytes)
	s.Pin.code(c)
	codec.Int64(c, &s.NewestOutcome)
	codec.List(c, (*[]stage)(&s.Stages), (*stage).code)
	s.Rule.Code(c)
	codec.Uint(c, &s.Next)
	c.Bool(&s.Kept)
	c.Bool(&s.Frozen)
}

func (s *state) append(dst []byte) []byte {
	c := codec.Encoder(dst)
	s.code(c)
	return c.Output()
}

func readState(data []byte) (s state, err error) {
	c := codec.Decoder(data)
	s.code(c)
	return s, c.Err()
}

// A range's plain keys are a zero byte, one of these and the range's id. Those
// of records go on with the participant, so that one gateway's are in order of time.
const (
	outcomeTable  = 'o' // the commit timestamp, or zero for a refusal
	preparedTable = 'p' // the command that prepared
	stateTable    = 's'

	tablePrefixLen = 10
)

func appendTable(dst []byte, table byte, id raftgroup.GroupID) []byte {
	return binary.BigEndian.AppendUint64(append(dst, 0, table), uint64(id))
}

func tableSpan(table byte, id raftgroup.GroupID) wire.Span {
	return wire.Span{Start: appendTable(nil, table, id), End: appendTable(nil, table, id+1)}
}

func appendRecordKey(dst []byte, table byte, id raftgroup.GroupID, p wire.Participant) []byte {
	dst = binary.BigEndian.AppendUint64(appendTable(dst, table, id), p.Attempt.Gateway)
	return append(binary.BigEndian.AppendUint64(dst, uint64(p.Attempt.At)), p.Anchor...)
}

func anchorOf(recordKey []byte) []byte { return recordKey[tablePrefixLen+16:] }

type participantKey struct {
	attempt wire.Attempt
	anchor  string
}

func keyOf(p wire.Participant) participantKey { return participantKey{p.Attempt, string(p.Anchor)} }

// outcome reads a participant's logged outcome.
func (r *Replica) outcome(p wire.Participant) (commitAt clock.Timestamp, found bool, err error) {
	value, err := r.env.Engine.GetPlain(appendRecordKey(nil, outcomeTable, r.id, p))
	return clock.Timestamp(codec.NewReader(value).Int64()), value != nil, err
}

// Found durably creates a cluster's first range, with this node as its only replica.
func Found(env *Env, id raftgroup.GroupID) error {
	first := state{
		Position: raftgroup.Origin([]raftgroup.Peer{{Node: env.Self, Replica: 1, Voter: true}}),
		Span:     wire.Everything, Generation: 1,
	}
	batch := env.Engine.NewBatch()
	batch.SetPlain(appendTable(nil, stateTable, id), first.append(nil))
	if err := batch.Commit(); err != nil {
		return err
	}
	return env.Engine.Flush()
}

// OpenAll returns the replicas that the engine holds.
func OpenAll(env *Env) (replicas []*Replica, err error) {
	all := wire.Span{Start: []byte{0, stateTable}, End: []byte{0, stateTable + 1}}
	err = env.Engine.EachPlain(all, func(key, _ []byte) error {
		r, err := open(env, raftgroup.GroupID(binary.BigEndian.Uint64(key[2:])))
		replicas = append(replicas, r)
		return err
	})
	return replicas, err
}

func open(env *Env, id raftgroup.GroupID) (*Replica, error) {
	stored, err := env.Engine.GetPlain(appendTable(nil, stateTable, id))
	if err != nil {
		return nil, err
	}
	r := &Replica{env: env, id: id, prepared: map[participantKey]*command{}, apply: applier{batch: env.Engine.NewBatch()}}
	if r.state, err = readState(stored); err != nil {
		return nil, fmt.Errorf("range %d: %w", id, err)
	}
	return r, env.Engine.EachPlain(tableSpan(preparedTable, id), func(_, value []byte) error {
		return r.keepPrepared(bytes.Clone(value))
	})
}

func (r *Replica) keepPrepared(encoded []byte) error {
	cmd := new(command)
	if err := cmd.decode(encoded); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.prepared[keyOf(cmd.prepare.Participant)] = cmd
	return nil
}

// Applied implements raftgroup.StateMachine.
func (r *Replica) Applied() raftgroup.Position {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state.Position
}

// Flush implements raftgroup.StateMachine. All ranges share the engine, so it has often been flushed since.
func (r *Replica) Flush(index uint64) error {
	stored, err := r.env.Engine.GetDurable(appendTable(nil, stateTable, r.id))
	if err != nil && !mvcc.IsDamage(err) { // A damaged file is for the scrubber, and need not stop the node.
		return err
	}
	if err == nil && stored != nil {
		if s, err := readState(stored); err != nil || s.Position.Index >= index {
			return err
		}
	}
	return r.env.Engine.Flush()
}

// writeVersions adds items to the batch, and to the range's size.
func (s *state) writeVersions(batch *mvcc.Batch, items []wire.Item, version clock.Timestamp) {
	batch.Write(items, version)
	s.Bytes += mvcc.Size(items)
}
