package ddl

import (
	"context"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/ddl/option"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/txn"
)

// A draft is a descriptor that a statement is making or changing.
type draft struct {
	*catalog.Relation
	// empty says that the table is being created, so there are no rows to check, copy or index.
	empty bool
	// inherited says that the table is a partition, which is changed because its parent is.
	inherited bool

	// sequences are those of new serial and identity columns, which get their owner once the table is stored.
	sequences map[int]catalog.OID
}

func (s *Session) edit(ctx context.Context, r *catalog.Relation) (*draft, error) {
	edited, err := catalog.Edit(ctx, s.view, r)
	return &draft{Relation: edited}, err
}

// store puts a draft in the catalog. It may be changed further, and stored again.
func (s *Session) store(ctx context.Context, t *draft) error {
	if err := s.nameNotNulls(ctx, t.Relation); err != nil {
		return err
	}
	if err := s.resolveParameters(ctx, t); err != nil {
		return err
	}
	if err := s.checkLayout(t.Relation); err != nil {
		return err
	}
	if err := s.view.Put(ctx, t.Relation); err != nil {
		return err
	}
	for column, oid := range t.sequences {
		err := update(ctx, s, s.view.RelationByOID(oid), func(sequence *catalog.Relation) error {
			sequence.Sequence.OwnedBy = catalog.Ref{OID: t.OID, Column: column}
			return nil
		})
		if err != nil {
			return err
		}
	}
	t.sequences = nil
	return nil
}

// alter edits a relation and stores it.
func (s *Session) alter(ctx context.Context, r *catalog.Relation, change func(*draft) error) error {
	t, err := s.edit(ctx, r)
	if err != nil {
		return err
	}
	if err := change(t); err != nil {
		return err
	}
	return s.store(ctx, t)
}

// newTable starts a table or a materialized view. It returns nil if there is one and that is allowed.
func (s *Session) newTable(ctx context.Context, into *pg.IntoClause, kind catalog.RelationKind, ifNotExists bool) (*draft, error) {
	r, err := s.newRelation(ctx, into.Rel, kind, ifNotExists)
	if r == nil || err != nil {
		return nil, err
	}
	if into.OnCommit != pg.OnCommitAction_ONCOMMIT_NOOP && r.Persistence != catalog.Temporary {
		return nil, pgerr.New(pgerr.InvalidTableDefinition, "ON COMMIT can only be used on temporary tables")
	}
	r.OnCommit = map[pg.OnCommitAction]catalog.OnCommit{
		pg.OnCommitAction_ONCOMMIT_DELETE_ROWS: catalog.DeleteRows, pg.OnCommitAction_ONCOMMIT_DROP: catalog.DropTable,
	}[into.OnCommit]
	s.actsOnCommit = s.actsOnCommit || r.OnCommit != catalog.PreserveRows
	if err := checkTablespace(into.TableSpaceName); err != nil {
		return nil, err
	}
	if err := checkTableMethod(into.AccessMethod); err != nil {
		return nil, err
	}
	if r.Options, err = option.ParametersOf(r).Set(nil, into.Options); err != nil {
		return nil, err
	}
	if err := s.checkPlacement(r, txn.Rule{}); err != nil {
		return nil, err
	}
	if kind != catalog.KindPartitioned && kind != catalog.KindForeign {
		r.Storage, err = s.view.NewStorage(ctx)
	}
	return &draft{Relation: r, empty: true}, err
}

// createTable creates a foreign table if remote is not nil.
func (s *Session) createTable(ctx context.Context, n *pg.CreateStmt, remote *catalog.ForeignTable) error {
	kind := catalog.KindTable
	switch {
	case n.OfTypename != nil:
		return pgerr.Unsupported("CREATE TABLE OF a type")
	case len(n.InhRelations) > 0 && n.Partbound == nil:
		return pgerr.Unsupported("table inheritance")
	case remote != nil && n.Partbound != nil:
		return pgerr.Unsupported("a foreign table as a partition")
	case remote != nil:
		kind = catalog.KindForeign
	case n.Partspec != nil:
		kind = catalog.KindPartitioned
	}
	into := &pg.IntoClause{Rel: n.Relation, Options: n.Options, OnCommit: n.Oncommit, TableSpaceName: n.Tablespacename, AccessMethod: n.AccessMethod}
	t, err := s.newTable(ctx, into, kind, n.IfNotExists)
	if t == nil || err != nil {
		return err
	}
	t.Foreign = remote
	later := additions{inherits: n.Partbound != nil}
	var parent *catalog.Relation
	if n.Partbound != nil {
		if parent, err = s.inheritColumns(ctx, t, n.InhRelations[0].GetRangeVar()); err != nil {
			return err
		}
	}
	for _, element := range n.TableElts {
		switch e := element.Node.(type) {
		case *pg.Node_ColumnDef:
			err = s.defineColumn(ctx, t, e.ColumnDef, &later)
		case *pg.Node_TableLikeClause:
			err = s.like(ctx, t, e.TableLikeClause, &later)
		case *pg.Node_Constraint:
			later.constraints = append(later.constraints, e.Constraint)
		}
		if err != nil {
			return err
		}
	}
	// Expressions may name the table, as in 't'::regclass.
	if err := s.store(ctx, t); err != nil {
		return err
	}
	if err := s.addDefaults(ctx, t, later.defaults); err != nil {
		return err
	}
	if n.Partspec != nil {
		if err := s.definePartitioning(ctx, t, n.Partspec); err != nil {
			return err
		}
	}
	if parent != nil {
		if err := s.attach(ctx, parent, t, n.Partbound); err != nil {
			return err
		}
	}
	if err := s.addConstraints(ctx, t, later.constraints, later.copies...); err != nil {
		return err
	}
	if err := s.store(ctx, t); err != nil {
		return err
	}
	return s.mirrorKeys(ctx, t.Relation)
}

// additions holds the parts of a definition that have to wait until all columns are known.
type additions struct {
	// inherits says that the columns are those of a partitioned table.
	inherits    bool
	refined     []*catalog.Column // those of them that the definition adds to
	defaults    []pendingDefault
	constraints []*pg.Constraint
	copies      []func() error
}

// The bits of LIKE's INCLUDING clauses.
const (
	likeComments = 1 << iota
	_            // compression
	likeConstraints
	likeDefaults
	likeGenerated
	likeIdentity
	likeIndexes
	_ // statistics
	likeStorage
)

func (s *Session) like(ctx context.Context, t *draft, n *pg.TableLikeClause, later *additions) error {
	source, err := s.lockRelation(ctx, n.Relation, txn.AccessShare, s.having(catalog.Select|catalog.Usage))
	if err != nil {
		return err
	}
	if source.Kind == catalog.KindSequence {
		return pgerr.New(pgerr.WrongObjectType, "relation %q is invalid in LIKE clause", source.Name)
	}
	if err := s.copyColumns(ctx, t, source, n.Options); err != nil {
		return err
	}
	comment := func(text string) string {
		if n.Options&likeComments == 0 {
			return ""
		}
		return text
	}
	later.copies = append(later.copies, func() error {
		m := mapping{source, t.Relation}
		for _, c := range source.Constraints {
			if c.Kind == catalog.Check && n.Options&likeConstraints != 0 {
				check := m.constraint(c)
				check.Comment, check.NotValid = comment(c.Comment), false
				if err := s.addCheck(ctx, t, check); err != nil {
					return err
				}
			}
		}
		for _, x := range source.Indexes {
			if n.Options&likeIndexes != 0 && !x.Invalid && t.Foreign == nil {
				index, constraint := m.index(x)
				if index.Comment = comment(x.Comment); constraint != nil {
					constraint.Comment = comment(source.IndexConstraint(x.OID).Comment)
				}
				if err := s.addIndex(ctx, t, index, constraint); err != nil {
					return err
				}
			}
		}
		return nil
	})
	return nil
}

// copyColumns gives t the columns of source, with the properties that including has the bits of.
func (s *Session) copyColumns(ctx context.Context, t *draft, source *catalog.Relation, including uint32) error {
	start := len(t.Columns)
	for _, from := range source.LiveColumns() {
		c := &catalog.Column{Name: from.Name, Type: from.Type, Typmod: from.Typmod, Dims: from.Dims, Collation: from.Collation, NotNull: from.NotNull, Required: namedLike(from.Required)}
		if err := s.appendColumn(t.Relation, c); err != nil {
			return err
		}
	}
	for i, from := range source.LiveColumns() {
		c := t.Columns[start+i]
		if including&likeComments != 0 {
			c.Comment = from.Comment
		}
		if including&likeStorage != 0 {
			c.Storage = from.Storage
		}
		var err error
		switch {
		case from.Identity != 0 && including&likeIdentity != 0:
			parameters := *s.identitySequence(from).Sequence
			err = s.addIdentity(ctx, t, c, from.Identity, nil, &parameters)
		case from.Identity != 0 || from.Default == nil:
		case from.Generated && including&likeGenerated != 0, !from.Generated && including&likeDefaults != 0:
			c.Default, c.Generated = mapping{source, t.Relation}.expr(from.Default), from.Generated
			err = s.newOIDs(ctx, &c.DefaultOID)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// A mapping copies parts of one table for another, which has columns of the same names. The copies have no OIDs.
type mapping struct{ from, to *catalog.Relation }

func (m mapping) column(num int) int {
	if num == 0 {
		return 0
	}
	return m.to.Column(m.from.Columns[num-1].Name).Num
}

func (m mapping) columns(numbers []int) []int {
	numbers = slices.Clone(numbers)
	for i, num := range numbers {
		numbers[i] = m.column(num)
	}
	return numbers
}

func (m mapping) expr(e *catalog.Expr) *catalog.Expr {
	if e == nil {
		return nil
	}
	uses := slices.Clone(e.Uses)
	for i, ref := range uses {
		if ref.OID == m.from.OID && ref.Column > 0 {
			uses[i] = catalog.Ref{OID: m.to.OID, Column: m.column(ref.Column)}
		}
	}
	return &catalog.Expr{SQL: e.SQL, Uses: uses}
}

func (m mapping) constraint(from *catalog.Constraint) *catalog.Constraint {
	c := *from
	c.OID, c.Parent, c.Comment, c.Columns, c.Check = 0, 0, "", m.columns(c.Columns), m.expr(c.Check)
	if c.Pending, c.Mirrors = false, nil; c.References != nil {
		references := *c.References
		references.SetColumns = m.columns(references.SetColumns)
		c.References = &references
	}
	return &c
}

// index copies an index and its constraint, if it has one, without their names.
func (m mapping) index(from *catalog.Index) (*catalog.Index, *catalog.Constraint) {
	x := *from
	x.OID, x.Name, x.Storage, x.Parent, x.Comment, x.ClusterOn = 0, "", 0, 0, "", false
	x.Layout = sharded(from, catalog.ShardsIn(from.Options))
	x.Keys, x.Include, x.Predicate = slices.Clone(x.Keys), m.columns(x.Include), m.expr(x.Predicate)
	for i, key := range x.Keys {
		x.Keys[i].Column, x.Keys[i].Expr = m.column(key.Column), m.expr(key.Expr)
	}
	if c := m.from.IndexConstraint(from.OID); c != nil {
		return &x, m.constraint(c)
	}
	return &x, nil
}

func checkTablespace(name string) error {
	if name != "" && name != "pg_default" {
		return pgerr.New(pgerr.UndefinedObject, "tablespace %q does not exist", name)
	}
	return nil
}

func checkTableMethod(name string) error {
	if name != "" && name != "heap" {
		return pgerr.New(pgerr.UndefinedObject, "access method %q does not exist", name)
	}
	return nil
}
