package catalog

import (
	"cmp"
	"context"
	"encoding/binary"
	"slices"

	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/txn"
)

func oidOf(key []byte) OID { return OID(binary.BigEndian.Uint32(key[len(objectPrefix):])) }

// At returns the catalog as it was at a time that is not after the transaction's snapshot.
func (c *Catalog) At(ctx context.Context, tx *txn.Txn, at txn.Timestamp) (*Snapshot, error) {
	var changes []change
	err := tx.EachAt(ctx, DescriptorSpan, at, func(r wire.Record) error {
		changes = append(changes, change{oidOf(r.Key), r.Data, at})
		return nil
	})
	if err != nil {
		return nil, err
	}
	return c.system.with(changes)
}

// A Revision is the catalog as one commit left it.
type Revision struct {
	*Snapshot
	At txn.Timestamp
}

// Revisions returns what s, the catalog at from, became by each commit up to to. If those are more than most, it returns the first.
func (s *Snapshot) Revisions(ctx context.Context, tx *txn.Txn, from, to txn.Timestamp, most int) ([]Revision, error) {
	var times []txn.Timestamp
	err := tx.Changes(ctx, []txn.Span{wire.PointSpan(generationKey)}, from, to, func(deltas []txn.Delta) error {
		for _, d := range deltas {
			times = append(times, d.Version) // The newest comes first.
		}
		times = times[max(0, len(times)-most):]
		return nil
	})
	if err != nil || len(times) == 0 {
		return nil, err
	}
	changes := map[txn.Timestamp][]change{}
	err = tx.Changes(ctx, []txn.Span{DescriptorSpan}, from, times[0], func(deltas []txn.Delta) error {
		for _, d := range deltas {
			c := change{oid: oidOf(d.Key), version: d.Version}
			if len(d.New) > 0 {
				c.data = d.New
			}
			changes[d.Version] = append(changes[d.Version], c)
		}
		return nil
	})
	slices.SortFunc(times, cmp.Compare)
	revisions := make([]Revision, len(times))
	for i := 0; i < len(times) && err == nil; i++ {
		s, err = s.with(changes[times[i]])
		revisions[i] = Revision{s, times[i]}
	}
	return revisions, err
}
