package table

import (
	"bytes"
	"context"
	"slices"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// BoundKey returns bytes that compare as a partition's bounds do, with one another and with the values of a row.
func BoundKey(keys []catalog.IndexKey, bounds []catalog.Bound) (key []byte, err error) {
	for i, b := range bounds {
		value := types.Null
		switch {
		case b.Infinite < 0:
			return append(key, 0x00), nil
		case b.Infinite > 0:
			return append(key, 0xff), nil
		case b.Value != nil:
			if value, err = keys[i].Type.Load(b.Value); err != nil {
				return nil, err
			}
		}
		key = keys[i].Type.AppendKey(key, value, keys[i].Order)
	}
	return key, nil
}

// A router finds which of a table's partitions holds some values of its partition key.
type router struct {
	keys       []catalog.IndexKey
	partitions []*catalog.Relation
	listed     map[string]int
	ranges     []partitionRange // in order
	fallback   int              // the default partition, or -1
	key        []byte
}

type partitionRange struct {
	txn.Span
	place int
}

func newRouter(keys []catalog.IndexKey, partitions []*catalog.Relation) (*router, error) {
	r := &router{keys: keys, partitions: partitions, listed: map[string]int{}, fallback: -1}
	for place, partition := range partitions {
		p := partition.Partition
		if p.Default {
			r.fallback = place
		}
		for i := range p.In {
			key, err := BoundKey(keys, p.In[i:i+1])
			if err != nil {
				return nil, err
			}
			r.listed[string(key)] = place
		}
		if p.From != nil {
			start, err := BoundKey(keys, p.From)
			if err != nil {
				return nil, err
			}
			end, err := BoundKey(keys, p.To)
			if err != nil {
				return nil, err
			}
			r.ranges = append(r.ranges, partitionRange{txn.Span{Start: start, End: end}, place})
		}
	}
	slices.SortFunc(r.ranges, func(a, b partitionRange) int { return bytes.Compare(a.Start, b.Start) })
	return r, nil
}

// find returns the place of the partition, or -1.
func (r *router) find(values []types.Value) int {
	var hash uint64
	r.key = r.key[:0]
	for i, k := range r.keys {
		r.key, hash = k.Type.AppendKey(r.key, values[i], k.Order), k.Type.Hash(hash, values[i])
	}
	if place, ok := r.listed[string(r.key)]; ok {
		return place
	}
	i, _ := slices.BinarySearchFunc(r.ranges, r.key, func(p partitionRange, key []byte) int { return bytes.Compare(p.End, key)*2 - 1 })
	if i < len(r.ranges) && bytes.Compare(r.ranges[i].Start, r.key) <= 0 && !slices.ContainsFunc(values, types.Value.IsNull) {
		return r.ranges[i].place
	}
	if len(r.partitions) > 0 && r.partitions[0].Partition.Modulus > 0 {
		return slices.IndexFunc(r.partitions, func(p *catalog.Relation) bool {
			return hash%uint64(p.Partition.Modulus) == uint64(p.Partition.Remainder)
		})
	}
	return r.fallback
}

// A columnMap has, for each position in a partitioned table's row, that in a partition's, or -1.
type columnMap []int

func mapColumns(parent, partition *catalog.Relation) columnMap {
	m := make(columnMap, len(parent.Columns))
	for i, c := range parent.Columns {
		if m[i] = -1; !c.Dropped {
			m[i] = partition.Column(c.Name).Num - 1
		}
	}
	return m
}

func (m columnMap) down(dst, row []types.Value) []types.Value {
	for i, j := range m {
		if j >= 0 {
			dst[j] = row[i]
		}
	}
	return dst
}

func (m columnMap) up(dst, row []types.Value) []types.Value {
	for i, j := range m {
		if j >= 0 {
			dst[i] = row[j]
		}
	}
	return dst
}

func (m columnMap) positions(positions []int) []int {
	var mapped []int
	for _, i := range positions {
		if m[i] >= 0 {
			mapped = append(mapped, m[i])
		}
	}
	return mapped
}

// holds reports whether a row key is of a table, or of one of its partitions.
func holds(r *catalog.Relation, rowKey []byte) bool { return r.Leaf(catalog.StorageOf(rowKey)) != nil }

// PartitionTest returns a test of whether a row belongs in a partition, by its own bounds and those of the tables above it.
func (s *Session) PartitionTest(ctx context.Context, r *catalog.Relation) (func(row []types.Value) (bool, error), error) {
	parent := s.View.RelationByOID(r.Partition.Of)
	maker, err := s.newKeyMaker(ctx, parent, parent.Partitioning.Keys)
	if err != nil {
		return nil, err
	}
	router, err := newRouter(parent.Partitioning.Keys, s.View.Partitions(parent.OID))
	if err != nil {
		return nil, err
	}
	above := func([]types.Value) (bool, error) { return true, nil }
	if parent.Partition != nil {
		if above, err = s.PartitionTest(ctx, parent); err != nil {
			return nil, err
		}
	}
	columns, parentRow := mapColumns(parent, r), make([]types.Value, len(parent.Columns))
	return func(row []types.Value) (bool, error) {
		if err := maker.compute(columns.up(parentRow, row)); err != nil {
			return false, err
		}
		if place := router.find(maker.values); place < 0 || router.partitions[place].OID != r.OID {
			return false, nil
		}
		return above(parentRow)
	}, nil
}

// A dispatcher is the part of a partitioned table's writer that hands rows to the writers of its partitions.
type dispatcher struct {
	*router
	maker    keyMaker
	branches []*branch // made when first needed
}

type branch struct {
	*Writer
	columns  columnMap
	old, row []types.Value
}

func (s *Session) newDispatcher(ctx context.Context, r *catalog.Relation) (d *dispatcher, err error) {
	d = &dispatcher{branches: make([]*branch, len(r.Members))}
	if d.router, err = newRouter(r.Partitioning.Keys, r.Members); err != nil {
		return nil, err
	}
	d.maker, err = s.newKeyMaker(ctx, r, r.Partitioning.Keys)
	return d, err
}

func (w *Writer) branchAt(ctx context.Context, place int) (*branch, error) {
	b := w.dispatcher.branches[place]
	if b == nil {
		r := w.table.Members[place]
		writer, err := w.session.NewWriter(ctx, r)
		if err != nil {
			return nil, err
		}
		b = &branch{writer, mapColumns(w.table, r), make([]types.Value, len(r.Columns)), make([]types.Value, len(r.Columns))}
		w.dispatcher.branches[place] = b
	}
	b.statement = statement{w.events, b.columns.positions(w.assigned), w.nested, nil}
	return b, b.checkPublished(w.events)
}

// branchFor returns the branch that a row belongs in.
func (w *Writer) branchFor(ctx context.Context, row []types.Value) (*branch, error) {
	d := w.dispatcher
	if err := w.checkPartition(row); err != nil {
		return nil, err
	}
	if err := d.maker.compute(row); err != nil {
		return nil, err
	}
	place := d.find(d.maker.values)
	if place < 0 {
		e := w.session.Violation(w.table, "", pgerr.CheckViolation, "no partition of relation %q found for row", w.table.Name)
		return nil, w.session.withKey(e, w.table, d.keys, d.maker.values, "is in no partition")
	}
	return w.branchAt(ctx, place)
}

// branchOf returns the branch that holds a row.
func (w *Writer) branchOf(ctx context.Context, rowKey []byte) (*branch, error) {
	return w.branchAt(ctx, slices.IndexFunc(w.table.Members, func(r *catalog.Relation) bool { return holds(r, rowKey) }))
}

func (w *Writer) dispatchInsert(ctx context.Context, row []types.Value, conflicts *conflicts) (Attempt, error) {
	b, err := w.branchFor(ctx, row)
	if err != nil {
		return Attempt{}, err
	}
	attempt, err := b.tryInsert(ctx, b.columns.down(b.row, row), conflicts.within(b.table))
	if b.columns.up(row, b.row); attempt.Inserted {
		w.collect(catalog.OnInsert, nil, row)
	}
	return attempt, err
}

// dispatchUpdate is Writer.change for a partitioned table.
func (w *Writer) dispatchUpdate(ctx context.Context, rowKey []byte, old, row []types.Value) (outcome, error) {
	b, err := w.branchOf(ctx, rowKey)
	if err != nil {
		return skipped, err
	}
	result, err := b.change(ctx, rowKey, b.columns.down(b.old, old), b.columns.down(b.row, row), true)
	if b.columns.up(row, b.row); result == updated {
		w.collect(catalog.OnUpdate, old, row)
	}
	return result, err
}

// A moving is a row that is being deleted from one partition to go into another. To the foreign
// keys that refer to its partitioned table, or to one above that, it is being updated.
type moving struct {
	table *catalog.Relation
	above []catalog.OID
	row   []types.Value
}

// rowOf returns the new row in the form of a partition's.
func (m *moving) rowOf(partition *catalog.Relation) []types.Value {
	return mapColumns(m.table, partition).down(make([]types.Value, len(partition.Columns)), m.row)
}

// move carries out an update that takes a row out of its partition.
func (w *Writer) move(ctx context.Context, rowKey []byte, old, row []types.Value) (bool, error) {
	if _, err := w.branchFor(ctx, row); err != nil {
		return false, err
	}
	s := w.session
	outer, m := s.moving, &moving{table: w.table, row: row}
	for _, r := range s.View.Lineage(w.table) {
		m.above = append(m.above, r.OID)
	}
	// To the transition tables it is one update.
	changes := w.changes
	s.moving, w.changes = m, nil
	defer func() { w.changes = changes }()
	deleted, err := w.Delete(ctx, rowKey, old)
	if s.moving = outer; err != nil || !deleted {
		return false, err
	}
	if _, err := w.Insert(ctx, row); err != nil {
		return false, err
	}
	w.changes = changes
	w.collect(catalog.OnUpdate, old, row)
	return true, w.session.flush(ctx)
}
