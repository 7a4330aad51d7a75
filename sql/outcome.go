package sql

import (
	"context"
	"encoding/binary"
	"math"
	"slices"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// Transaction ids are for applications: nothing in the engine uses them, and a transaction that asks for none pays nothing.
const (
	firstID       = 3 // Lower ones have special meanings in PostgreSQL.
	beingAssigned = -1
	// keptOutcomes is how many of the last ids have their outcome stored, in a ring of keys.
	keptOutcomes   = 1 << 20
	outcomeVersion = 1
)

var transactionIDs = txn.Sequence{Start: firstID, Increment: 1, Min: firstID, Max: math.MaxInt64}

func (s *Session) transactionID() (id int64, err error) {
	if s.tx.id == 0 {
		s.activity.transactionID.Store(beingAssigned)
		s.tx.id, err = s.engine.db.NextValue(s.Context(), catalog.TransactionIDKey, transactionIDs)
		s.activity.transactionID.Store(s.tx.id)
	}
	return s.tx.id, err
}

// An outcome is how the transaction with an id ended.
type outcome struct {
	id        int64
	committed bool
}

func outcomeKey(id int64) []byte {
	return binary.BigEndian.AppendUint32(slices.Concat(catalog.TransactionIDKey, []byte{0x01}), uint32(id%keptOutcomes))
}

func decodeOutcome(stored txn.Value) (outcome, error) {
	if !stored.Found {
		return outcome{}, nil
	}
	in := codec.NewReader(stored.Data)
	in.Version(outcomeVersion)
	o := outcome{in.Int64(), in.Bool()}
	return o, in.Err()
}

// settle stores an outcome, unless its key has one for that id or a later one. It returns what the key then holds.
func settle(ctx context.Context, tx *txn.Txn, o outcome) (outcome, error) {
	var stored [1]txn.Value
	if err := tx.Claim(ctx, [][]byte{outcomeKey(o.id)}, txn.ForUpdate, stored[:]); err != nil {
		return o, err
	}
	if old, err := decodeOutcome(stored[0]); err != nil || old.id >= o.id {
		return old, err
	}
	return o, tx.Put(ctx, outcomeKey(o.id), codec.AppendBool(codec.AppendInt64([]byte{outcomeVersion}, o.id), o.committed))
}

// recordCommit writes the outcome of a transaction that has an id along with its changes. It fails if someone was told that it had aborted.
func (s *Session) recordCommit() error {
	if s.tx.id == 0 {
		return nil
	}
	record := func(tx *txn.Txn) error {
		o, err := settle(s.Context(), tx, outcome{s.tx.id, true})
		if err == nil && o == (outcome{id: s.tx.id}) {
			return pgerr.New(pgerr.SerializationFailure, "transaction %d was given up while its node did not answer", s.tx.id)
		}
		return err
	}
	if s.readsPast() {
		return s.engine.db.Run(s.Context(), record)
	}
	return record(s.tx.store)
}

func transactionStatus(s *Session, args []types.Value) (types.Value, error) {
	ctx, db, id := s.Context(), s.engine.db, args[0].Int()
	last, err := db.LastValue(ctx, catalog.TransactionIDKey, transactionIDs)
	if err != nil {
		return types.Null, err
	}
	if id < 0 || id > last.Last || id == last.Last && !last.Called {
		return types.Null, pgerr.New(pgerr.InvalidParameterValue, "transaction ID %d is in the future", uint64(id))
	}
	if id > 0 && id < firstID {
		return types.NewText("committed"), nil
	}
	if restored, err := db.LastValue(ctx, catalog.RestoredIDKey, txn.Sequence{}); err != nil || id == 0 || id <= restored.Last {
		return types.Null, err
	}
	if running, err := s.isRunning(id); running || err != nil {
		return types.NewText("in progress"), err
	}
	// A transaction that nobody sees may be on a node that is cut off. Storing the answer makes it true.
	var o outcome
	err = db.Run(ctx, func(tx *txn.Txn) (err error) {
		o, err = settle(ctx, tx, outcome{id: id})
		return err
	})
	switch {
	case err != nil || o.id != id:
		return types.Null, err
	case o.committed:
		return types.NewText("committed"), nil
	}
	return types.NewText("aborted"), nil
}

// isRunning reports whether a session of any node that answers has the transaction with an id that was handed out.
func (s *Session) isRunning(id int64) (bool, error) {
	if slices.ContainsFunc(s.engine.allSessions(), func(own *Session) bool { return own.activity.transactionID.Load() == id }) {
		return true, nil
	}
	// A session that is being given an id may be getting this one, so it is asked again.
	var unsure []uint32
	for first := true; first || len(unsure) > 0; first = false {
		s.activity.census.of = [2]int64{}
		census, err := s.census()
		if err != nil {
			return false, err
		}
		var still []uint32
		for _, other := range census.Sessions {
			if other.TransactionID == id {
				return true, nil
			}
			if other.TransactionID == beingAssigned && (first || slices.Contains(unsure, other.Process)) {
				still = append(still, other.Process)
			}
		}
		unsure = still
	}
	return false, nil
}
