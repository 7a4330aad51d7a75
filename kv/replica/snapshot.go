package replica

import (
	"bufio"
	"errors"
	"io"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/kv/mvcc"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/raftgroup"
)

const snapshotBuffer = 256 << 10

// spansOf lists all that belongs to a range.
func spansOf(id raftgroup.GroupID, s state) []wire.Span {
	return append(s.Stages.shelves(s.Span), tableSpan(outcomeTable, id), tableSpan(preparedTable, id), tableSpan(stateTable, id), s.Span)
}

// Snapshot implements raftgroup.StateMachine. The stream is the state, the engine's horizon, then the range's spans.
func (r *Replica) Snapshot() (raftgroup.Position, func(io.Writer) error, func()) {
	snapshot := r.env.Engine.Snapshot()
	stored, readErr := snapshot.GetPlain(appendTable(nil, stateTable, r.id))
	s, decodeErr := readState(stored)
	r.check(errors.Join(readErr, decodeErr))
	horizon := codec.AppendInt64(nil, r.env.Engine.Horizon())
	write := func(to io.Writer) error {
		w := bufio.NewWriterSize(to, snapshotBuffer)
		if err := errors.Join(mvcc.WriteField(w, stored), mvcc.WriteField(w, horizon)); err != nil {
			return err
		}
		return snapshot.Export(w, spansOf(r.id, s))
	}
	return s.Position, write, func() { r.check(snapshot.Close()) }
}

// Install replaces or creates a replica from a snapshot, if reserve grants its keys.
func Install(env *Env, id raftgroup.GroupID, from io.Reader, reserve func(wire.Span) error) (*Replica, error) {
	stream := bufio.NewReaderSize(from, snapshotBuffer)
	stored, err := mvcc.ReadField(stream, nil)
	if err != nil {
		return nil, err
	}
	s, err := readState(stored)
	if err != nil {
		return nil, err
	}
	if err := reserve(s.Span); err != nil {
		return nil, err
	}
	replaced, err := storedState(env.Engine, id)
	if err != nil {
		return nil, err
	}
	horizon, err := mvcc.ReadField(stream, nil)
	if err != nil {
		return nil, err
	}
	if err := env.Engine.RaiseHorizon(clock.Timestamp(codec.NewReader(horizon).Int64())); err != nil {
		return nil, err
	}
	if err := env.Engine.Import(stream, spansOf(id, s)); err != nil {
		return nil, err
	}
	r, err := open(env, id)
	if err = errors.Join(err, clearStaleShelves(env.Engine, replaced, s)); err != nil {
		env.Fatal(err) // The old replica cannot resume: its state is gone.
	}
	return r, err
}
