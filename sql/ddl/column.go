package ddl

import (
	"context"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/deparse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

const maxColumns = 1600

var serialTypes = map[string]*types.Type{
	"smallserial": types.Int2, "serial2": types.Int2,
	"serial": types.Int4, "serial4": types.Int4,
	"bigserial": types.Int8, "serial8": types.Int8,
}

func checkColumnName(r *catalog.Relation, name string) error {
	switch {
	case r.Column(name) != nil:
		return pgerr.New(pgerr.DuplicateColumn, "column %q of relation %q already exists", name, r.Name)
	case slices.Contains(catalog.SystemColumns, name) && r.Kind != catalog.KindView && r.Kind != catalog.KindComposite:
		return pgerr.New(pgerr.DuplicateColumn, "column name %q conflicts with a system column name", name)
	}
	return nil
}

// appendColumn adds a column that has a name and a type.
func (s *Session) appendColumn(r *catalog.Relation, c *catalog.Column) error {
	if err := checkColumnName(r, c.Name); err != nil {
		return err
	}
	if len(r.Columns) == maxColumns {
		return pgerr.New(pgerr.TooManyColumns, "tables can have at most %d columns", maxColumns)
	}
	if err := s.checkColumnType(r, c); err != nil {
		return err
	}
	c.Num, c.TypeOID = len(r.Columns)+1, c.Type.OID
	r.Columns = append(r.Columns, c)
	r.DeriveRowType()
	return nil
}

func (s *Session) checkColumnType(r *catalog.Relation, c *catalog.Column) error {
	if c.Type.Kind == types.KindPseudo {
		return pgerr.New(pgerr.InvalidTableDefinition, "column %q has pseudo-type %s", c.Name, c.Type)
	}
	if contains(c.Type, r.RowTypeOID) {
		return pgerr.New(pgerr.InvalidTableDefinition, "composite type %s cannot be made a member of itself", r.Name)
	}
	return s.checkTypeUsage(c.Type)
}

func (s *Session) checkTypeUsage(t *types.Type) error {
	if t.OID < catalog.FirstUserOID {
		return nil
	}
	owner := s.view.Object(t.OID)
	if r, ok := owner.(*catalog.Relation); ok && r.Kind != catalog.KindComposite {
		return nil
	}
	return s.view.Check(owner, catalog.Usage)
}

// contains reports whether values of t are or hold values of another type.
func contains(t *types.Type, oid catalog.OID) bool {
	switch {
	case t.OID == oid:
		return true
	case t.Domain != nil:
		return contains(t.Domain.Base, oid)
	case t.Elem != nil:
		return contains(t.Elem, oid)
	case t.Subtype != nil:
		return contains(t.Subtype, oid)
	case t.Range != nil:
		return contains(t.Range, oid)
	}
	return slices.ContainsFunc(t.Fields, func(f types.Field) bool { return contains(f.Type, oid) })
}

// typedColumn returns a column with the name, type and collation of a definition.
func (s *Session) typedColumn(def *pg.ColumnDef) (c *catalog.Column, err error) {
	c = &catalog.Column{Name: def.Colname, Dims: len(def.TypeName.ArrayBounds)}
	if def.TypeName.Setof {
		return nil, pgerr.New(pgerr.InvalidTableDefinition, "column %q cannot be declared SETOF", def.Colname)
	}
	if c.Type, c.Typmod, err = s.view.ResolveType(def.TypeName); err != nil {
		return nil, err
	}
	c.Collation, err = collationFor(c.Type, def.CollClause.GetCollname())
	return c, err
}

// collationFor checks a COLLATE clause, which may be absent, and returns the collation's name.
func collationFor(t *types.Type, parts []*pg.Node) (string, error) {
	if len(parts) == 0 {
		return "", nil
	}
	name := parts[len(parts)-1].GetString_().Sval
	switch collation := types.CollationByName(name); {
	case collation == nil:
		return "", pgerr.New(pgerr.UndefinedObject, `collation %q for encoding "UTF8" does not exist`, name)
	case t.Collation == nil:
		return "", pgerr.New(pgerr.DatatypeMismatch, "collations are not supported by type %s", t)
	}
	return name, nil
}

// A pendingDefault is a default or a generation expression that is not yet bound.
type pendingDefault struct {
	column *catalog.Column
	expr   *pg.Node
}

// defineColumn adds a column, and leaves its expressions and constraints for later.
func (s *Session) defineColumn(ctx context.Context, t *draft, def *pg.ColumnDef, later *additions) (err error) {
	if def.TypeName == nil { // It adds to a column that a partition has from its parent.
		c, err := columnNamed(t.Relation, def.Colname)
		if err != nil {
			return err
		}
		if slices.Contains(later.refined, c) {
			return pgerr.New(pgerr.DuplicateColumn, "column %q specified more than once", c.Name)
		}
		later.refined = append(later.refined, c)
		return s.constrainColumn(ctx, t, c, def.Constraints, false, later)
	}
	c := &catalog.Column{Name: def.Colname, Type: serialTypes[strings.Join(catalog.Strings(def.TypeName.Names), ".")], Typmod: types.NoTypmod}
	serial := c.Type != nil
	switch {
	case !serial:
		c, err = s.typedColumn(def)
	case len(def.TypeName.ArrayBounds) > 0:
		err = pgerr.Unsupported("an array of serial")
	}
	if err != nil {
		return err
	}
	if err := s.appendColumn(t.Relation, c); err != nil {
		return err
	}
	if def.Fdwoptions != nil {
		if err := s.changeColumnOptions(t, c, def.Fdwoptions); err != nil {
			return err
		}
	}
	if def.StorageName != "" {
		if err := setStorage(c, def.StorageName); err != nil {
			return err
		}
	}
	if serial {
		if c.Default, err = s.addOwnedSequence(ctx, t, c, nil, nil); err != nil {
			return err
		}
		c.NotNull = true
		if err := s.newOIDs(ctx, &c.DefaultOID); err != nil {
			return err
		}
	}
	return s.constrainColumn(ctx, t, c, def.Constraints, serial, later)
}

func (s *Session) constrainColumn(ctx context.Context, t *draft, c *catalog.Column, nodes []*pg.Node, serial bool, later *additions) error {
	constraints, err := foldAttributes(nodes)
	if err != nil {
		return err
	}
	nullable, notNull, valued := false, serial, serial
	for _, n := range constraints {
		name := []*pg.Node{pg.MakeStrNode(c.Name)}
		switch n.Contype {
		case pg.ConstrType_CONSTR_NULL:
			nullable = true
		case pg.ConstrType_CONSTR_NOTNULL:
			if notNull = true; n.Conname != "" {
				c.Required = &catalog.Constraint{Name: n.Conname}
			}
		case pg.ConstrType_CONSTR_DEFAULT, pg.ConstrType_CONSTR_GENERATED, pg.ConstrType_CONSTR_IDENTITY:
			if valued {
				return pgerr.New(pgerr.SyntaxError, "multiple default values specified for column %q of table %q", c.Name, t.Name)
			}
			valued = true
			if n.Contype == pg.ConstrType_CONSTR_IDENTITY && later.inherits {
				return pgerr.New(pgerr.FeatureNotSupported, "identity columns are not supported on partitions")
			} else if n.Contype == pg.ConstrType_CONSTR_IDENTITY {
				notNull = true
				err = s.addIdentity(ctx, t, c, catalog.Identity(n.GeneratedWhen[0]), n.Options, nil)
			} else {
				generated := n.Contype == pg.ConstrType_CONSTR_GENERATED
				if later.inherits && c.Generated != generated {
					return pgerr.New(pgerr.InvalidColumnDefinition, "column %q must be generated in both the parent and the child table, or in neither", c.Name)
				}
				c.Generated = generated
				later.defaults = append(later.defaults, pendingDefault{c, n.RawExpr})
			}
		case pg.ConstrType_CONSTR_FOREIGN:
			n.FkAttrs, later.constraints = name, append(later.constraints, n)
		default:
			n.Keys, later.constraints = name, append(later.constraints, n)
		}
		if err != nil {
			return err
		}
	}
	if nullable && notNull {
		return pgerr.New(pgerr.SyntaxError, "conflicting NULL/NOT NULL declarations for column %q of table %q", c.Name, t.Name)
	}
	c.NotNull = c.NotNull || notNull
	return nil
}

// foldAttributes copies a column's constraints, with each DEFERRABLE or INITIALLY clause made a part of the one before it.
func foldAttributes(nodes []*pg.Node) ([]*pg.Constraint, error) {
	var constraints []*pg.Constraint
	var sawDeferrable, sawInitially bool
	for _, node := range nodes {
		n := node.GetConstraint()
		if n.Contype < pg.ConstrType_CONSTR_ATTR_DEFERRABLE {
			constraints, sawDeferrable, sawInitially = append(constraints, proto.Clone(n).(*pg.Constraint)), false, false
			continue
		}
		if len(constraints) == 0 || constraints[len(constraints)-1].Contype < pg.ConstrType_CONSTR_PRIMARY {
			return nil, pgerr.New(pgerr.SyntaxError, "misplaced DEFERRABLE or INITIALLY clause")
		}
		last, seen := constraints[len(constraints)-1], &sawInitially
		if n.Contype <= pg.ConstrType_CONSTR_ATTR_NOT_DEFERRABLE {
			seen, last.Deferrable = &sawDeferrable, n.Contype == pg.ConstrType_CONSTR_ATTR_DEFERRABLE
		} else if last.Initdeferred = n.Contype == pg.ConstrType_CONSTR_ATTR_DEFERRED; !sawDeferrable {
			last.Deferrable = last.Initdeferred
		}
		if *seen {
			return nil, pgerr.New(pgerr.SyntaxError, "multiple DEFERRABLE or INITIALLY clauses not allowed")
		}
		if *seen = true; last.Initdeferred && !last.Deferrable {
			return nil, pgerr.New(pgerr.SyntaxError, "constraint declared INITIALLY DEFERRED must be DEFERRABLE")
		}
	}
	return constraints, nil
}

func (s *Session) addDefaults(ctx context.Context, t *draft, defaults []pendingDefault) error {
	for _, d := range defaults {
		if err := s.setDefault(ctx, t.Relation, d.column, d.expr); err != nil {
			return err
		}
	}
	return nil
}

// setDefault gives a column a default, or its generation expression if it is marked as generated.
func (s *Session) setDefault(ctx context.Context, r *catalog.Relation, c *catalog.Column, node *pg.Node) error {
	bound, err := s.sql.Expr(ctx, node, deparse.ColumnPlace(r, c))
	if err != nil {
		return err
	}
	if !c.Generated && node.GetAConst().GetIsnull() && c.Type.Domain == nil {
		c.Default, c.DefaultOID = nil, 0
		return nil
	}
	if c.Default = bound.Store(); c.Generated {
		for _, num := range usedColumns(r, c.Default) {
			if used := r.Columns[num-1]; used.Generated {
				return pgerr.New(pgerr.InvalidObjectDefinition, "cannot use generated column %q in column generation expression", used.Name)
			}
		}
		if bound.UsesWholeRow() {
			return pgerr.New(pgerr.InvalidObjectDefinition, "cannot use whole-row variable in column generation expression")
		}
		if !bound.Immutable() {
			return pgerr.New(pgerr.InvalidObjectDefinition, "generation expression is not immutable")
		}
	}
	return s.newOIDs(ctx, &c.DefaultOID)
}

// usedColumns returns the numbers of the columns of r that an expression, which may be nil, reads.
func usedColumns(r *catalog.Relation, e *catalog.Expr) []int {
	if e == nil {
		return nil
	}
	var numbers []int
	for _, ref := range e.Uses {
		if ref.OID == r.OID && ref.Column > 0 {
			numbers = append(numbers, ref.Column)
		}
	}
	return numbers
}

func setStorage(c *catalog.Column, name string) error {
	storage, ok := map[string]byte{"plain": 'p', "external": 'e', "extended": 'x', "main": 'm', "default": 0}[strings.ToLower(name)]
	switch {
	case !ok:
		return pgerr.New(pgerr.InvalidParameterValue, "invalid storage type %q", name)
	case c.Type.Len > 0 && storage != 'p' && storage != 0:
		return pgerr.New(pgerr.FeatureNotSupported, "column data type %s can only have storage PLAIN", c.Type)
	}
	c.Storage = storage
	return nil
}
