package replica

import (
	"bufio"
	"errors"
	"io"
	"slices"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/kv/mvcc"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/raftgroup"
)

const snapshotBuffer = 256 << 10

// spansOf lists all that belongs to a range.
func spansOf(id raftgroup.GroupID, s state) []wire.Span {
	return slices.Concat(s.Stages.shelves(s.Span), tablesOf(id), []wire.Span{s.Span})
}

func tablesOf(id raftgroup.GroupID) []wire.Span {
	return []wire.Span{tableSpan(outcomeTable, id), tableSpan(preparedTable, id), tableSpan(stateTable, id)}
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

// Install replaces or creates a replica from a snapshot, if reserve grants its keys. That returns
// the replicas which hold them now, all stopped: the range's own, and those that it has since taken in.
func Install(env *Env, id raftgroup.GroupID, from io.Reader, reserve func(span wire.Span, generation uint64) ([]*Replica, error)) (*Replica, error) {
	stream := bufio.NewReaderSize(from, snapshotBuffer)
	stored, err := mvcc.ReadField(stream, nil)
	if err != nil {
		return nil, err
	}
	s, err := readState(stored)
	if err != nil {
		return nil, err
	}
	replaced, err := reserve(s.Span, s.Generation)
	if err != nil {
		return nil, err
	}
	var cleared []wire.Span
	for _, old := range replaced {
		if old.id != id {
			cleared = append(cleared, tablesOf(old.id)...)
		}
		// The snapshot has taken it past a split, and those keys must come by a snapshot of their own.
		if beyond := (wire.Span{Start: s.Span.End, End: old.Span().End}); !beyond.Empty() {
			cleared = append(cleared, beyond)
		}
	}
	horizon, err := mvcc.ReadField(stream, nil)
	if err != nil {
		return nil, err
	}
	if err := env.Engine.RaiseHorizon(clock.Timestamp(codec.NewReader(horizon).Int64())); err != nil {
		return nil, err
	}
	if err := env.Engine.Import(stream, spansOf(id, s), cleared...); err != nil {
		return nil, err
	}
	env.Engine.NoteTables(s.Span, env.Clock.Now())
	r, err := open(env, id)
	for _, old := range replaced {
		err = errors.Join(err, clearStaleShelves(env.Engine, old.current(), s))
	}
	if err != nil {
		env.Fatal(err) // The old replica cannot resume: its state is gone.
	}
	return r, err
}
