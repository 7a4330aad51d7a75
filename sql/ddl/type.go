package ddl

import (
	"context"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/ddl/option"
	"github.com/spandreldb/spandrel/sql/deparse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

func (s *Session) newType(ctx context.Context, name []*pg.Node, kind catalog.TypeKind) (*catalog.Type, error) {
	h, err := s.newHeader(ctx, name)
	if err != nil {
		return nil, err
	}
	t := &catalog.Type{Header: h, Kind: kind}
	t.ACL = s.view.InitialACL(t)
	if err := s.reserve(ctx, catalog.Types, t.Parent, t.Name); err != nil {
		return nil, err
	}
	return t, s.newOIDs(ctx, &t.ArrayOID)
}

func (s *Session) ownType(ctx context.Context, kind pg.ObjectType, name []*pg.Node, mode txn.ObjectMode) (*catalog.Type, error) {
	ref, err := s.address(ctx, kind, pg.MakeListNode(name), mode)
	return catalog.Get[*catalog.Type](s.view.Snapshot, ref.OID), err
}

func (s *Session) createEnum(ctx context.Context, n *pg.CreateEnumStmt) error {
	t, err := s.newType(ctx, n.TypeName, catalog.Enum)
	if err != nil {
		return err
	}
	for _, name := range catalog.Strings(n.Vals) {
		if labelPlace(t, name) >= 0 {
			return pgerr.New(pgerr.UniqueViolation, "enum label %q is given twice", name)
		}
		if err := s.addLabel(ctx, t, name, len(t.Labels)); err != nil {
			return err
		}
	}
	return s.view.Put(ctx, t)
}

func labelPlace(t *catalog.Type, name string) int {
	return slices.IndexFunc(t.Labels, func(l catalog.Label) bool { return l.Name == name })
}

func checkLabel(t *catalog.Type, name string) error {
	switch {
	case len(name) > maxNameLength:
		return pgerr.New(pgerr.InvalidName, "invalid enum label %q", name).WithDetail("Labels must be %d bytes or less.", maxNameLength)
	case labelPlace(t, name) >= 0:
		return pgerr.New(pgerr.DuplicateObject, "enum label %q already exists", name)
	}
	return nil
}

func (s *Session) addLabel(ctx context.Context, t *catalog.Type, name string, place int) error {
	if err := checkLabel(t, name); err != nil {
		return err
	}
	var before, after catalog.Label
	if place > 0 {
		before = t.Labels[place-1]
	}
	label := catalog.Label{Name: name, Order: before.Order + 1}
	if place < len(t.Labels) {
		if after = t.Labels[place]; place > 0 {
			label.Order = (before.Order + after.Order) / 2
		} else {
			label.Order = after.Order - 1
		}
	}
	label.Key = []byte(types.LabelKeyBetween(string(before.Key), string(after.Key)))
	t.Labels = slices.Insert(t.Labels, place, label)
	if place > 0 && label.Order == before.Order || after.Key != nil && label.Order == after.Order {
		for i := range t.Labels {
			t.Labels[i].Order = float32(i + 1)
		}
	}
	return s.newOIDs(ctx, &t.Labels[place].OID)
}

func (s *Session) alterEnum(ctx context.Context, n *pg.AlterEnumStmt) error {
	t, err := s.ownType(ctx, pg.ObjectType_OBJECT_TYPE, n.TypeName, txn.AccessShare)
	if err != nil {
		return err
	}
	if t == nil || t.Kind != catalog.Enum {
		return pgerr.New(pgerr.WrongObjectType, "%s is not an enum", n.TypeName[len(n.TypeName)-1].GetString_().Sval)
	}
	change := func(t *catalog.Type) error {
		existing := n.OldVal + n.NewValNeighbor
		place := labelPlace(t, existing)
		switch {
		case n.SkipIfNewValExists && labelPlace(t, n.NewVal) >= 0:
			return s.skip(true, checkLabel(t, n.NewVal))
		case existing == "":
			place = len(t.Labels)
		case place < 0:
			return pgerr.New(pgerr.InvalidParameterValue, "%q is not an existing enum label", existing)
		case n.OldVal != "":
			err := checkLabel(t, n.NewVal)
			t.Labels[place].Name = n.NewVal
			return err
		case n.NewValIsAfter:
			place++
		}
		return s.addLabel(ctx, t, n.NewVal, place)
	}
	if n.OldVal == "" {
		return update(ctx, s, t, change)
	}
	return s.renaming(ctx, catalog.Ref{OID: t.OID}, func() error { return update(ctx, s, t, change) })
}

func (s *Session) createComposite(ctx context.Context, n *pg.CompositeTypeStmt) error {
	r, err := s.newRelation(ctx, n.Typevar, catalog.KindComposite, false)
	if err != nil {
		return err
	}
	for _, node := range n.Coldeflist {
		c, err := s.typedColumn(node.GetColumnDef())
		if err != nil {
			return err
		}
		if err := s.appendColumn(r, c); err != nil {
			return err
		}
	}
	return s.view.Put(ctx, r)
}

func (s *Session) createRange(ctx context.Context, n *pg.CreateRangeStmt) error {
	t, err := s.newType(ctx, n.TypeName, catalog.Range)
	if err != nil {
		return err
	}
	options, err := option.ByName(n.Params)
	if err != nil {
		return err
	}
	if err := s.defineRange(t, options); err != nil {
		return err
	}
	name := strings.Replace(t.Name, "range", "multirange", 1)
	if name == t.Name {
		name = types.FirstChars(name, maxNameLength-len("_multirange")) + "_multirange"
	}
	parts := []*pg.Node{pg.MakeStrNode(s.view.NameOf(t.Parent)), pg.MakeStrNode(types.CutName(name))}
	if opt := options["multirange_type_name"]; opt != nil {
		parts = optionType(opt).Names
	}
	// Each of the two types refers to the other, so the range is stored before and after the multirange.
	if err := s.view.Put(ctx, t); err != nil {
		return err
	}
	multirange, err := s.newType(ctx, parts, catalog.Multirange)
	if err != nil {
		return err
	}
	multirange.BaseOID, t.MultirangeOID = t.OID, multirange.OID
	if err := s.view.Put(ctx, multirange); err != nil {
		return err
	}
	return s.view.Put(ctx, t)
}

func (s *Session) defineRange(t *catalog.Type, options map[string]*pg.DefElem) error {
	for name := range options {
		if name == "canonical" {
			return pgerr.Unsupported("a canonical function of a range")
		} else if !option.OneOf("subtype", "subtype_opclass", "subtype_diff", "collation", "multirange_type_name")(name) {
			return pgerr.New(pgerr.SyntaxError, "type attribute %q not recognized", name)
		}
	}
	if options["subtype"] == nil {
		return pgerr.New(pgerr.SyntaxError, `type attribute "subtype" is required`)
	}
	subtype, _, err := s.view.ResolveType(optionType(options["subtype"]))
	if err != nil {
		return err
	} else if t.BaseOID = subtype.OID; subtype.Kind == types.KindPseudo {
		return pgerr.New(pgerr.DatatypeMismatch, "range subtype cannot be %s", subtype)
	}
	var class string
	if opt := options["subtype_opclass"]; opt != nil {
		parts := catalog.Strings(optionType(opt).Names)
		class = parts[len(parts)-1]
	}
	if _, err := catalog.FindOpclass("btree", class, subtype); err != nil {
		return err
	}
	if opt := options["collation"]; opt != nil && subtype.Collation == nil {
		return pgerr.New(pgerr.WrongObjectType, "range collation specified but subtype does not support collation")
	} else if opt != nil && !strings.HasSuffix(class, "_pattern_ops") {
		if t.Collation, err = collationFor(subtype, optionType(opt).Names); err != nil {
			return err
		}
	}
	if opt := options["subtype_diff"]; opt != nil {
		f, err := s.findStep(opt, []*types.Type{subtype, subtype})
		if err != nil {
			return err
		} else if t.Difference = stepOf(f); f.Result != types.Float8 || f.Volatility != builtin.Immutable {
			return pgerr.New(pgerr.InvalidObjectDefinition, "range subtype diff function %s must be immutable and return type double precision", f.Name)
		}
	}
	return s.checkTypeUsage(subtype)
}

func (s *Session) createDomain(ctx context.Context, n *pg.CreateDomainStmt) error {
	t, err := s.newType(ctx, n.Domainname, catalog.Domain)
	if err != nil {
		return err
	}
	base, err := s.typedColumn(&pg.ColumnDef{TypeName: n.TypeName, CollClause: n.CollClause})
	if err != nil {
		return err
	}
	if base.Type.Kind == types.KindPseudo {
		return pgerr.New(pgerr.DatatypeMismatch, "%q is not a valid base type for a domain", base.Type.String())
	}
	if err := s.checkTypeUsage(base.Type); err != nil {
		return err
	}
	t.BaseOID, t.Typmod, t.Collation = base.Type.OID, base.Typmod, base.Collation
	if parent := catalog.Get[*catalog.Type](s.view.Snapshot, t.BaseOID); parent != nil {
		t.Default = parent.Default
	}
	seen := map[pg.ConstrType]bool{}
	for _, node := range n.Constraints {
		c := node.GetConstraint()
		switch c.Contype {
		case pg.ConstrType_CONSTR_DEFAULT:
			if seen[c.Contype] {
				return pgerr.New(pgerr.SyntaxError, "multiple default expressions")
			}
			err = s.setDomainDefault(ctx, t, c.RawExpr)
		case pg.ConstrType_CONSTR_NULL:
		default:
			err = s.constrainDomain(ctx, t, c)
		}
		if err != nil {
			return err
		}
		seen[c.Contype] = true
	}
	if seen[pg.ConstrType_CONSTR_NULL] && t.NotNull() {
		return pgerr.New(pgerr.SyntaxError, "conflicting NULL/NOT NULL constraints")
	}
	return s.view.Put(ctx, t)
}

func (s *Session) setDomainDefault(ctx context.Context, t *catalog.Type, node *pg.Node) error {
	if t.Default = nil; node == nil || node.GetAConst().GetIsnull() {
		return nil
	}
	bound, err := s.sql.Expr(ctx, node, deparse.Place{Kind: deparse.Default, Type: s.view.TypeByOID(t.BaseOID), Typmod: t.Typmod, Column: t.Name})
	if err == nil {
		t.Default = bound.Store()
	}
	return err
}

func (s *Session) constrainDomain(ctx context.Context, t *catalog.Type, n *pg.Constraint) error {
	switch {
	case n.IsNoInherit:
		return pgerr.New(pgerr.InvalidObjectDefinition, "constraints for domains cannot be marked NO INHERIT")
	case n.Contype >= pg.ConstrType_CONSTR_ATTR_DEFERRABLE:
		return pgerr.New(pgerr.FeatureNotSupported, "specifying constraint deferrability not supported for domains")
	case n.Contype == pg.ConstrType_CONSTR_GENERATED || n.Contype == pg.ConstrType_CONSTR_IDENTITY:
		return pgerr.New(pgerr.FeatureNotSupported, "specifying GENERATED not supported for domains")
	case n.Contype == pg.ConstrType_CONSTR_NOTNULL && t.NotNull():
		return nil
	case n.Contype != pg.ConstrType_CONSTR_CHECK && n.Contype != pg.ConstrType_CONSTR_NOTNULL:
		return pgerr.New(pgerr.SyntaxError, "only CHECK and NOT NULL constraints are possible for domains")
	case constraintNamed(t.Checks, n.Conname) != nil:
		return duplicateConstraint(t, n.Conname)
	}
	c, label := &catalog.Constraint{Name: n.Conname, Kind: catalog.NotNull, Check: &catalog.Expr{SQL: "VALUE IS NOT NULL"}}, "not_null"
	if n.Contype == pg.ConstrType_CONSTR_CHECK {
		bound, err := s.sql.Expr(ctx, n.RawExpr, deparse.Condition(deparse.Check, deparse.DomainValue(s.view.Snapshot, t)))
		if err != nil {
			return err
		}
		c.Kind, c.Check, c.NotValid, label = catalog.Check, bound.Store(), n.SkipValidation, "check"
	}
	if c.Name == "" {
		c.Name = freeName(t.Name, nil, label, func(name string) bool { return s.constraintNameTaken(t.Parent, t.Checks, name) })
	}
	t.Checks = append(t.Checks, c)
	return s.newOIDs(ctx, &c.OID)
}

func domainConstraint(t *catalog.Type, name string) (*catalog.Constraint, error) {
	if c := constraintNamed(t.Checks, name); c != nil {
		return c, nil
	}
	return nil, pgerr.New(pgerr.UndefinedObject, "constraint %q of domain %q does not exist", name, t.Name)
}

func (s *Session) alterDomain(ctx context.Context, n *pg.AlterDomainStmt) error {
	// The lock keeps new columns of the domain out while the existing ones are checked.
	t, err := s.ownType(ctx, pg.ObjectType_OBJECT_DOMAIN, n.TypeName, exclusive)
	if err != nil {
		return err
	}
	return update(ctx, s, t, func(t *catalog.Type) error {
		switch n.Subtype {
		case "T":
			return s.setDomainDefault(ctx, t, n.Def)
		case "N":
			t.Checks = slices.DeleteFunc(t.Checks, func(c *catalog.Constraint) bool { return c.Kind == catalog.NotNull })
			return nil
		case "O":
			if err := s.constrainDomain(ctx, t, &pg.Constraint{Contype: pg.ConstrType_CONSTR_NOTNULL}); err != nil {
				return err
			}
			return s.validateDomain(ctx, t, nil)
		case "C":
			if err := s.constrainDomain(ctx, t, n.Def.GetConstraint()); err != nil || n.Def.GetConstraint().SkipValidation {
				return err
			}
			if n.Def.GetConstraint().Contype == pg.ConstrType_CONSTR_NOTNULL {
				return s.validateDomain(ctx, t, nil)
			}
			return s.validateDomain(ctx, t, t.Checks[len(t.Checks)-1])
		}
		c, err := domainConstraint(t, n.Name)
		switch {
		case err != nil:
			return s.skip(n.MissingOk, err)
		case n.Subtype == "V" && c.Kind != catalog.Check:
			return pgerr.New(pgerr.WrongObjectType, "constraint %q of domain %q is not a check constraint", c.Name, t.Name)
		case n.Subtype == "V":
			c.NotValid = false
			return s.validateDomain(ctx, t, c)
		}
		t.Checks = slices.DeleteFunc(t.Checks, func(other *catalog.Constraint) bool { return other == c })
		return nil
	})
}

// validateDomain tests every stored value of a domain against a check, or for NULL if that is nil.
func (s *Session) validateDomain(ctx context.Context, t *catalog.Type, check *catalog.Constraint) error {
	sql, code, problem := "value IS DISTINCT FROM NULL", pgerr.NotNullViolation, "null values"
	if check != nil {
		sql, code, problem = check.Check.SQL, pgerr.CheckViolation, "values that violate the new constraint"
	}
	holds, err := s.tables.Compile(ctx, deparse.DomainValue(s.view.Snapshot, t), sql, types.Bool, types.NoTypmod)
	if err != nil {
		return err
	}
	return s.columnsHolding(t.OID, func(r *catalog.Relation, c *catalog.Column) error {
		of := c.Type
		for of.OID != t.OID && of.Domain != nil {
			of = of.Domain.Base
		}
		if of.OID != t.OID {
			return pgerr.New(pgerr.FeatureNotSupported, `cannot alter type %q because column "%s.%s" uses it`, t.Name, r.Name, c.Name)
		}
		r, err := lockObject(ctx, s, r, txn.Share)
		if err == nil && r.ExpireAt != 0 {
			// Deleting the expired rows is a write, which an index that another is building would miss.
			r, err = lockObject(ctx, s, r, txn.RowExclusive)
		}
		if err != nil {
			return err
		}
		return s.tables.Each(ctx, r, func(_ []byte, row []types.Value) error {
			result, err := holds(row[c.Num-1 : c.Num])
			if err == nil && !result.IsNull() && !result.Bool() {
				err = pgerr.New(code, "column %q of table %q contains %s", c.Name, r.Name, problem)
			}
			return err
		})
	})
}
