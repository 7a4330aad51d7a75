package table

import (
	"bytes"
	"context"
	"slices"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// A merger is the part of a partitioned table's reader that reads its partitions. Through an index, it keeps that index's order.
type merger struct {
	members []*member
	ordered bool
	reverse bool
	// waiting holds the members whose scans have rows left. last, if not nil, has yielded its row and must read on.
	waiting []*member
	started bool
	last    *member
}

type member struct {
	*Reader
	columns columnMap
	row     []types.Value
	current []byte
	pruned  bool
}

func newMerger(r *catalog.Relation, x *catalog.Index, wanted []int) *merger {
	m := &merger{ordered: x != nil}
	for _, partition := range r.Members {
		var own *catalog.Index
		if m.ordered {
			own = partition.IndexUnder(x.OID)
		}
		columns := mapColumns(r, partition)
		m.members = append(m.members, &member{Reader: NewReader(partition, own, columns.positions(wanted)), columns: columns, row: make([]types.Value, len(partition.Columns))})
	}
	return m
}

func (m *member) give(wanted []int, row []types.Value) {
	for _, i := range wanted {
		if row[i] = types.Null; m.columns[i] >= 0 {
			row[i] = m.row[m.columns[i]]
		}
	}
}

// route returns the member that may have a row with these values in the first keys of the reader's index.
// known is false unless those decide it.
func (r *Reader) route(prefix []types.Value) (_ *member, known bool, err error) {
	if r.index == nil {
		return nil, false, nil
	}
	keys := r.table.Partitioning.Keys
	values := make([]types.Value, len(keys))
	for i, k := range keys {
		place := slices.IndexFunc(r.index.Keys[:len(prefix)], func(own catalog.IndexKey) bool { return own.Column == k.Column && k.Column != 0 })
		if place < 0 {
			return nil, false, nil
		}
		values[i] = prefix[place]
	}
	if err := r.makeRouter(); err != nil {
		return nil, false, err
	}
	if place := r.router.find(values); place >= 0 {
		return r.merger.members[place], true, nil
	}
	return nil, true, nil
}

func (r *Reader) makeRouter() (err error) {
	if r.router == nil {
		r.router, err = newRouter(r.table.Partitioning.Keys, r.table.Members)
	}
	return err
}

// KeepPartitions undoes Prune.
func (r *Reader) KeepPartitions() {
	for _, m := range r.merger.members {
		m.pruned = false
	}
}

// Prune has later scans leave out partitions whose first key cannot be less than, equal to or greater than any of the values, as is wanted.
func (r *Reader) Prune(less, equal, greater bool, values []types.Value) error {
	if err := r.makeRouter(); err != nil {
		return err
	}
	members, keys := r.merger.members, r.router.keys
	kept := make([]bool, len(members))
	for _, v := range values {
		if !less && !greater && len(keys) == 1 {
			if place := r.router.find([]types.Value{v}); place >= 0 {
				kept[place] = true
			}
			continue
		}
		for place, partition := range r.table.Members {
			kept[place] = kept[place] || partition.Partition.From == nil
		}
		at := txn.PrefixSpan(keys[0].Type.AppendKey(nil, v, keys[0].Order))
		for _, p := range r.router.ranges {
			kept[p.place] = kept[p.place] || less && bytes.Compare(p.Start, at.Start) < 0 || equal && p.Overlaps(at) || greater && bytes.Compare(p.End, at.End) > 0
		}
	}
	for place, m := range members {
		m.pruned = m.pruned || !kept[place]
	}
	return nil
}

// decodeMember decodes a row of whichever partition has its key.
func (r *Reader) decodeMember(rowKey, data []byte, row []types.Value) error {
	m := r.merger.members[slices.IndexFunc(r.merger.members, func(m *member) bool { return holds(m.table, rowKey) })]
	err := m.decode(rowKey, data, m.row)
	m.give(r.wanted, row)
	return err
}

func (r *Reader) seekMembers(tx *txn.Txn, part Range, options txn.ScanOptions) {
	m := r.merger
	m.waiting, m.reverse, m.started, m.last = m.waiting[:0], options.Reverse, false, nil
	// If the bounds cannot be read, every member is scanned, which is as right.
	switch only, known, _ := r.route(part.Prefix); {
	case !known:
		m.waiting = append(m.waiting, m.members...)
	case only != nil:
		m.waiting = append(m.waiting, only)
	}
	m.waiting = slices.DeleteFunc(m.waiting, func(m *member) bool { return m.pruned })
	for _, member := range m.waiting {
		member.Seek(tx, part, options)
	}
}

// advance reads the next row of a member, and forgets the member if it has none.
func (m *merger) advance(ctx context.Context, one *member) (err error) {
	if one.current, err = one.Next(ctx, one.row); one.current == nil {
		m.waiting = slices.DeleteFunc(m.waiting, func(other *member) bool { return other == one })
	}
	return err
}

// position returns where in its index the reader's last row was, without the storage and the shard.
func (r *Reader) position() []byte {
	if r.merger != nil {
		return r.merger.last.position()
	}
	return KeyValues(r.index, r.pairs[r.next-1].Key)
}

func (r *Reader) nextMember(ctx context.Context, row []types.Value) ([]byte, error) {
	m := r.merger
	var due []*member
	switch {
	case !m.ordered:
		for m.last = nil; len(m.waiting) > 0 && m.last == nil; {
			first := m.waiting[0]
			if err := m.advance(ctx, first); err != nil {
				return nil, err
			} else if first.current != nil {
				m.last = first
			}
		}
	case !m.started:
		due, m.started = slices.Clone(m.waiting), true
	case m.last != nil:
		due = []*member{m.last}
	}
	for _, one := range due {
		if err := m.advance(ctx, one); err != nil {
			return nil, err
		}
	}
	if len(m.waiting) == 0 {
		m.last = nil
		return nil, nil
	}
	if m.ordered {
		m.last = slices.MinFunc(m.waiting, func(a, b *member) int {
			if m.reverse {
				a, b = b, a
			}
			return bytes.Compare(a.position(), b.position())
		})
	}
	m.last.give(r.wanted, row)
	return m.last.current, nil
}

// getEach is GetMany for keys that may be in different partitions.
func (r *Reader) getEach(ctx context.Context, tx *txn.Txn, keys [][]types.Value, row []types.Value, yield func(i int, rowKey []byte) error) error {
	for i, key := range keys {
		rowKey, err := r.Get(ctx, tx, key, row)
		if rowKey != nil && err == nil {
			err = yield(i, rowKey)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// indexFor returns the index that would hold a key of the reader's unique index. If no partition would, it is one with no entries.
func (r *Reader) indexFor(key []types.Value) *catalog.Index {
	if r.merger != nil {
		if m, _, _ := r.route(key); m != nil {
			return m.indexFor(key)
		}
	}
	return r.index
}
