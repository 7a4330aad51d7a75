package subscribe

import (
	"context"
	"encoding/binary"
	"encoding/json"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

const (
	keyPrefix     = 0x08
	formatVersion = 1
	lockClass     = 0x5101
)

// Progress is how far a subscription has come. It is written in the transactions that change its tables.
type Progress struct {
	// LSN is the position before which all the publisher's commits are applied. It counts only for Slot.
	LSN  types.LSN
	Slot string
	// Copied has, by the OID of its entry, the position as of which each table was copied.
	Copied map[catalog.OID]types.LSN `json:",omitzero"`
	// Session is the worker's, unless that has died. Time is when it wrote this.
	Session uint64
	Time    int64

	ApplyErrors, CopyErrors int64
	LastError               string `json:",omitzero"`
}

// Lock is held by the one worker that runs a subscription.
func Lock(subscription catalog.OID) txn.Object {
	return txn.Object{Class: lockClass, ID: uint64(subscription)}
}

// Key holds a subscription's Progress.
func Key(subscription catalog.OID) []byte {
	return binary.BigEndian.AppendUint32([]byte{keyPrefix}, uint32(subscription))
}

// ReadProgress reads what Key holds.
func ReadProgress(value txn.Value) (p Progress, err error) {
	switch {
	case !value.Found:
	case value.Data[0] != formatVersion:
		err = pgerr.New(pgerr.DataCorrupted, "the progress of a subscription is stored in an unknown format")
	default:
		err = json.Unmarshal(value.Data[1:], &p)
	}
	return p, err
}

// updateProgress changes a subscription's progress in a transaction.
func updateProgress(ctx context.Context, tx *txn.Txn, subscription catalog.OID, change func(*Progress) error) error {
	value, err := tx.Lock(ctx, Key(subscription), txn.ForUpdate, txn.Block)
	if err != nil {
		return err
	}
	p, err := ReadProgress(value)
	if err == nil {
		err = change(&p)
	}
	if err != nil {
		return err
	}
	text, err := json.Marshal(p)
	if err != nil {
		return err
	}
	return tx.Put(ctx, Key(subscription), append([]byte{formatVersion}, text...))
}

// Disable disables a subscription, in a transaction of its own.
func Disable(ctx context.Context, c *catalog.Catalog, subscription *catalog.Subscription) error {
	return c.Aside(ctx, func(v *catalog.View) error {
		edited, err := catalog.Edit(ctx, v, subscription)
		if err != nil {
			return err
		}
		edited.Enabled = false
		return v.Put(ctx, edited)
	})
}
