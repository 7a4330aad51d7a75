package ddl

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/ddl/option"
	"github.com/spandreldb/spandrel/sql/deparse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// onColumn makes a form's function of one that takes the column that the action names.
func onColumn(apply func(*Session, context.Context, *draft, *catalog.Column, *pg.AlterTableCmd) error) func(*Session, context.Context, *draft, *pg.AlterTableCmd) error {
	return func(s *Session, ctx context.Context, t *draft, cmd *pg.AlterTableCmd) error {
		c, err := columnNamed(t.Relation, cmd.Name)
		if err != nil {
			return err
		}
		return apply(s, ctx, t, c, cmd)
	}
}

func (s *Session) addColumn(ctx context.Context, t *draft, cmd *pg.AlterTableCmd) error {
	def := cmd.Def.GetColumnDef()
	if err := checkColumnName(t.Relation, def.Colname); err != nil {
		return s.skip(cmd.MissingOk, err)
	}
	var later additions
	if err := s.defineColumn(ctx, t, def, &later); err != nil {
		return err
	}
	if err := s.addDefaults(ctx, t, later.defaults); err != nil {
		return err
	}
	if err := s.fillColumn(ctx, t, t.Columns[len(t.Columns)-1]); err != nil {
		return err
	}
	return s.addConstraints(ctx, t, later.constraints)
}

// fillColumn gives the existing rows their value of a new column. If all get the same, none is written.
func (s *Session) fillColumn(ctx context.Context, t *draft, c *catalog.Column) error {
	sql := c.DefaultSQL()
	if t.Storage == 0 {
		return nil
	}
	if sql == "NULL" && c.Type.Domain == nil {
		if !c.NotNull {
			return nil
		}
		return s.validate(ctx, t, []*catalog.Column{c})
	}
	if err := s.checkRowTypeUnused(t.Relation); err != nil {
		return err
	}
	if c.Generated || c.Type.Domain != nil {
		return s.recompute(ctx, t, c, sql)
	}
	bound, err := s.sql.Stored(ctx, sql, deparse.Place{Kind: deparse.Default, Type: c.Type, Typmod: c.Typmod})
	if err != nil {
		return err
	}
	if bound.Expr.Volatile() {
		return s.recompute(ctx, t, c, sql)
	}
	value, err := s.evaluate(ctx, t.Relation, sql, c.Type, c.Typmod)
	if err != nil {
		return err
	}
	if value.IsNull() {
		return s.validate(ctx, t, []*catalog.Column{c})
	}
	c.Missing = c.Type.AppendStored([]byte{}, value)
	return nil
}

// evaluate computes an expression that reads no column.
func (s *Session) evaluate(ctx context.Context, r *catalog.Relation, sql string, to *types.Type, typmod int32) (types.Value, error) {
	value, err := s.tables.Compile(ctx, r, sql, to, typmod)
	if err != nil {
		return types.Null, err
	}
	return value(make([]types.Value, len(r.Columns)))
}

// columnsHolding calls visit for each stored column whose values are or hold values of a type.
func (s *Session) columnsHolding(oid catalog.OID, visit func(*catalog.Relation, *catalog.Column) error) error {
	owner := s.view.Object(oid).Head().OID
	for _, d := range s.view.Dependents(catalog.Ref{OID: owner}) {
		var err error
		switch user := s.view.Object(d.By.OID).(type) {
		case *catalog.Type:
			if user.BaseOID == d.On.OID {
				err = s.columnsHolding(user.OID, visit)
			}
		case *catalog.Relation:
			if d.By.Column == 0 || user.Columns[d.By.Column-1].TypeOID != d.On.OID {
				continue
			}
			if err = s.columnsHolding(user.OID, visit); err == nil && user.Storage != 0 {
				err = visit(user, user.Columns[d.By.Column-1])
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkRowTypeUnused refuses a change that would leave stored values of r's row type behind.
func (s *Session) checkRowTypeUnused(r *catalog.Relation) error {
	for _, d := range s.view.Dependents(catalog.Ref{OID: r.OID}) {
		user, _ := s.view.Object(d.By.OID).(*catalog.Relation)
		var keys []catalog.IndexKey
		if x := cmp.Or(user, &catalog.Relation{}).Index(d.By.OID); x != nil {
			keys = x.Keys
		} else if user != nil && user.Partitioning != nil {
			keys = user.Partitioning.Keys
		}
		if slices.ContainsFunc(keys, func(k catalog.IndexKey) bool { return contains(k.Type, r.RowTypeOID) }) {
			return pgerr.New(pgerr.FeatureNotSupported, "cannot alter %s %q because %s uses its row type", r.Noun(), r.Name, s.view.Describe(d.By))
		}
	}
	return s.columnsHolding(r.OID, func(user *catalog.Relation, c *catalog.Column) error {
		return pgerr.New(pgerr.FeatureNotSupported, `cannot alter %s %q because column "%s.%s" uses its row type`, r.Noun(), r.Name, user.Name, c.Name)
	})
}

func (s *Session) dropColumn(ctx context.Context, t *draft, cmd *pg.AlterTableCmd) error {
	c, err := columnNamed(t.Relation, cmd.Name)
	if err != nil {
		return s.skip(cmd.MissingOk, err)
	}
	if partitionsBy(t.Relation, c.Num) {
		return pgerr.New(pgerr.InvalidTableDefinition, "cannot drop column %q because it is part of the partition key of relation %q", c.Name, t.Name)
	}
	return s.dropFrom(ctx, t, catalog.Ref{OID: t.OID, Column: c.Num}, cmd.Behavior)
}

func columnIs(code pgerr.Code, t *draft, c *catalog.Column, what string) error {
	return pgerr.New(code, "column %q of relation %q %s", c.Name, t.Name, what)
}

func (s *Session) alterDefault(ctx context.Context, t *draft, c *catalog.Column, cmd *pg.AlterTableCmd) error {
	switch {
	case c.Identity != 0:
		return columnIs(pgerr.SyntaxError, t, c, "is an identity column")
	case c.Generated:
		return columnIs(pgerr.SyntaxError, t, c, "is a generated column")
	case cmd.Def == nil:
		c.Default, c.DefaultOID = nil, 0
		return nil
	}
	return s.setDefault(ctx, t.Relation, c, cmd.Def)
}

func (s *Session) setNotNull(ctx context.Context, t *draft, c *catalog.Column, _ *pg.AlterTableCmd) error {
	if c.NotNull {
		return nil
	}
	c.NotNull = true
	return s.validate(ctx, t, []*catalog.Column{c})
}

func (s *Session) dropNotNull(_ context.Context, t *draft, c *catalog.Column, _ *pg.AlterTableCmd) error {
	if c.Identity != 0 {
		return columnIs(pgerr.SyntaxError, t, c, "is an identity column")
	}
	if x := t.PrimaryKey(); x != nil && slices.Contains(t.IndexConstraint(x.OID).Columns, c.Num) {
		return pgerr.New(pgerr.InvalidTableDefinition, "column %q is in a primary key", c.Name)
	}
	if t.Partition != nil && s.view.RelationByOID(t.Partition.Of).Column(c.Name).NotNull {
		return pgerr.New(pgerr.InvalidTableDefinition, "column %q is marked NOT NULL in parent table", c.Name)
	}
	c.NotNull = false
	return nil
}

func (s *Session) setExpression(ctx context.Context, t *draft, c *catalog.Column, cmd *pg.AlterTableCmd) error {
	if !c.Generated {
		return columnIs(pgerr.ObjectNotInPrerequisiteState, t, c, "is not a generated column")
	}
	if err := s.setDefault(ctx, t.Relation, c, cmd.Def); err != nil {
		return err
	}
	return s.recompute(ctx, t, c, c.Default.SQL)
}

// lacks fails, or with IF EXISTS only says so, because a column lacks what an action drops.
func (s *Session) lacks(t *draft, c *catalog.Column, cmd *pg.AlterTableCmd, what string) error {
	err := columnIs(pgerr.ObjectNotInPrerequisiteState, t, c, what)
	if !cmd.MissingOk {
		return err
	}
	s.notice(pgerr.SuccessfulCompletion, "%s, skipping", pgerr.From(err).Message)
	return nil
}

func (s *Session) dropExpression(_ context.Context, t *draft, c *catalog.Column, cmd *pg.AlterTableCmd) error {
	if !c.Generated {
		return s.lacks(t, c, cmd, "is not a stored generated column")
	}
	c.Generated, c.Default, c.DefaultOID = false, nil, 0
	return nil
}

func (s *Session) tuneColumn(_ context.Context, _ *draft, c *catalog.Column, cmd *pg.AlterTableCmd) (err error) {
	const maxTarget = 10000
	switch cmd.Subtype {
	case pg.AlterTableType_AT_SetStorage:
		return setStorage(c, cmd.Def.GetString_().Sval)
	case pg.AlterTableType_AT_SetStatistics:
		switch target := int(cmd.Def.GetInteger().GetIval()); {
		case cmd.Def == nil || target == -1:
			c.StatisticsTarget = nil
		case target < 0:
			return pgerr.New(pgerr.InvalidParameterValue, "statistics target %d is too low", target)
		default:
			c.StatisticsTarget = new(min(target, maxTarget))
		}
		return nil
	}
	c.Options, err = option.OfColumns.Alter(c.Options, cmd)
	return err
}

// alterTypes changes the types of columns. All conversions read the row as it was, in one rewrite.
func (s *Session) alterTypes(ctx context.Context, t *draft, cmds []*pg.AlterTableCmd) error {
	old := s.view.RelationByOID(t.OID)
	if err := s.checkRowTypeUnused(old); err != nil {
		return err
	}
	var changed []*catalog.Column
	var assignments []assignment
	for _, cmd := range cmds {
		c, err := columnNamed(t.Relation, cmd.Name)
		if err != nil {
			return err
		}
		if slices.Contains(changed, c) {
			return pgerr.New(pgerr.FeatureNotSupported, "cannot alter type of column %q twice", c.Name)
		}
		conversion, err := s.retype(ctx, old, t, c, cmd.Def.GetColumnDef())
		if err != nil {
			return err
		}
		if changed = append(changed, c); conversion != "" && t.Storage != 0 {
			value, err := s.tables.Compile(ctx, old, conversion, c.Type, c.Typmod)
			if err != nil {
				return err
			}
			assignments = append(assignments, assignment{c, value})
		}
	}
	t.DeriveRowType()
	if err := s.rebind(ctx, t, changed); err != nil {
		return err
	}
	var err error
	if assignments != nil {
		err = s.rewrite(ctx, t, old.Columns, assignments)
	} else {
		err = s.validate(ctx, t, nil, t.Constraints...)
	}
	for _, c := range changed {
		if err == nil {
			err = s.recheckForeignKeys(ctx, t, c)
		}
	}
	return err
}

// retype gives c a new type. It returns the expression that converts its values, or "" if they stay as they are.
func (s *Session) retype(ctx context.Context, old *catalog.Relation, t *draft, c *catalog.Column, def *pg.ColumnDef) (string, error) {
	to, err := s.typedColumn(def)
	if err != nil {
		return "", err
	}
	to.Name = c.Name
	if err := s.checkColumnType(t.Relation, to); err != nil {
		return "", err
	}
	if err := s.checkRetypable(old, c); err != nil {
		return "", err
	}
	conversion := deparse.Quote(c.Name)
	switch {
	case def.RawDefault != nil && c.Generated:
		return "", pgerr.New(pgerr.InvalidColumnDefinition, "cannot specify USING when altering type of generated column")
	case def.RawDefault != nil:
		bound, err := s.sql.Expr(ctx, def.RawDefault, deparse.Place{Kind: deparse.Transform, Table: old, Type: to.Type, Typmod: to.Typmod, Column: c.Name})
		if err != nil {
			return "", err
		}
		conversion = bound.Store().SQL
	case t.IsTable() && !s.functions.CanCast(c.Type, to.Type, builtin.Assignment):
		return "", pgerr.New(pgerr.DatatypeMismatch, "column %q cannot be cast automatically to type %s", c.Name, to.Type).
			WithHint(`You might need to specify "USING %s::%s".`, conversion, to.Type.Format(to.Typmod))
	case widens(c, to):
		conversion = ""
	}
	if c.Identity != 0 && t.Partition == nil {
		err := update(ctx, s, s.identitySequence(c), func(sequence *catalog.Relation) error {
			return s.changeSequence(ctx, sequence, map[string]*pg.DefElem{"as": {Arg: &pg.Node{Node: &pg.Node_TypeName{TypeName: def.TypeName}}}})
		})
		if err != nil {
			return "", err
		}
	}
	c.Type, c.TypeOID, c.Typmod, c.Dims, c.Collation, c.Storage = to.Type, to.Type.OID, to.Typmod, to.Dims, to.Collation, 0
	if conversion != "" {
		c.Missing = nil
	}
	return conversion, nil
}

// widens reports whether every stored value and key of one column is right for another too.
func widens(from, to *catalog.Column) bool {
	integers := []*types.Type{types.Int2, types.Int4, types.Int8}
	text := func(c *catalog.Column) bool { return c.Type == types.Text || c.Type == types.Varchar }
	switch {
	case from.Collated() != to.Collated():
		return false
	case text(from) && text(to):
		return to.Typmod < 0 || from.Typmod >= 0 && from.Typmod <= to.Typmod
	case slices.Contains(integers, from.Type):
		return slices.Index(integers, from.Type) <= slices.Index(integers, to.Type)
	}
	return from.Type.Is(to.Type) && from.Typmod == to.Typmod
}

// checkRetypable refuses a column that something uses which cannot follow a change of its type.
func (s *Session) checkRetypable(r *catalog.Relation, c *catalog.Column) error {
	if partitionsBy(r, c.Num) {
		return pgerr.New(pgerr.InvalidTableDefinition, "cannot alter column %q because it is part of the partition key of relation %q", c.Name, r.Name)
	}
	for _, d := range s.view.Dependents(catalog.Ref{OID: r.OID, Column: c.Num}) {
		user := s.view.Object(d.By.OID)
		noun := catalog.PartOf(user, d.By).Noun
		other, _ := user.(*catalog.Relation)
		own := user.Head().OID == r.OID && (noun == "index" || noun == "constraint")
		if !own && (other == nil || other.Sequence == nil && first(other.ForeignKeysTo(r.OID), func(c *catalog.Constraint) bool { return c.OID == d.By.OID }) == nil) {
			return pgerr.New(pgerr.FeatureNotSupported, "cannot alter type of a column used by a %s", cmp.Or(noun, user.Noun())).
				WithDetail("%s depends on column %q", s.view.Describe(d.By), c.Name)
		}
	}
	return nil
}

func partitionsBy(r *catalog.Relation, num int) bool {
	return r.Partitioning != nil && slices.ContainsFunc(r.Partitioning.Keys, func(k catalog.IndexKey) bool {
		return k.Column == num || slices.Contains(usedColumns(r, k.Expr), num)
	})
}

// rebind brings a table's defaults, checks and indexes in line with the new types of some columns.
func (s *Session) rebind(ctx context.Context, t *draft, changed []*catalog.Column) error {
	stored := s.view.RelationByOID(t.OID)
	for _, slot := range deparse.Slots(s.view.Snapshot, t.Relation) {
		uses := usedColumns(t.Relation, slot.Expr)
		i := slices.IndexFunc(changed, func(c *catalog.Column) bool { return c.Default == slot.Expr || slices.Contains(uses, c.Num) })
		if i < 0 {
			continue
		}
		bound, err := s.sql.Stored(ctx, slot.Expr.SQL, slot.Place)
		if err != nil && slot.Kind == deparse.Default {
			return pgerr.New(pgerr.DatatypeMismatch, "default for column %q cannot be cast automatically to type %s", changed[i].Name, changed[i].Type)
		} else if err != nil {
			return err
		}
		if slot.Kind != deparse.Default && slot.Kind != deparse.Check && !bound.Immutable() {
			return pgerr.New(pgerr.InvalidObjectDefinition, "functions in %s must be marked IMMUTABLE", slot.Kind)
		}
		if *slot.Expr = *bound.Store(); slot.Key != nil {
			slot.Key.SetType(bound.Expr.Type)
		}
	}
	for _, x := range t.Indexes {
		for i := range x.Keys {
			key := &x.Keys[i]
			if key.Column != 0 {
				c := t.Columns[key.Column-1]
				if key.Collation == stored.Columns[c.Num-1].Collation || c.Type.Collation == nil {
					key.Collation = c.Collation
				}
				key.SetType(c.Type)
			}
			if err := checkOpclass(x.Method, key); err != nil {
				return err
			}
		}
	}
	return nil
}

func droppedColumn(num int) *catalog.Column {
	return &catalog.Column{Name: fmt.Sprintf("........pg.dropped.%d........", num), Num: num, Typmod: types.NoTypmod, Dropped: true}
}
