package catalog

import (
	"context"
	"encoding/binary"
	"slices"

	"github.com/spandreldb/spandrel/txn"
)

// A collector deletes the storage that no relation has. DROP, TRUNCATE and rewrites record theirs as
// retired. What a rollback or a crash left behind is found in the keys, and retired in its turn.
type collector struct {
	db *txn.DB
	// suspects had keys and no relation at the time searched, as has the storage of a load that is under way.
	suspects []StorageID
	searched txn.Timestamp
}

func (c *collector) collect(ctx context.Context, horizon txn.Timestamp) error {
	if err := c.clearRetired(ctx, horizon); err != nil || horizon <= c.searched {
		return err
	}
	if len(c.suspects) > 0 {
		if err := c.db.Run(ctx, func(tx *txn.Txn) error { return c.retireSuspects(ctx, tx) }); err != nil {
			return err
		}
	}
	// The time is noted even after an error, so that no suspect is older than it says.
	defer func() { c.searched = c.db.Now() }()
	return c.db.Run(ctx, func(tx *txn.Txn) error { return c.findSuspects(ctx, tx) })
}

func eachLatest(ctx context.Context, tx *txn.Txn, prefix []byte, f func(txn.Pair) error) error {
	for it := tx.Scan(txn.PrefixSpan(prefix), txn.ScanOptions{View: txn.Latest}); ; {
		pairs, err := it.Next(ctx)
		if err != nil || len(pairs) == 0 {
			return err
		}
		for _, p := range pairs {
			if err := f(p); err != nil {
				return err
			}
		}
	}
}

// retiredStorage returns the retired storage, with the time since which nothing has referred to each.
func retiredStorage(ctx context.Context, tx *txn.Txn) (map[StorageID]txn.Timestamp, error) {
	since := map[StorageID]txn.Timestamp{}
	return since, eachLatest(ctx, tx, retiredPrefix, func(p txn.Pair) error {
		since[StorageID(binary.BigEndian.Uint32(p.Key[len(retiredPrefix):]))] = p.Version
		return nil
	})
}

// usedStorage returns the storage of all stored relations, in every database.
func usedStorage(ctx context.Context, tx *txn.Txn) (map[StorageID]bool, error) {
	used := map[StorageID]bool{}
	return used, eachLatest(ctx, tx, objectPrefix, func(p txn.Pair) error {
		object, err := decode(p.Value)
		if r, ok := object.(*Relation); ok {
			for _, id := range r.ownedStorage() {
				used[id] = true
			}
		}
		return err
	})
}

func (c *collector) clearRetired(ctx context.Context, horizon txn.Timestamp) error {
	var due []StorageID
	var used map[StorageID]bool
	err := c.db.Run(ctx, func(tx *txn.Txn) error {
		retired, err := retiredStorage(ctx, tx)
		due = nil
		for id, since := range retired {
			if since < horizon {
				due = append(due, id)
			}
		}
		if err == nil && len(due) > 0 {
			used, err = usedStorage(ctx, tx)
		}
		return err
	})
	if err != nil {
		return err
	}
	for _, id := range due {
		// A wrong record must not cost a table its rows.
		if !used[id] {
			if err := c.db.Clear(ctx, id.Span(), horizon); err != nil {
				return err
			}
		}
		if err := c.db.Run(ctx, func(tx *txn.Txn) error { return tx.Delete(ctx, retiredKey(id)) }); err != nil {
			return err
		}
	}
	return nil
}

// findSuspects reads the first key of each storage.
func (c *collector) findSuspects(ctx context.Context, tx *txn.Txn) error {
	c.suspects = nil
	used, err := usedStorage(ctx, tx)
	if err != nil {
		return err
	}
	for span := txn.PrefixSpan([]byte{dataPrefix}); ; {
		pairs, err := tx.Scan(span, txn.ScanOptions{View: txn.Latest, Hint: 1}).Next(ctx)
		if err != nil || len(pairs) == 0 {
			return err
		}
		id := StorageOf(pairs[0].Key)
		if span.Start = id.Span().End; !used[id] {
			c.suspects = append(c.suspects, id)
		}
	}
}

// retireSuspects runs once the transactions that wrote the suspects have ended. The prepare of one may
// still be on its way, but it checks the generation's key, so writing that key anew makes it fail.
func (c *collector) retireSuspects(ctx context.Context, tx *txn.Txn) error {
	generation, err := claimGeneration(ctx, tx)
	if err != nil {
		return err
	}
	used, err := usedStorage(ctx, tx)
	if err != nil {
		return err
	}
	retired, err := retiredStorage(ctx, tx)
	abandoned := slices.DeleteFunc(slices.Clone(c.suspects), func(id StorageID) bool { return used[id] || retired[id] != 0 })
	if err != nil || len(abandoned) == 0 {
		return err
	}
	for _, id := range abandoned {
		if err := tx.Put(ctx, retiredKey(id), []byte{formatVersion}); err != nil {
			return err
		}
	}
	return tx.Put(ctx, generationKey, encodeNumbers(generation))
}
