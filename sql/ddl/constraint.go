package ddl

import (
	"context"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/deparse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// addConstraints adds the constraints of one definition. Foreign keys come
// last, after the copies too, as they may refer to the table's own keys.
func (s *Session) addConstraints(ctx context.Context, t *draft, nodes []*pg.Constraint, copies ...func() error) error {
	var keys, foreign []*pg.Constraint
	for _, n := range nodes {
		if t.Foreign != nil && n.Contype != pg.ConstrType_CONSTR_CHECK {
			return pgerr.Unsupported("a key on a foreign table")
		}
		switch n.Contype {
		case pg.ConstrType_CONSTR_CHECK:
			if err := s.defineCheck(ctx, t, n); err != nil {
				return err
			}
		case pg.ConstrType_CONSTR_PRIMARY:
			keys = slices.Insert(keys, 0, n)
		case pg.ConstrType_CONSTR_UNIQUE:
			keys = append(keys, n)
		case pg.ConstrType_CONSTR_FOREIGN:
			foreign = append(foreign, n)
		default:
			return pgerr.Unsupported("an exclusion constraint")
		}
	}
	for i, n := range keys {
		same := func(other *pg.Constraint) bool { return sameKey(n, other) }
		if n.Contype == pg.ConstrType_CONSTR_UNIQUE && slices.ContainsFunc(keys[:i], same) {
			continue
		}
		name := ""
		if named := first(keys[i:], func(other *pg.Constraint) bool { return same(other) && other.Conname != "" }); named != nil {
			name = named.Conname
		}
		if err := s.defineKey(ctx, t, n, name); err != nil {
			return err
		}
	}
	for _, add := range copies {
		if err := add(); err != nil {
			return err
		}
	}
	for _, n := range foreign {
		if err := s.defineForeignKey(ctx, t, n); err != nil {
			return err
		}
	}
	return nil
}

func sameKey(a, b *pg.Constraint) bool {
	return slices.Equal(catalog.Strings(a.Keys), catalog.Strings(b.Keys)) && slices.Equal(catalog.Strings(a.Including), catalog.Strings(b.Including)) &&
		a.Deferrable == b.Deferrable && a.Initdeferred == b.Initdeferred && a.NullsNotDistinct == b.NullsNotDistinct
}

// appendConstraint adds a constraint that has a name.
func (s *Session) appendConstraint(ctx context.Context, t *draft, c *catalog.Constraint) error {
	if constraintOf(t.Relation, c.Name) != nil {
		return duplicateConstraint(t.Relation, c.Name)
	}
	t.Constraints, c.Triggers = append(t.Constraints, c), nil
	if c.References != nil {
		c.Triggers = make([]catalog.OID, 4)
	} else if c.Deferrable {
		c.Triggers = make([]catalog.OID, 1)
	}
	for i := range c.Triggers {
		if err := s.newOIDs(ctx, &c.Triggers[i]); err != nil {
			return err
		}
	}
	return s.newOIDs(ctx, &c.OID)
}

func duplicateConstraint(object catalog.Object, name string) error {
	return pgerr.New(pgerr.DuplicateObject, "constraint %q for %s %q already exists", name, object.Noun(), object.Head().Name)
}

func (s *Session) constraintName(t *draft, given string, columns []int, label string) string {
	if given != "" {
		return given
	}
	return freeName(t.Name, columnNames(t.Relation, columns), label, func(name string) bool {
		return s.constraintNameTaken(t.Parent, t.Constraints, name)
	})
}

func (s *Session) defineCheck(ctx context.Context, t *draft, n *pg.Constraint) error {
	bound, err := s.sql.Expr(ctx, n.RawExpr, deparse.Condition(deparse.Check, t.Relation))
	if err != nil {
		return err
	}
	c := &catalog.Constraint{Kind: catalog.Check, Check: bound.Store(), NotValid: n.SkipValidation && !t.empty, NoInherit: n.IsNoInherit}
	var named []int
	if c.Columns = usedColumns(t.Relation, c.Check); len(c.Columns) == 1 {
		named = c.Columns
	}
	c.Name = s.constraintName(t, n.Conname, named, "check")
	if own := t.Constraint(c.Name); own != nil && own.Parent != 0 && sqlOf(own.Check) == c.Check.SQL {
		s.notice(pgerr.SuccessfulCompletion, "merging constraint %q with inherited definition", c.Name)
		return nil
	}
	return s.addCheck(ctx, t, c)
}

func (s *Session) addCheck(ctx context.Context, t *draft, c *catalog.Constraint) error {
	if c.NoInherit && t.Partitioning != nil {
		return pgerr.New(pgerr.InvalidTableDefinition, "cannot add NO INHERIT constraint to partitioned table %q", t.Name)
	}
	if err := s.appendConstraint(ctx, t, c); err != nil || c.NotValid {
		return err
	}
	return s.validate(ctx, t, nil, c)
}

// defineKey adds a primary key or a unique constraint.
func (s *Session) defineKey(ctx context.Context, t *draft, n *pg.Constraint, name string) error {
	c := &catalog.Constraint{Kind: catalog.Unique, Deferrable: n.Deferrable, InitiallyDeferred: n.Initdeferred}
	if n.Contype == pg.ConstrType_CONSTR_PRIMARY {
		c.Kind = catalog.PrimaryKey
	}
	if n.Indexname != "" {
		return s.adoptIndex(ctx, t, n, c)
	}
	x, err := s.keyIndex(ctx, t.Relation, n, name)
	if err != nil {
		return err
	}
	return s.addIndex(ctx, t, x, c)
}

// keyIndex returns the index that a primary key or a unique constraint needs.
func (s *Session) keyIndex(ctx context.Context, r *catalog.Relation, n *pg.Constraint, name string) (*catalog.Index, error) {
	stmt := &pg.IndexStmt{
		Idxname: name, AccessMethod: "btree", TableSpace: n.Indexspace, Options: n.Options, Unique: true, NullsNotDistinct: n.NullsNotDistinct,
	}
	elements := func(names []string) (list []*pg.Node) {
		for _, name := range names {
			list = append(list, &pg.Node{Node: &pg.Node_IndexElem{IndexElem: &pg.IndexElem{Name: name}}})
		}
		return list
	}
	names := catalog.Strings(n.Keys)
	for i, name := range names {
		if slices.Contains(names[:i], name) {
			return nil, pgerr.New(pgerr.DuplicateColumn, "column %q appears twice in a primary key or unique constraint", name)
		}
	}
	stmt.IndexParams, stmt.IndexIncludingParams = elements(names), elements(catalog.Strings(n.Including))
	return s.defineIndex(ctx, r, stmt)
}

// adoptIndex makes a constraint of an existing index, for USING INDEX.
func (s *Session) adoptIndex(ctx context.Context, t *draft, n *pg.Constraint, c *catalog.Constraint) error {
	x := first(t.Indexes, func(x *catalog.Index) bool { return x.Name == n.Indexname })
	odd := func(k catalog.IndexKey) bool {
		return k.Expr != nil || k.Desc || k.NullsFirst || k.Opclass != "" || k.Collation != t.Columns[k.Column-1].Collation
	}
	switch {
	case t.empty:
		return pgerr.New(pgerr.FeatureNotSupported, "cannot use an existing index in CREATE TABLE")
	case t.Partitioning != nil:
		return pgerr.Unsupported("ADD CONSTRAINT USING INDEX on a partitioned table")
	case x == nil && s.view.Lookup(catalog.Relations, t.Parent, n.Indexname) != 0:
		return pgerr.New(pgerr.ObjectNotInPrerequisiteState, "index %q does not belong to table %q", n.Indexname, t.Name)
	case x == nil:
		return pgerr.New(pgerr.UndefinedObject, "index %q does not exist", n.Indexname)
	case t.IndexConstraint(x.OID) != nil:
		return pgerr.New(pgerr.ObjectNotInPrerequisiteState, "index %q is already associated with a constraint", x.Name)
	case x.Invalid:
		return pgerr.New(pgerr.ObjectNotInPrerequisiteState, "index %q is not valid", x.Name)
	case !x.Unique || x.Predicate != nil || slices.ContainsFunc(x.Keys, odd):
		return pgerr.New(pgerr.WrongObjectType, "index %q is not a plain unique index", x.Name).
			WithDetail("Cannot create a primary key or unique constraint using such an index.")
	case x.NullsNotDistinct && c.Kind == catalog.PrimaryKey:
		return pgerr.New(pgerr.InvalidTableDefinition, "primary keys cannot use NULLS NOT DISTINCT indexes")
	case n.Conname != "" && n.Conname != x.Name:
		if err := s.reserve(ctx, catalog.Relations, t.Parent, n.Conname); err != nil {
			return err
		}
		s.notice(pgerr.SuccessfulCompletion, "ALTER TABLE / ADD CONSTRAINT USING INDEX will rename index %q to %q", x.Name, n.Conname)
		x.Name = n.Conname
	}
	if err := s.constrainIndex(ctx, t, x, c); err != nil || !x.Primary && !x.Deferrable {
		return err
	}
	return s.fillIndex(ctx, t, x)
}

// constrainIndex makes c the constraint of x.
func (s *Session) constrainIndex(ctx context.Context, t *draft, x *catalog.Index, c *catalog.Constraint) error {
	if c.Kind == catalog.PrimaryKey && t.PrimaryKey() != nil {
		return pgerr.New(pgerr.InvalidTableDefinition, "multiple primary keys for table %q are not allowed", t.Name)
	}
	x.Primary, x.Deferrable = c.Kind == catalog.PrimaryKey, c.Deferrable
	c.Name, c.Index, c.Columns = x.Name, x.OID, nil
	for _, key := range x.Keys {
		c.Columns = append(c.Columns, key.Column)
		if x.Primary {
			t.Columns[key.Column-1].NotNull = true
		}
	}
	return s.appendConstraint(ctx, t, c)
}

func (s *Session) defineForeignKey(ctx context.Context, t *draft, n *pg.Constraint) error {
	parent, err := s.lockRelation(ctx, n.Pktable, txn.ShareRowExclusive, anyone)
	if err != nil {
		return err
	}
	if parent.OID == t.OID {
		parent = t.Relation
	}
	if err := checkReferable(t.Relation, parent); err != nil {
		return err
	}
	references := &catalog.Reference{
		Table: parent.OID, OnUpdate: catalog.Action(n.FkUpdAction[0]), OnDelete: catalog.Action(n.FkDelAction[0]), MatchFull: n.FkMatchtype == "f",
	}
	c := &catalog.Constraint{
		Kind: catalog.ForeignKey, References: references,
		Deferrable: n.Deferrable, InitiallyDeferred: n.Initdeferred, NotValid: n.SkipValidation && !t.empty,
	}
	if c.Columns, err = columnNumbers(t.Relation, n.FkAttrs); err != nil {
		return err
	}
	if references.SetColumns, err = columnNumbers(t.Relation, n.FkDelSetCols); err != nil {
		return err
	}
	if references.Columns, err = columnNumbers(parent, n.PkAttrs); err != nil {
		return err
	}
	x, err := referencedIndex(parent, references)
	if err != nil {
		return err
	}
	if !s.view.IndexComplete(parent, x) {
		return pgerr.New(pgerr.InvalidForeignKey, "index %q is not valid on all partitions of table %q", x.Name, parent.Name)
	}
	for _, partition := range s.view.WithPartitions(parent) {
		if err := s.view.Lock(ctx, partition.OID, txn.ShareRowExclusive, txn.Block); err != nil {
			return err
		}
	}
	if err := s.view.CheckColumns(s.view.User(), parent, catalog.References, references.Columns); err != nil {
		return err
	}
	c.Index, c.Name = x.OID, s.constraintName(t, n.Conname, c.Columns, "fkey")
	if err := s.checkForeignKey(t.Relation, parent, c); err != nil {
		return err
	}
	return s.addForeignKey(ctx, t, c)
}

func (s *Session) addForeignKey(ctx context.Context, t *draft, c *catalog.Constraint) error {
	if err := s.appendConstraint(ctx, t, c); err != nil || c.NotValid {
		return err
	}
	return s.validateForeignKey(ctx, t, c)
}

func (s *Session) validateForeignKey(ctx context.Context, t *draft, c *catalog.Constraint) error {
	if t.empty || t.Storage == 0 {
		return nil
	}
	if err := s.store(ctx, t); err != nil {
		return err
	}
	return s.tables.ValidateForeignKey(ctx, t.Relation, c)
}

func checkReferable(child, parent *catalog.Relation) error {
	switch {
	case !parent.IsTable():
		return pgerr.New(pgerr.WrongObjectType, "referenced relation %q is not a table", parent.Name)
	case parent.OID < catalog.FirstUserOID:
		return pgerr.New(pgerr.InsufficientPrivilege, "permission denied: %q is a system catalog", parent.Name)
	case parent.Persistence != child.Persistence && (child.Persistence != catalog.Unlogged || parent.Persistence != catalog.Permanent):
		return pgerr.New(pgerr.InvalidTableDefinition, "constraints on table %q cannot refer to table %q, which differs in being temporary or unlogged", child.Name, parent.Name)
	}
	return nil
}

// referencedIndex finds the parent's unique index, and fills in its columns if the foreign key names none.
func referencedIndex(parent *catalog.Relation, references *catalog.Reference) (*catalog.Index, error) {
	if references.Columns == nil {
		primary := parent.PrimaryKey()
		if primary == nil {
			return nil, pgerr.New(pgerr.UndefinedObject, "there is no primary key for referenced table %q", parent.Name)
		}
		references.Columns = parent.IndexConstraint(primary.OID).Columns
	}
	wanted := slices.Sorted(slices.Values(references.Columns))
	if len(slices.Compact(slices.Clone(wanted))) < len(wanted) {
		return nil, pgerr.New(pgerr.InvalidForeignKey, "foreign key referenced-columns list must not contain duplicates")
	}
	err := pgerr.New(pgerr.InvalidForeignKey, "there is no unique constraint matching given keys for referenced table %q", parent.Name)
	for _, x := range parent.Indexes {
		var columns []int
		for _, key := range x.Keys {
			columns = append(columns, key.Column)
		}
		if slices.Sort(columns); !x.Unique || x.Invalid || x.Predicate != nil || !slices.Equal(columns, wanted) {
			continue
		}
		if !x.Deferrable {
			return x, nil
		}
		err = pgerr.New(pgerr.ObjectNotInPrerequisiteState, "cannot use a deferrable unique constraint for referenced table %q", parent.Name)
	}
	return nil, err
}

func (s *Session) checkForeignKey(child, parent *catalog.Relation, c *catalog.Constraint) error {
	references := c.References
	if len(c.Columns) != len(references.Columns) {
		return pgerr.New(pgerr.InvalidForeignKey, "number of referencing and referenced columns for foreign key disagree")
	}
	for _, num := range references.SetColumns {
		if !slices.Contains(c.Columns, num) {
			return pgerr.New(pgerr.InvalidColumnReference, "column %q referenced in ON DELETE SET action must be part of foreign key", child.Columns[num-1].Name)
		}
	}
	assigns := func(a catalog.Action) bool { return a == catalog.SetNull || a == catalog.SetDefault }
	for i, num := range c.Columns {
		from, to := child.Columns[num-1], parent.Columns[references.Columns[i]-1]
		if from.Generated && (assigns(references.OnDelete) || assigns(references.OnUpdate) || references.OnUpdate == catalog.Cascade) {
			return pgerr.New(pgerr.SyntaxError, "invalid action for foreign key constraint containing generated column")
		}
		if !s.comparable(from.Type.Base(), to.Type.Base()) {
			return pgerr.New(pgerr.DatatypeMismatch, "foreign key constraint %q cannot be implemented", c.Name).
				WithDetail("Key columns %q and %q are of incompatible types: %s and %s.", from.Name, to.Name, from.Type, to.Type)
		}
	}
	return nil
}

// comparable reports whether a child's values can be looked up among a parent's.
func (s *Session) comparable(child, parent *types.Type) bool {
	integers := []*types.Type{types.Int2, types.Int4, types.Int8}
	return slices.Contains(integers, child) && slices.Contains(integers, parent) || table.Narrows(child, parent) || s.functions.CanCast(child, parent, builtin.Implicit)
}

func tableConstraint(t *draft, name string) (*catalog.Constraint, error) {
	if c := constraintOf(t.Relation, name); c != nil {
		return c, nil
	}
	return nil, pgerr.New(pgerr.UndefinedObject, "constraint %q of relation %q does not exist", name, t.Name)
}

func (s *Session) validateConstraint(ctx context.Context, t *draft, cmd *pg.AlterTableCmd) error {
	c, err := tableConstraint(t, cmd.Name)
	switch {
	case err != nil:
		return err
	case c.Kind == catalog.PrimaryKey || c.Kind == catalog.Unique:
		return pgerr.New(pgerr.WrongObjectType, "constraint %q of relation %q is not a foreign key or check constraint", c.Name, t.Name)
	case !c.NotValid:
		return nil
	}
	if c.NotValid, c.Pending = false, false; c.Kind == catalog.Check {
		return s.validate(ctx, t, nil, c)
	}
	return s.validateForeignKey(ctx, t, c)
}

func (s *Session) alterConstraint(_ context.Context, t *draft, cmd *pg.AlterTableCmd) error {
	n := cmd.Def.GetConstraint()
	c, err := tableConstraint(t, n.Conname)
	if err != nil {
		return err
	}
	if c.Kind != catalog.ForeignKey {
		return pgerr.New(pgerr.WrongObjectType, "constraint %q of relation %q is not a foreign key constraint", c.Name, t.Name)
	}
	if c.Parent != 0 && !t.inherited {
		return pgerr.New(pgerr.ObjectNotInPrerequisiteState, "cannot alter constraint %q on relation %q", c.Name, t.Name).WithHint("Alter the constraint that it derives from instead.")
	}
	c.Deferrable, c.InitiallyDeferred = n.Deferrable, n.Initdeferred
	return nil
}

func (s *Session) setConstraints(n *pg.ConstraintsSetStmt) error {
	if !s.host.InBlock() {
		s.warn(pgerr.NoActiveSQLTransaction, "SET CONSTRAINTS can only be used in transaction blocks")
	}
	var all []catalog.OID
	for _, node := range n.Constraints {
		name, err := s.view.RangeName(node.GetRangeVar())
		if err != nil {
			return err
		}
		one, err := s.view.Find(catalog.Constraints, name)
		if err != nil {
			return err
		}
		if one == 0 {
			return pgerr.New(pgerr.UndefinedObject, "constraint %q does not exist", name.Name)
		}
		for _, oid := range s.view.Named(catalog.Constraints, s.view.Object(one).Head().Parent, name.Name) {
			r, ok := s.view.Object(oid).(*catalog.Relation)
			if n.Deferred && (!ok || r.Constraint(name.Name) != nil && !r.Constraint(name.Name).Deferrable) {
				return pgerr.New(pgerr.WrongObjectType, "constraint %q is not deferrable", name.Name)
			}
			all = append(all, oid)
		}
	}
	s.tables.SetConstraints(all, n.Deferred)
	return nil
}
