package table

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/builtin/text"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

type foreignKey struct {
	child      catalog.OID
	constraint *catalog.Constraint
	// referenced holds, for the parent's writer, the numbers of the columns of its key, in that order.
	referenced []int
}

// referencedColumns returns foreignKey.referenced for r, which is the parent or one of its partitions.
func referencedColumns(r, parent *catalog.Relation, c *catalog.Constraint) []int {
	var numbers []int
	for _, k := range parent.Index(c.Index).Keys {
		numbers = append(numbers, r.Column(parent.Columns[k.Column-1].Name).Num)
	}
	return numbers
}

// A link is a foreign key with both its tables resolved. A key is the
// values that a child refers to, in the order and the types of the parent's index.
type link struct {
	constraint    *catalog.Constraint
	child, parent *catalog.Relation
	index         *catalog.Index
	childColumns  []int  // positions, in the order of the key
	casts         []Expr // for those whose representation is not the parent's

	// exact has, for each cast that narrows, a test that it kept the value. Otherwise no parent can match.
	exact []Expr

	snapshot *catalog.Snapshot
	// locked is the session's epoch when both tables were last locked.
	locked  uint64
	parents *Reader

	key     []types.Value
	encoded []byte
}

// link locks both tables of a foreign key, and resolves it.
func (s *Session) link(ctx context.Context, fk foreignKey) (*link, error) {
	cached := s.links[fk.constraint.OID]
	if cached != nil && cached.locked == s.epoch && cached.snapshot == s.View.Snapshot {
		return cached, nil
	}
	child, err := s.View.OpenRelation(ctx, fk.child, txn.RowShare)
	if err != nil {
		return nil, err
	}
	parent, err := s.View.OpenRelation(ctx, fk.constraint.References.Table, txn.RowShare)
	if err != nil {
		return nil, err
	}
	if cached != nil && cached.snapshot == s.View.Snapshot {
		cached.locked = s.epoch
		return cached, nil
	}
	c := child.Constraints[slices.IndexFunc(child.Constraints, func(c *catalog.Constraint) bool { return c.OID == fk.constraint.OID })]
	l := &link{constraint: c, child: child, parent: parent, index: parent.Index(c.Index), snapshot: s.View.Snapshot, locked: s.epoch}
	l.parents = NewReader(parent, l.index, nil)
	for _, key := range l.index.Keys {
		column := child.Columns[c.Columns[slices.Index(c.References.Columns, key.Column)]-1]
		var cast Expr
		if !SameKeys(column.Type, key.Type) {
			if cast, err = s.Compile(ctx, child, text.QuoteIdent(column.Name), key.Type.Base(), types.NoTypmod); err != nil {
				return nil, err
			}
		}
		if Narrows(column.Type.Base(), key.Type.Base()) {
			test, err := s.Compile(ctx, child, fmt.Sprintf("%s = %[1]s::pg_catalog.%s", text.QuoteIdent(column.Name), key.Type.Base().Name), types.Bool, types.NoTypmod)
			if err != nil {
				return nil, err
			}
			l.exact = append(l.exact, test)
		}
		l.childColumns, l.casts = append(l.childColumns, column.Num-1), append(l.casts, cast)
	}
	l.key = make([]types.Value, len(l.casts))
	if len(s.links) >= cacheSize {
		clear(s.links)
	}
	s.links[c.OID] = l
	return l, nil
}

// SameKeys reports whether the values of two types can stand for each other in keys.
func SameKeys(a, b *types.Type) bool {
	both := func(family ...*types.Type) bool {
		return slices.Contains(family, a.Base()) && slices.Contains(family, b.Base())
	}
	return a.Base().Is(b.Base()) || both(types.Int2, types.Int4, types.Int8) || both(types.Text, types.Varchar)
}

// Narrows reports whether a child's type compares with a parent's, though only some of its values can be cast to that.
func Narrows(child, parent *types.Type) bool {
	return child == types.Float8 && parent == types.Float4 || child == types.TimestampTZ && parent == types.Timestamp ||
		(child == types.TimestampTZ || child == types.Timestamp) && parent == types.Date
}

// keyOfChild returns the key that a child row refers to, which is valid until the next call, or nil if it refers to none or to one that cannot exist.
func (l *link) keyOfChild(row []types.Value) (key []types.Value, err error) {
	for i, position := range l.childColumns {
		if l.key[i] = row[position]; l.key[i].IsNull() {
			return nil, nil
		}
		if l.casts[i] != nil {
			if l.key[i], err = l.casts[i](row); err != nil {
				return nil, err
			}
		}
	}
	for _, test := range l.exact {
		if kept, err := test(row); err != nil || !kept.Bool() {
			return nil, err
		}
	}
	return l.key, nil
}

func (fk foreignKey) keyOfParent(row []types.Value) []types.Value {
	key := make([]types.Value, len(fk.referenced))
	for i, num := range fk.referenced {
		key[i] = row[num-1].Clone()
	}
	return key
}

// encode returns the parent's key in the store, which is valid until the next call.
func (l *link) encode(key []types.Value) []byte {
	l.encoded = AppendKey(l.encoded[:0], l.parents.indexFor(key), key)
	return l.encoded
}

func (l *link) event(kind eventKind, key []types.Value) event {
	e := event{kind: kind, table: l.child.OID, changed: l.parent.OID, constraint: l.constraint, key: cloneValues(key)}
	if kind == childWritten {
		e.changed = l.child.OID
	}
	return e
}

// referenceOf is keyOfChild for a row that is being checked.
func (s *Session) referenceOf(l *link, row []types.Value) ([]types.Value, error) {
	key, err := l.keyOfChild(row)
	switch {
	case err != nil || key != nil:
	case !slices.ContainsFunc(l.childColumns, func(i int) bool { return row[i].IsNull() }):
		err = s.childViolation(l).WithDetail("No key of table %q can equal the value.", l.parent.Name)
	case l.constraint.References.MatchFull && slices.ContainsFunc(l.childColumns, func(i int) bool { return !row[i].IsNull() }):
		err = s.childViolation(l).WithDetail("MATCH FULL does not allow mixing of null and nonnull key values.")
	}
	return key, err
}

func (s *Session) childWritten(ctx context.Context, fk foreignKey, row []types.Value, stored []byte) error {
	if s.Triggers.Replica() {
		return nil
	}
	l, err := s.link(ctx, fk)
	if err != nil {
		return err
	}
	key, err := s.referenceOf(l, row)
	switch q := &s.queue; {
	case err != nil || key == nil:
	case s.defers(l.constraint):
		s.schedule(l.event(childWritten, key))
	default:
		q.ops = append(q.ops, op{kind: opParent, key: q.keep(l.encode(key)), row: q.keep(stored), link: l})
	}
	return err
}

// parentChanged notes that a parent was deleted, if row is nil, or has another key.
func (s *Session) parentChanged(ctx context.Context, fk foreignKey, old, row []types.Value) error {
	if s.Triggers.Replica() {
		return nil
	}
	l, err := s.link(ctx, fk)
	if err != nil {
		return err
	}
	e, action := l.event(parentDeleted, fk.keyOfParent(old)), l.constraint.References.OnDelete
	if row != nil {
		e.kind, e.newKey, action = parentUpdated, fk.keyOfParent(row), l.constraint.References.OnUpdate
	}
	if action == catalog.NoAction {
		e.kind = parentRemoved
	}
	if !slices.ContainsFunc(e.key, types.Value.IsNull) {
		s.schedule(e)
	}
	return nil
}

// checkParents fails if an event's key has a child and no parent.
func (s *Session) checkParents(ctx context.Context, l *link, events []event) error {
	var missing []event
	for batch := range slices.Chunk(events, queueOps) {
		keys, found := make([][]byte, len(batch)), make([]txn.Value, len(batch))
		for i, e := range batch {
			keys[i] = bytes.Clone(l.encode(e.key))
		}
		if err := s.Txn().Claim(ctx, keys, txn.ForKeyShare, found); err != nil {
			return err
		}
		for i, e := range batch {
			if !found[i].Found {
				missing = append(missing, e)
			}
		}
	}
	return s.eachChild(ctx, l, missing, func(e *event, rowKey []byte) error {
		if e.kind == childWritten {
			return s.noParent(l, e.key)
		}
		return s.stillReferenced(ctx, l, e.key, rowKey, pgerr.ForeignKeyViolation)
	})
}

func (s *Session) childViolation(l *link) *pgerr.Error {
	name := l.constraint.Name
	return s.Violation(l.child, name, pgerr.ForeignKeyViolation, "insert or update on table %q violates foreign key constraint %q", l.child.Name, name)
}

func (s *Session) noParent(l *link, key []types.Value) error {
	keys := slices.Clone(l.index.Keys)
	for i := range keys {
		keys[i].Column = l.childColumns[i] + 1
	}
	return s.withKey(s.childViolation(l), l.child, keys, key, fmt.Sprintf("is not present in table %q", l.parent.Name))
}

// stillReferenced returns the error for a child that has lost its parent, unless it has expired.
func (s *Session) stillReferenced(ctx context.Context, l *link, key []types.Value, child []byte, code pgerr.Code) error {
	if evicted, err := s.evictFrom(ctx, l.child, child); evicted || err != nil {
		return err
	}
	name := l.constraint.Name
	e := s.Violation(l.child, name, code, "update or delete on table %q violates foreign key constraint %q on table %q", l.parent.Name, name, l.child.Name)
	return s.withKey(e, l.parent, l.index.Keys, key, fmt.Sprintf("is still referenced from table %q", l.child.Name))
}

// childIndex returns an index that begins with the foreign key's columns, and for each of those its place in a key.
func (l *link) childIndex() (*catalog.Index, []int) {
	for _, x := range l.child.Indexes {
		var places []int
		for _, k := range x.Keys {
			place := slices.Index(l.childColumns, k.Column-1)
			if place < 0 || l.casts[place] != nil || slices.Contains(places, place) {
				break
			}
			places = append(places, place)
		}
		if x.Scannable() && x.Predicate == nil && len(places) == len(l.childColumns) {
			return x, places
		}
	}
	return nil, nil
}

// eachChild calls yield for each row that refers to an event's key. It reads under guard, so
// that the commit fails if another child arrives. Without an index, one scan serves all events.
func (s *Session) eachChild(ctx context.Context, l *link, events []event, yield func(e *event, rowKey []byte) error) error {
	if len(events) == 0 {
		return nil
	}
	byKey := make(map[string]*event, len(events))
	x, places := l.childIndex()
	for i := range events {
		e := &events[i]
		key := string(l.encode(e.key))
		if byKey[key] != nil {
			continue
		}
		if byKey[key] = e; x == nil {
			continue
		}
		prefix := make([]types.Value, len(places))
		for i, place := range places {
			prefix[i] = e.key[place]
		}
		err := NewReader(l.child, x, nil).each(ctx, s.Txn(), Range{Prefix: prefix}, txn.Guarded, nil, func(rowKey []byte) error { return yield(e, rowKey) })
		if err != nil {
			return err
		}
	}
	if x != nil {
		return nil
	}
	row := make([]types.Value, len(l.child.Columns))
	return NewReader(l.child, nil, l.childColumns).each(ctx, s.Txn(), Range{}, txn.Guarded, row, func(rowKey []byte) error {
		key, err := l.keyOfChild(row)
		if key == nil {
			return err
		}
		if e := byKey[string(l.encode(key))]; e != nil {
			return yield(e, rowKey)
		}
		return nil
	})
}

// applyAction does to the children of deleted or updated parents what their foreign key says.
func (s *Session) applyAction(ctx context.Context, l *link, events []event) error {
	action := l.constraint.References.OnDelete
	if events[0].kind == parentUpdated {
		action = l.constraint.References.OnUpdate
	}
	var causes []*event
	var rowKeys [][]byte
	err := s.eachChild(ctx, l, events, func(e *event, rowKey []byte) error {
		if action == catalog.Restrict {
			return s.stillReferenced(ctx, l, e.key, rowKey, pgerr.RestrictViolation)
		}
		causes, rowKeys = append(causes, e), append(rowKeys, bytes.Clone(rowKey))
		return nil
	})
	if err != nil || len(rowKeys) == 0 {
		return err
	}
	if action == catalog.SetDefault {
		// The default may be the very key that is gone.
		for _, e := range events {
			s.events = append(s.events, l.event(parentRemoved, e.key))
		}
	}
	w, err := s.writerOf(ctx, l.child.OID)
	if err != nil {
		return err
	}
	// An action is its table's owner's doing, whoever changed the parent.
	defer s.View.ActAs(l.child.Owner)()
	act, err := w.newAction(ctx, l, action, events[0].kind)
	if err != nil {
		return err
	}
	found := make([]txn.Value, min(len(rowKeys), queueOps))
	whole, old := NewReader(l.child, nil, AllColumns(l.child)), make([]types.Value, len(l.child.Columns))
	for i, e := range causes {
		// The children may be far more than fit in memory.
		if i%queueOps == 0 {
			keys := rowKeys[i:min(i+queueOps, len(rowKeys))]
			if err := s.Txn().LockMany(ctx, keys, txn.ForUpdate, txn.Block, found[:len(keys)]); err != nil {
				return err
			}
		}
		if !found[i%queueOps].Found {
			continue
		}
		if err := whole.decode(rowKeys[i], found[i%queueOps].Data, old); err != nil {
			return err
		}
		// The row may have changed while its lock was awaited.
		key, err := l.keyOfChild(old)
		if s.expired(l.child, old) {
			err = w.delete(ctx, rowKeys[i], old)
		} else if key != nil && bytes.Equal(bytes.Clone(l.encode(key)), l.encode(e.key)) {
			err = act(e, rowKeys[i], old)
		}
		if err != nil {
			return err
		}
	}
	return w.Close(ctx)
}

// newAction opens the children's writer, and returns a function that applies an action to one locked child.
func (w *Writer) newAction(ctx context.Context, l *link, action catalog.Action, kind eventKind) (func(e *event, rowKey []byte, old []types.Value) error, error) {
	if action == catalog.Cascade && kind == parentDeleted {
		return func(_ *event, rowKey []byte, old []types.Value) error {
			_, err := w.Delete(ctx, rowKey, old)
			return err
		}, w.Open(ctx, catalog.OnDelete, nil)
	}
	// Each new value is computed from a row of the parent that holds just its new key.
	values := map[int]Expr{}
	for i, position := range l.childColumns {
		c, sql := l.child.Columns[position], "NULL"
		switch only := l.constraint.References.SetColumns; {
		case kind == parentDeleted && only != nil && !slices.Contains(only, c.Num):
			continue
		case action == catalog.Cascade:
			sql = text.QuoteIdent(l.parent.Columns[l.index.Keys[i].Column-1].Name)
		case action == catalog.SetDefault:
			sql = c.DefaultSQL()
		}
		var err error
		if values[position], err = w.session.Compile(ctx, l.parent, sql, c.Type, c.Typmod); err != nil {
			return nil, err
		}
	}
	parent := make([]types.Value, len(l.parent.Columns))
	return func(e *event, rowKey []byte, old []types.Value) (err error) {
		for i, value := range e.newKey {
			parent[l.index.Keys[i].Column-1] = value
		}
		row := slices.Clone(old)
		for position, value := range values {
			if row[position], err = value(parent); err != nil {
				return err
			}
		}
		_, err = w.Update(ctx, rowKey, old, row)
		return err
	}, w.Open(ctx, catalog.OnUpdate, l.childColumns)
}

// ValidateForeignKey checks the rows that a table already has. Others may
// write both tables meanwhile, if they already keep to the constraint.
func (s *Session) ValidateForeignKey(ctx context.Context, child *catalog.Relation, c *catalog.Constraint) error {
	l, err := s.link(ctx, foreignKey{child: child.OID, constraint: c})
	if err != nil {
		return err
	}
	if err := s.Purge(ctx, child.OID); err != nil {
		return err
	}
	// The children's keys are taken a part at a time, each of which strikes off those that a scan of the parent finds.
	const part = 1 << 20
	s.Meter.Start(Validating, child, "")
	wanted := map[string][]types.Value{}
	settle := func() error {
		if len(wanted) == 0 {
			return nil
		}
		keys := slices.Sorted(maps.Keys(wanted))
		for rest := keys; len(rest) > 0; {
			// The keys of a partitioned parent are in the storage of each partition.
			n := slices.IndexFunc(rest, func(key string) bool { return !strings.HasPrefix(key, rest[0][:catalog.StoragePrefixSize]) })
			if n < 0 {
				n = len(rest)
			}
			err := s.eachPair(ctx, txn.Span{Start: []byte(rest[0]), End: []byte(rest[n-1] + "\x00")}, txn.Latest, func(p txn.Pair) error {
				delete(wanted, string(p.Key))
				return nil
			})
			if err != nil {
				return err
			}
			rest = rest[n:]
		}
		// The scans read at different times, so a parent that seems to be missing may have gone with its children.
		var suspects []event
		for _, key := range keys {
			if wanted[key] != nil {
				suspects = append(suspects, l.event(childWritten, wanted[key]))
			}
		}
		clear(wanted)
		for batch := range slices.Chunk(suspects, queueOps) {
			if err := s.checkParents(ctx, l, batch); err != nil {
				return err
			}
		}
		return nil
	}
	row := make([]types.Value, len(l.child.Columns))
	err = NewReader(l.child, nil, l.childColumns).each(ctx, s.Txn(), Range{}, txn.Latest, row, func([]byte) error {
		s.Meter.Advance()
		key, err := s.referenceOf(l, row)
		if key != nil && wanted[string(l.encode(key))] == nil {
			if wanted[string(l.encoded)] = cloneValues(key); len(wanted) == part {
				return settle()
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	return settle()
}
