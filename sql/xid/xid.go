// Package xid hands out transaction ids and remembers how their transactions ended.
// The ids are for applications: nothing in the engine uses them, and a transaction that asks for none pays nothing.
package xid

import (
	"context"
	"encoding/binary"
	"math"
	"slices"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/txn"
)

const (
	firstID = 3 // Lower ones have special meanings in PostgreSQL.
	// keptOutcomes is how many of the last ids have their outcome stored, in a ring of keys.
	keptOutcomes   = 1 << 20
	outcomeVersion = 1
)

var transactionIDs = txn.Sequence{Start: firstID, Increment: 1, Min: firstID, Max: math.MaxInt64}

// Next returns a new id.
func Next(ctx context.Context, db *txn.DB) (int64, error) {
	return db.NextValue(ctx, catalog.TransactionIDKey, transactionIDs)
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

// RecordCommit notes in tx that the transaction with an id commits. It fails if someone was told that it had aborted.
func RecordCommit(ctx context.Context, tx *txn.Txn, id int64) error {
	o, err := settle(ctx, tx, outcome{id, true})
	if err == nil && o == (outcome{id: id}) {
		return pgerr.New(pgerr.SerializationFailure, "transaction %d was given up while its node did not answer", id)
	}
	return err
}

// Status says what has become of a transaction, in the words of pg_xact_status, or returns "" if that is not known any more.
func Status(ctx context.Context, db *txn.DB, id int64, isRunning func(id int64) (bool, error)) (string, error) {
	last, err := db.LastValue(ctx, catalog.TransactionIDKey, transactionIDs)
	if err != nil {
		return "", err
	}
	if id < 0 || id > last.Last || id == last.Last && !last.Called {
		return "", pgerr.New(pgerr.InvalidParameterValue, "transaction ID %d is in the future", uint64(id))
	}
	if id > 0 && id < firstID {
		return "committed", nil
	}
	if restored, err := db.LastValue(ctx, catalog.RestoredIDKey, txn.Sequence{}); err != nil || id == 0 || id <= restored.Last {
		return "", err
	}
	if running, err := isRunning(id); running || err != nil {
		return "in progress", err
	}
	// A transaction that nobody sees may be on a node that is cut off. Storing the answer makes it true.
	var o outcome
	err = db.Run(ctx, func(tx *txn.Txn) (err error) {
		o, err = settle(ctx, tx, outcome{id: id})
		return err
	})
	switch {
	case err != nil || o.id != id:
		return "", err
	case o.committed:
		return "committed", nil
	}
	return "aborted", nil
}
