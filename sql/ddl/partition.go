package ddl

import (
	"bytes"
	"cmp"
	"context"
	"reflect"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/deparse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

func (s *Session) definePartitioning(ctx context.Context, t *draft, n *pg.PartitionSpec) error {
	p := &catalog.Partitioning{Strategy: map[pg.PartitionStrategy]byte{
		pg.PartitionStrategy_PARTITION_STRATEGY_LIST: 'l', pg.PartitionStrategy_PARTITION_STRATEGY_RANGE: 'r', pg.PartitionStrategy_PARTITION_STRATEGY_HASH: 'h',
	}[n.Strategy]}
	switch {
	case len(n.PartParams) > maxIndexColumns:
		return pgerr.New(pgerr.TooManyColumns, "cannot partition using more than %d columns", maxIndexColumns)
	case len(n.PartParams) > 1 && p.Strategy == 'l':
		return pgerr.New(pgerr.InvalidObjectDefinition, `cannot use "list" partition strategy with more than one column`)
	}
	for _, node := range n.PartParams {
		e := node.GetPartitionElem()
		if slices.Contains(catalog.SystemColumns, e.Name) {
			return pgerr.New(pgerr.InvalidObjectDefinition, "cannot use system column %q in partition key", e.Name)
		}
		key, err := s.defineIndexKey(ctx, t.Relation, "btree", &pg.IndexElem{Name: e.Name, Expr: e.Expr, Collation: e.Collation, Opclass: e.Opclass})
		if err != nil {
			return err
		}
		used := append(usedColumns(t.Relation, key.Expr), key.Column)
		if len(used) == 1 && key.Column == 0 {
			return pgerr.New(pgerr.InvalidObjectDefinition, "cannot use constant expression as partition key")
		}
		if slices.ContainsFunc(used, func(num int) bool { return num != 0 && t.Columns[num-1].Generated }) {
			return pgerr.New(pgerr.InvalidObjectDefinition, "cannot use generated column in partition key")
		}
		p.Keys = append(p.Keys, key)
	}
	t.Partitioning = p
	return nil
}

// checkPartitionedKey sees that each partition can enforce a unique index by itself.
func checkPartitionedKey(r *catalog.Relation, x *catalog.Index) error {
	if r.Partitioning == nil || !x.Unique {
		return nil
	}
	for _, key := range r.Partitioning.Keys {
		if key.Column == 0 || !slices.ContainsFunc(x.Keys, func(k catalog.IndexKey) bool { return k.Column == key.Column }) {
			return pgerr.New(pgerr.FeatureNotSupported, "unique constraint on partitioned table must include all partitioning columns")
		}
	}
	return nil
}

// inheritColumns begins CREATE TABLE … PARTITION OF, and returns the parent.
func (s *Session) inheritColumns(ctx context.Context, t *draft, name *pg.RangeVar) (*catalog.Relation, error) {
	parent, err := s.lockRelation(ctx, name, exclusive, s.owns)
	switch {
	case err != nil:
		return nil, err
	case !parent.IsTable():
		return nil, wrongKind(parent.Name, "table")
	case parent.Partitioning == nil:
		return nil, pgerr.New(pgerr.InvalidObjectDefinition, "%q is not partitioned", parent.Name)
	}
	if err := s.checkIdle(parent, "CREATE TABLE .. PARTITION OF"); err != nil {
		return nil, err
	}
	return parent, s.copyColumns(ctx, t, parent, likeDefaults|likeGenerated|likeStorage)
}

func (s *Session) defineBounds(ctx context.Context, parent *catalog.Relation, nodes []*pg.Node, isRange bool) ([]catalog.Bound, error) {
	keys := parent.Partitioning.Keys
	if isRange && len(nodes) != len(keys) {
		return nil, pgerr.New(pgerr.InvalidTableDefinition, "FROM and TO must specify exactly one value per partitioning column")
	}
	var bounds []catalog.Bound
	for i, node := range nodes {
		key, b := keys[i%len(keys)], catalog.Bound{}
		if fields := catalog.Strings(node.GetColumnRef().GetFields()); isRange && len(fields) == 1 {
			b.Infinite = map[string]int{"minvalue": -1, "maxvalue": 1}[fields[0]]
		}
		if i > 0 && bounds[len(bounds)-1].Infinite != 0 && bounds[len(bounds)-1].Infinite != b.Infinite {
			return nil, pgerr.New(pgerr.DatatypeMismatch, "every bound following MINVALUE or MAXVALUE must be the same")
		}
		if b.Infinite == 0 {
			typmod := types.NoTypmod
			if key.Column != 0 {
				typmod = parent.Columns[key.Column-1].Typmod
			}
			bound, err := s.sql.Expr(ctx, node, deparse.Place{Kind: deparse.PartitionBound, Type: key.Type, Typmod: typmod, Column: key.Name})
			if err != nil {
				return nil, err
			}
			value, err := s.evaluate(ctx, parent, bound.Store().SQL, key.Type, typmod)
			switch {
			case err != nil:
				return nil, err
			case !value.IsNull():
				b.Value = key.Type.AppendStored([]byte{}, value)
			case isRange:
				return nil, pgerr.New(pgerr.InvalidObjectDefinition, "cannot specify NULL in range bound")
			}
		}
		same := func(other catalog.Bound) bool {
			return bytes.Equal(other.Value, b.Value) && (other.Value == nil) == (b.Value == nil)
		}
		if isRange || !slices.ContainsFunc(bounds, same) {
			bounds = append(bounds, b)
		}
	}
	return bounds, nil
}

func (s *Session) definePartition(ctx context.Context, parent *catalog.Relation, n *pg.PartitionBoundSpec) (p *catalog.Partition, err error) {
	p = &catalog.Partition{Of: parent.OID, Default: n.IsDefault}
	switch strategy := parent.Partitioning.Strategy; {
	case n.IsDefault && strategy == 'h':
		err = pgerr.New(pgerr.InvalidTableDefinition, "a hash-partitioned table may not have a default partition")
	case n.IsDefault:
	case n.Strategy != string(strategy):
		err = pgerr.New(pgerr.InvalidTableDefinition, "invalid bound specification for a partition of %q", parent.Name)
	case strategy == 'l':
		p.In, err = s.defineBounds(ctx, parent, n.Listdatums, false)
	case strategy == 'r':
		if p.From, err = s.defineBounds(ctx, parent, n.Lowerdatums, true); err == nil {
			p.To, err = s.defineBounds(ctx, parent, n.Upperdatums, true)
		}
	case n.Modulus <= 0 || n.Remainder >= n.Modulus:
		err = pgerr.New(pgerr.InvalidTableDefinition, "the modulus of a hash partition must be greater than zero, and than the remainder")
	default:
		p.Modulus, p.Remainder = int(n.Modulus), int(n.Remainder)
	}
	return p, err
}

// checkBounds refuses a partition that is empty, or overlaps another.
func (s *Session) checkBounds(parent *catalog.Relation, name string, p *catalog.Partition) (err error) {
	key := func(bounds ...catalog.Bound) string {
		encoded, failure := table.BoundKey(parent.Partitioning.Keys, bounds)
		err = cmp.Or(err, failure)
		return string(encoded)
	}
	if p.From != nil && key(p.From...) >= key(p.To...) {
		return pgerr.New(pgerr.InvalidObjectDefinition, "empty range bound specified for partition %q", name)
	}
	listed := map[string]bool{}
	for _, b := range p.In {
		listed[key(b)] = true
	}
	for _, sibling := range s.view.Partitions(parent.OID) {
		q := sibling.Partition
		overlaps := p.Default && q.Default || slices.ContainsFunc(q.In, func(b catalog.Bound) bool { return listed[key(b)] }) ||
			p.From != nil && q.From != nil && key(p.From...) < key(q.To...) && key(q.From...) < key(p.To...)
		if least := min(p.Modulus, q.Modulus); least > 0 {
			if max(p.Modulus, q.Modulus)%least != 0 {
				return pgerr.New(pgerr.InvalidObjectDefinition, "every hash partition modulus must be a factor of the next larger modulus")
			}
			overlaps = p.Remainder%least == q.Remainder%least
		}
		if overlaps {
			return pgerr.New(pgerr.InvalidObjectDefinition, "partition %q would overlap partition %q", name, sibling.Name)
		}
	}
	return err
}

// attach makes t a partition of a table whose columns it has, and checks its rows and those of the default partition.
func (s *Session) attach(ctx context.Context, parent *catalog.Relation, t *draft, bound *pg.PartitionBoundSpec) (err error) {
	if (parent.Persistence == catalog.Temporary) != (t.Persistence == catalog.Temporary) {
		return pgerr.New(pgerr.WrongObjectType, "a partition must be temporary if and only if its parent %q is", parent.Name)
	}
	if t.Partition, err = s.definePartition(ctx, parent, bound); err != nil {
		return err
	}
	if err := s.checkBounds(parent, t.Name, t.Partition); err != nil {
		return err
	}
	if err := s.inherit(ctx, parent, t); err != nil {
		return err
	}
	for _, sibling := range s.view.Partitions(parent.OID) {
		if sibling.OID == t.OID && !t.empty || sibling.OID != t.OID && sibling.Partition.Default {
			if err := s.validatePartition(ctx, sibling); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Session) validatePartition(ctx context.Context, partition *catalog.Relation) error {
	for _, r := range s.view.WithPartitions(partition) {
		r, err := lockObject(ctx, s, r, exclusive)
		if err != nil {
			return err
		}
		belongs, err := s.tables.PartitionTest(ctx, r)
		if err != nil {
			return err
		}
		err = s.tables.Each(ctx, r, func(_ []byte, row []types.Value) error {
			if ok, err := belongs(row); ok || err != nil {
				return err
			}
			return s.tables.Violation(r, "", pgerr.CheckViolation, "partition constraint of relation %q would be violated by some row", r.Name)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// bequeath stores a table, and gives the partitions under it the indexes, constraints and triggers that they lack.
func (s *Session) bequeath(ctx context.Context, t *draft) error {
	if err := s.store(ctx, t); err != nil || t.Partitioning == nil {
		return err
	}
	return s.eachPartition(ctx, t.OID, func(partition *catalog.Relation) error {
		return s.alter(ctx, partition, func(child *draft) error { return s.inherit(ctx, t.Relation, child) })
	})
}

// inherit gives a partition a counterpart of each part of its parent: one like it that it has, or a copy.
func (s *Session) inherit(ctx context.Context, parent *catalog.Relation, t *draft) error {
	m := mapping{parent, t.Relation}
	for _, from := range parent.LiveColumns() {
		if c := t.Column(from.Name); from.Identity != 0 {
			c.Identity, c.Default, c.DefaultOID = from.Identity, from.Default, 0
		}
	}
	for _, x := range parent.Indexes {
		if t.IndexUnder(x.OID) != nil {
			continue
		}
		own := first(t.Indexes, func(own *catalog.Index) bool { return own.Parent == 0 && m.serves(own, x) })
		if own == nil {
			var c *catalog.Constraint
			own, c = m.index(x)
			if err := s.addIndex(ctx, t, own, c); err != nil {
				return err
			}
		}
		m.adopt(own, x)
	}
	for _, from := range parent.Constraints {
		if err := s.inheritConstraint(ctx, m, t, from); err != nil {
			return err
		}
	}
	for _, from := range parent.Triggers {
		if from.ForEachRow && first(t.Triggers, func(own *catalog.Trigger) bool { return own.Parent == from.OID }) == nil {
			own := *from
			own.Parent, own.Comment, own.Columns, own.When = from.OID, "", m.columns(from.Columns), m.expr(from.When)
			if err := s.addTrigger(ctx, t, &own, false); err != nil {
				return err
			}
		}
	}
	return s.bequeath(ctx, t)
}

func sqlOf(e *catalog.Expr) string {
	if e == nil {
		return ""
	}
	return e.SQL
}

// serves reports whether an index of m.to is like one of m.from.
func (m mapping) serves(own, x *catalog.Index) bool {
	want, constraint := m.index(x)
	return !own.Invalid && own.Method == want.Method && own.Unique == want.Unique && own.Primary == want.Primary && own.NullsNotDistinct == want.NullsNotDistinct &&
		own.Deferrable == want.Deferrable && slices.Equal(own.Include, want.Include) && sqlOf(own.Predicate) == sqlOf(want.Predicate) &&
		(constraint == nil || m.to.IndexConstraint(own.OID) != nil) && slices.EqualFunc(own.Keys, want.Keys, func(a, b catalog.IndexKey) bool {
		return a.Column == b.Column && sqlOf(a.Expr) == sqlOf(b.Expr) && a.Order == b.Order && a.Opclass == b.Opclass
	})
}

// adopt puts an index of m.to, and its constraint, under those of m.from.
func (m mapping) adopt(own, x *catalog.Index) {
	own.Parent = x.OID
	if c := m.from.IndexConstraint(x.OID); c != nil {
		m.to.IndexConstraint(own.OID).Parent = c.OID
	}
}

func (s *Session) inheritConstraint(ctx context.Context, m mapping, t *draft, from *catalog.Constraint) error {
	if from.Kind != catalog.Check && from.Kind != catalog.ForeignKey || first(t.Constraints, func(c *catalog.Constraint) bool { return c.Parent == from.OID }) != nil {
		return nil
	}
	want := m.constraint(from)
	own := first(t.Constraints, func(c *catalog.Constraint) bool {
		if want.Kind == catalog.Check {
			return c.Name == want.Name && sqlOf(c.Check) == want.Check.SQL
		}
		return c.Parent == 0 && !c.NotValid && c.Index == want.Index && slices.Equal(c.Columns, want.Columns) && reflect.DeepEqual(c.References, want.References)
	})
	switch want.Parent = from.OID; {
	case own != nil:
		own.Parent = from.OID
		return nil
	case want.Kind == catalog.Check:
		return s.addCheck(ctx, t, want)
	case t.Constraint(want.Name) != nil:
		want.Name = s.constraintName(t, "", want.Columns, "fkey")
	}
	if err := s.view.Lock(ctx, want.References.Table, txn.ShareRowExclusive, txn.Block); err != nil {
		return err
	}
	return s.addForeignKey(ctx, t, want)
}

func (s *Session) attachPartition(ctx context.Context, parent *draft, cmd *pg.AlterTableCmd) error {
	n := cmd.Def.GetPartitionCmd()
	r, err := s.lockRelation(ctx, n.Name, exclusive, s.owns)
	switch {
	case err != nil:
		return err
	case !r.IsTable():
		return wrongAction(cmd, r.Name)
	case r.Partition != nil:
		return pgerr.New(pgerr.WrongObjectType, "%q is already a partition", r.Name)
	case first(s.view.WithPartitions(r), func(under *catalog.Relation) bool { return under.OID == parent.OID }) != nil:
		return pgerr.New(pgerr.DuplicateTable, "circular inheritance not allowed")
	}
	if err := checkAttachable(parent.Relation, r); err != nil {
		return err
	}
	for _, under := range s.view.WithPartitions(r) {
		if keys := parent.ForeignKeysTo(under.OID); len(keys) > 0 {
			return pgerr.New(pgerr.FeatureNotSupported, "cannot attach table %q as a partition because it is referenced by foreign key %q", under.Name, keys[0].Name)
		}
	}
	return s.alter(ctx, r, func(t *draft) error { return s.attach(ctx, parent.Relation, t, n.Bound) })
}

func checkAttachable(parent, r *catalog.Relation) error {
	mismatch := func(format string, args ...any) error { return pgerr.New(pgerr.DatatypeMismatch, format, args...) }
	for _, c := range r.LiveColumns() {
		switch from := parent.Column(c.Name); {
		case from == nil:
			return mismatch("table %q contains column %q not found in parent %q", r.Name, c.Name, parent.Name)
		case c.Identity != 0:
			return pgerr.New(pgerr.ObjectNotInPrerequisiteState, "table %q being attached contains an identity column %q", r.Name, c.Name)
		case c.TypeOID != from.TypeOID || c.Typmod != from.Typmod:
			return mismatch("child table %q has different type for column %q", r.Name, c.Name)
		case c.Collated() != from.Collated():
			return pgerr.New(pgerr.CollationMismatch, "child table %q has different collation for column %q", r.Name, c.Name)
		case from.NotNull && !c.NotNull:
			return mismatch("column %q in child table must be marked NOT NULL", c.Name)
		case from.Generated != c.Generated:
			return mismatch("column %q must be generated in both the parent and the child table, or in neither", c.Name)
		}
	}
	if c := first(parent.LiveColumns(), func(c *catalog.Column) bool { return r.Column(c.Name) == nil }); c != nil {
		return mismatch("child table is missing column %q", c.Name)
	}
	if t := first(r.Triggers, func(t *catalog.Trigger) bool { return t.ForEachRow && t.OldTable+t.NewTable != "" }); t != nil {
		return pgerr.New(pgerr.FeatureNotSupported, "trigger %q prevents table %q from becoming a partition", t.Name, r.Name)
	}
	for _, c := range parent.Constraints {
		if own := r.Constraint(c.Name); c.Check != nil && (own == nil || sqlOf(own.Check) != c.Check.SQL) {
			return mismatch("child table is missing constraint %q", c.Name)
		}
	}
	return nil
}

func (s *Session) detachPartition(ctx context.Context, parent *draft, cmd *pg.AlterTableCmd) error {
	n := cmd.Def.GetPartitionCmd()
	if n.Concurrent {
		if err := s.alone("ALTER TABLE ... DETACH CONCURRENTLY"); err != nil {
			return err
		}
		if slices.ContainsFunc(s.view.Partitions(parent.OID), func(r *catalog.Relation) bool { return r.Partition.Default }) {
			return pgerr.New(pgerr.ObjectNotInPrerequisiteState, "cannot detach partitions concurrently when a default partition exists")
		}
	}
	r, err := s.lockRelation(ctx, n.Name, exclusive, anyone)
	if err != nil {
		return err
	}
	if r.Partition == nil || r.Partition.Of != parent.OID {
		return pgerr.New(pgerr.UndefinedTable, "relation %q is not a partition of relation %q", r.Name, parent.Name)
	}
	var triggers []catalog.Ref
	for _, t := range r.Triggers {
		if t.Parent != 0 {
			triggers = append(triggers, catalog.Ref{OID: t.OID})
		}
	}
	if err := s.drop(ctx, triggers, pg.DropBehavior_DROP_RESTRICT); err != nil {
		return err
	}
	for _, under := range s.view.WithPartitions(r) {
		err := update(ctx, s, under, func(t *catalog.Relation) error {
			for _, c := range t.Columns {
				if c.Identity != 0 {
					c.Identity, c.Default = 0, nil
				}
			}
			if t.OID == r.OID {
				orphan(t)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return s.recheckReferences(ctx, parent.Relation)
}

// recheckReferences checks the foreign keys to a partitioned table, and to those above it, after it has lost rows.
func (s *Session) recheckReferences(ctx context.Context, r *catalog.Relation) error {
	for _, parent := range s.view.Lineage(r) {
		for _, child := range s.view.Referencing(parent.OID) {
			child, err := lockObject(ctx, s, child, txn.ShareRowExclusive)
			if err != nil {
				return err
			}
			for _, c := range child.ForeignKeysTo(parent.OID) {
				if child.Storage != 0 && !c.NotValid {
					if err := s.tables.ValidateForeignKey(ctx, child, c); err != nil {
						return err
					}
				}
			}
		}
	}
	return nil
}

func orphan(t *catalog.Relation) {
	t.Partition = nil
	for _, x := range t.Indexes {
		x.Parent = 0
	}
	for _, c := range t.Constraints {
		c.Parent = 0
	}
}

// attachIndex is ALTER INDEX … ATTACH PARTITION.
func (s *Session) attachIndex(ctx context.Context, parent *catalog.Relation, x *catalog.Index, name *pg.RangeVar) error {
	oid, err := s.lockAltered(ctx, name, pg.ObjectType_OBJECT_INDEX, exclusive)
	if err != nil {
		return err
	}
	r, _ := s.view.IndexByOID(oid)
	return update(ctx, s, r, func(r *catalog.Relation) error {
		own, m := r.Index(oid), mapping{parent, r}
		switch {
		case own.Parent == x.OID:
		case r.Partition == nil || r.Partition.Of != parent.OID || own.Parent != 0 || r.IndexUnder(x.OID) != nil:
			return pgerr.New(pgerr.ObjectNotInPrerequisiteState, "cannot attach index %q as a partition of index %q", own.Name, x.Name)
		case !m.serves(own, x):
			return pgerr.New(pgerr.InvalidObjectDefinition, "cannot attach index %q as a partition of index %q", own.Name, x.Name).
				WithDetail("The index definitions do not match.")
		}
		m.adopt(own, x)
		return nil
	})
}

// eachPartition locks the partitions of a table, and calls visit with each.
func (s *Session) eachPartition(ctx context.Context, table catalog.OID, visit func(*catalog.Relation) error) error {
	for _, partition := range s.view.Partitions(table) {
		partition, err := lockObject(ctx, s, partition, exclusive)
		if err != nil {
			return err
		}
		if err := visit(partition); err != nil {
			return err
		}
	}
	return nil
}

// followColumn gives a partition its parent's new column.
func (s *Session) followColumn(ctx context.Context, parent *catalog.Relation, t *draft, name string) error {
	from := parent.Column(name)
	c := *from
	c.ACL, c.DefaultOID, c.Default, c.Required = nil, 0, nil, namedLike(c.Required)
	if err := s.appendColumn(t.Relation, &c); err != nil {
		return err
	}
	if c.Default = (mapping{parent, t.Relation}).expr(from.Default); from.DefaultOID != 0 {
		if err := s.newOIDs(ctx, &c.DefaultOID); err != nil {
			return err
		}
	}
	return s.fillColumn(ctx, t, &c)
}

// How an action on a partitioned table reaches its partitions.
type reach uint8

const (
	// reachNone actions are the table's own.
	reachNone reach = iota
	// reachRepeated actions are repeated on the partitions, unless the statement says ONLY.
	reachRepeated
	// reachRequired actions must be repeated, and cannot be applied to a partition by itself.
	reachRequired
	// reachCopied actions add something of which the partitions get copies, unless the statement says ONLY.
	reachCopied
)

// checkReach refuses an action that would make a partition and its parent differ.
func (s *Session) checkReach(r *catalog.Relation, cmd *pg.AlterTableCmd, recurse bool) error {
	reach, kind := formOf(cmd).reach, cmd.Def.GetConstraint().GetContype()
	nullable := func(partition *catalog.Relation) bool {
		return partition.Column(cmd.Name) != nil && !partition.Column(cmd.Name).NotNull
	}
	// A key may be added to the parent alone, and completed by attaching an index of each partition.
	needed := reach == reachRequired || reach == reachCopied && kind != pg.ConstrType_CONSTR_PRIMARY && kind != pg.ConstrType_CONSTR_UNIQUE
	switch {
	case reach == reachRequired && r.Partition != nil && cmd.Subtype == pg.AlterTableType_AT_AddColumn:
		return pgerr.New(pgerr.WrongObjectType, "cannot add column to a partition")
	case reach == reachRequired && r.Partition != nil:
		return pgerr.New(pgerr.InvalidTableDefinition, "cannot alter inherited column %q", cmd.Name)
	case cmd.Subtype == pg.AlterTableType_AT_SetNotNull && !recurse && slices.ContainsFunc(s.view.WithPartitions(r)[1:], nullable):
		return pgerr.New(pgerr.InvalidTableDefinition, "constraint must be added to child tables too")
	case kind == pg.ConstrType_CONSTR_FOREIGN && reach == reachCopied && !recurse && r.Partitioning != nil:
		return pgerr.New(pgerr.WrongObjectType, "cannot use ONLY for foreign key on partitioned table %q", r.Name)
	case needed && !recurse && len(s.view.Partitions(r.OID)) > 0:
		return pgerr.New(pgerr.InvalidTableDefinition, "the change must be made to the partitions of %q too", r.Name)
	}
	return nil
}
