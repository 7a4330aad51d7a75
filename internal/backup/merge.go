package backup

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/sql/catalog"
)

// A cursor yields one record for each key, in order, and then one with no key.
type cursor func() (wire.Record, error)

// readAt returns a cursor on one backup as of a time. nextFile returns its files' records, and then nil.
func readAt(at clock.Timestamp, nextFile func() ([]byte, error)) cursor {
	in := codec.NewReader(nil)
	var last []byte
	return func() (wire.Record, error) {
		for {
			for in.Len() == 0 {
				records, err := nextFile()
				if records == nil || err != nil {
					return wire.Record{}, err
				}
				in = codec.NewReader(records)
			}
			r := wire.ReadRecord(in)
			switch order := bytes.Compare(r.Key, last); {
			case in.Err() != nil || order < 0:
				return wire.Record{}, fmt.Errorf("%w: its records are malformed", ErrDamaged)
			case order > 0 && r.Version <= at:
				last = r.Key
				return r, nil
			}
		}
	}
}

// storageOf returns zero for a key of the catalog.
func storageOf(key []byte) catalog.StorageID {
	if len(key) < catalog.StoragePrefixSize || !catalog.DataSpan.Contains(key) {
		return 0
	}
	return catalog.StorageOf(key)
}

// overlay lays newer over its parent. Keys that it leaves out come from the parent if their storage is among changes.
func overlay(newer, parent cursor, changes []catalog.StorageID) cursor {
	var above, below wire.Record
	needAbove, needBelow := true, true
	return func() (_ wire.Record, err error) {
		for {
			if needAbove {
				above, err = newer()
			}
			if needBelow && err == nil {
				below, err = parent()
			}
			if err != nil || above.Key == nil && below.Key == nil {
				return wire.Record{}, err
			}
			order := bytes.Compare(above.Key, below.Key)
			if above.Key == nil || below.Key == nil {
				order = -order
			}
			needAbove, needBelow = order <= 0, order >= 0
			switch {
			case order > 0:
				if _, inherited := slices.BinarySearch(changes, storageOf(below.Key)); inherited {
					return below, nil
				}
			case order == 0 && above.Fate == wire.Kept && below.Fate == wire.Deleted:
				return wire.Record{}, errNotInParent
			case order == 0 && above.Fate == wire.Kept:
				return below, nil
			default:
				return above, nil
			}
		}
	}
}

var errNotInParent = fmt.Errorf("%w: it relies on a row that the earlier backups lack", ErrDamaged)

// merge returns a cursor on the values that a chain, newest first, gives. The full backup is laid
// under last, so each of its many records passes through one overlay, however long the chain is.
func merge(chain []*Manifest, open func(*Manifest) cursor) cursor {
	merged, changes := open(chain[0]), chain[0].Changes
	for _, m := range chain[1:] {
		merged = overlay(merged, open(m), changes)
		changes = slices.DeleteFunc(slices.Clone(changes), func(id catalog.StorageID) bool {
			_, found := slices.BinarySearch(m.Changes, id)
			return !found
		})
	}
	return func() (wire.Record, error) {
		for {
			if r, err := merged(); r.Fate == wire.Kept {
				return wire.Record{}, errNotInParent
			} else if r.Fate != wire.Deleted {
				return r, err
			}
		}
	}
}
