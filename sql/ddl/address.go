package ddl

import (
	"context"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/txn"
)

// relationKinds maps the words by which statements name relations to the kinds that they fit.
var relationKinds = map[pg.ObjectType][]catalog.RelationKind{
	pg.ObjectType_OBJECT_TABLE:    {catalog.KindTable, catalog.KindPartitioned},
	pg.ObjectType_OBJECT_VIEW:     {catalog.KindView},
	pg.ObjectType_OBJECT_MATVIEW:  {catalog.KindMaterializedView},
	pg.ObjectType_OBJECT_SEQUENCE: {catalog.KindSequence},
	pg.ObjectType_OBJECT_TYPE:     {catalog.KindComposite},
	pg.ObjectType_OBJECT_INDEX:    {},

	pg.ObjectType_OBJECT_FOREIGN_TABLE: {catalog.KindForeign},
}

func wrongKind(name, wanted string) error {
	article := "a"
	if wanted == "index" {
		article = "an"
	}
	return pgerr.New(pgerr.WrongObjectType, "%q is not %s %s", name, article, wanted)
}

// checkKind fails unless a relation or an index is what a statement calls it.
func (s *Session) checkKind(oid catalog.OID, kind pg.ObjectType) error {
	r := s.view.Object(oid).(*catalog.Relation)
	name, fits := r.Name, slices.Contains(relationKinds[kind], r.Kind)
	if x := r.Index(oid); x != nil {
		name, fits = x.Name, kind == pg.ObjectType_OBJECT_INDEX
	}
	if !fits {
		return wrongKind(name, strings.ToLower(objectTag(kind)))
	}
	return nil
}

// lockName finds a relation or an index, and locks the relation, once allowed has accepted it.
// Asking first keeps those who have no business with a table from queueing for it.
func (s *Session) lockName(ctx context.Context, name catalog.Name, mode txn.ObjectMode, wait txn.Wait, allowed func(*catalog.Relation) error) (catalog.OID, error) {
	if name.Schema != "" && name.Schema != "pg_temp" {
		if _, err := s.view.Schema(name.Schema); err != nil {
			return 0, err
		}
	}
	check := func(oid catalog.OID, err error) (catalog.OID, error) {
		switch {
		case err != nil:
			return 0, err
		case oid == 0:
			return 0, catalog.UndefinedRelation(name)
		}
		return oid, allowed(s.view.Object(oid).(*catalog.Relation))
	}
	if _, err := check(s.view.Find(catalog.Relations, name)); err != nil {
		return 0, err
	}
	return check(s.view.LockNamed(ctx, name, mode, wait))
}

func (s *Session) owns(r *catalog.Relation) error {
	if r.OID < catalog.FirstUserOID {
		return pgerr.New(pgerr.InsufficientPrivilege, "permission denied: %q is a system catalog", r.Name)
	}
	return s.view.CheckOwner(r)
}

func (s *Session) having(privilege catalog.Privilege) func(*catalog.Relation) error {
	return func(r *catalog.Relation) error { return s.view.Check(r, privilege) }
}

func anyone(*catalog.Relation) error { return nil }

func (s *Session) lockRange(ctx context.Context, r *pg.RangeVar, mode txn.ObjectMode, allowed func(*catalog.Relation) error) (catalog.OID, error) {
	name, err := s.view.RangeName(r)
	if err != nil {
		return 0, err
	}
	return s.lockName(ctx, name, mode, txn.Block, allowed)
}

// lockRelation is lockRange for what must not be an index.
func (s *Session) lockRelation(ctx context.Context, name *pg.RangeVar, mode txn.ObjectMode, allowed func(*catalog.Relation) error) (*catalog.Relation, error) {
	oid, err := s.lockRange(ctx, name, mode, allowed)
	if err != nil {
		return nil, err
	}
	if r := s.view.RelationByOID(oid); r != nil {
		return r, nil
	}
	return nil, wrongKind(name.Relname, "table")
}

// lockObject locks an object, and returns its descriptor as it is then.
func lockObject[T catalog.Object](ctx context.Context, s *Session, object T, mode txn.ObjectMode) (T, error) {
	h := object.Head()
	if err := s.view.Lock(ctx, h.OID, mode, txn.Block); err != nil {
		return object, err
	}
	if s.view.Object(h.OID) == nil {
		return object, pgerr.New(pgerr.UndefinedObject, "%s %q does not exist", object.Noun(), h.Name)
	}
	return catalog.Get[T](s.view.Snapshot, h.OID), nil
}

func nameParts(node *pg.Node) []string {
	switch {
	case node.GetList() != nil:
		return catalog.Strings(node.GetList().Items)
	case node.GetTypeName() != nil:
		return catalog.Strings(node.GetTypeName().Names)
	}
	return []string{node.GetString_().GetSval()}
}

// address finds and locks what DROP, COMMENT or ALTER names. The user must own it, or what it is a part of.
func (s *Session) address(ctx context.Context, kind pg.ObjectType, node *pg.Node, mode txn.ObjectMode) (catalog.Ref, error) {
	switch kind {
	case pg.ObjectType_OBJECT_TABLE, pg.ObjectType_OBJECT_VIEW, pg.ObjectType_OBJECT_MATVIEW, pg.ObjectType_OBJECT_SEQUENCE, pg.ObjectType_OBJECT_INDEX,
		pg.ObjectType_OBJECT_FOREIGN_TABLE:
		return s.addressRelation(ctx, kind, nameParts(node), mode)
	case pg.ObjectType_OBJECT_COLUMN, pg.ObjectType_OBJECT_TABCONSTRAINT, pg.ObjectType_OBJECT_TRIGGER, pg.ObjectType_OBJECT_POLICY:
		return s.addressPart(ctx, kind, nameParts(node), mode)
	case pg.ObjectType_OBJECT_DOMCONSTRAINT:
		items := node.GetList().Items
		domain, err := s.address(ctx, pg.ObjectType_OBJECT_DOMAIN, items[0], mode)
		if err != nil {
			return domain, err
		}
		c, err := domainConstraint(catalog.Get[*catalog.Type](s.view.Snapshot, domain.OID), items[1].GetString_().Sval)
		if err != nil {
			return domain, err
		}
		return catalog.Ref{OID: c.OID}, nil
	}
	object, err := s.view.FindObject(kind, node)
	if err != nil {
		return catalog.Ref{}, err
	}
	if role, ok := object.(*catalog.Role); ok {
		err = s.checkManages(role, "alter")
	} else {
		err = s.view.CheckOwner(object)
	}
	if err != nil {
		return catalog.Ref{}, err
	}
	_, err = lockObject(ctx, s, object, mode)
	return catalog.Ref{OID: object.Head().OID}, err
}

func (s *Session) addressRelation(ctx context.Context, kind pg.ObjectType, parts []string, mode txn.ObjectMode) (ref catalog.Ref, err error) {
	name, err := s.view.NameFrom(parts...)
	if err != nil {
		return ref, err
	}
	if ref.OID, err = s.lockName(ctx, name, mode, txn.Block, s.owns); err != nil {
		return ref, err
	}
	return ref, s.checkKind(ref.OID, kind)
}

func (s *Session) addressPart(ctx context.Context, kind pg.ObjectType, parts []string, mode txn.ObjectMode) (ref catalog.Ref, err error) {
	last := len(parts) - 1
	if last == 0 {
		return ref, pgerr.New(pgerr.SyntaxError, "column name must be qualified")
	}
	name, err := s.view.NameFrom(parts[:last]...)
	if err != nil {
		return ref, err
	}
	oid, err := s.lockName(ctx, name, mode, txn.Block, s.owns)
	if err != nil {
		return ref, err
	}
	r := s.view.RelationByOID(oid)
	if r == nil {
		return ref, wrongKind(name.Name, "table")
	}
	return partNamed(r, kind, parts[last])
}

// partNamed finds a column, constraint, trigger or policy.
func partNamed(r *catalog.Relation, kind pg.ObjectType, name string) (catalog.Ref, error) {
	noun := "constraint"
	switch kind {
	case pg.ObjectType_OBJECT_COLUMN, pg.ObjectType_OBJECT_ATTRIBUTE:
		c, err := columnNamed(r, name)
		if err != nil {
			return catalog.Ref{}, err
		}
		return catalog.Ref{OID: r.OID, Column: c.Num}, nil
	case pg.ObjectType_OBJECT_TRIGGER:
		noun = "trigger"
		if t := first(r.Triggers, func(t *catalog.Trigger) bool { return t.Name == name }); t != nil {
			return catalog.Ref{OID: t.OID}, nil
		}
	case pg.ObjectType_OBJECT_POLICY:
		noun = "policy"
		if p := first(r.Policies, func(p *catalog.Policy) bool { return p.Name == name }); p != nil {
			return catalog.Ref{OID: p.OID}, nil
		}
	default:
		if c := constraintOf(r, name); c != nil {
			return catalog.Ref{OID: c.OID}, nil
		}
	}
	return catalog.Ref{}, pgerr.New(pgerr.UndefinedObject, "%s %q for table %q does not exist", noun, name, r.Name)
}

func columnNamed(r *catalog.Relation, name string) (*catalog.Column, error) {
	if c := r.Column(name); c != nil {
		return c, nil
	}
	if slices.Contains(catalog.SystemColumns, name) && r.Storage != 0 {
		return nil, pgerr.New(pgerr.FeatureNotSupported, "cannot use system column %q here", name)
	}
	return nil, catalog.UndefinedColumn(r, name)
}

func columnNumbers(r *catalog.Relation, names []*pg.Node) ([]int, error) {
	var numbers []int
	for _, name := range catalog.Strings(names) {
		c, err := columnNamed(r, name)
		if err != nil {
			return nil, err
		}
		numbers = append(numbers, c.Num)
	}
	return numbers, nil
}

func columnNames(r *catalog.Relation, numbers []int) []string {
	names := make([]string, len(numbers))
	for i, num := range numbers {
		names[i] = r.Columns[num-1].Name
	}
	return names
}

func (s *Session) comment(ctx context.Context, n *pg.CommentStmt) error {
	ref, err := s.address(ctx, n.Objtype, n.Object, txn.ShareUpdateExclusive)
	if err != nil {
		return err
	}
	return update(ctx, s, s.view.Object(ref.OID), func(object catalog.Object) error {
		*catalog.PartOf(object, ref).Comment = n.Comment
		return nil
	})
}
