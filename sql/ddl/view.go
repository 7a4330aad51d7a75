package ddl

import (
	"context"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/ddl/option"
	"github.com/spandreldb/spandrel/sql/deparse"
	"github.com/spandreldb/spandrel/sql/parse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// resultColumns returns columns for the results of a query, of which the first take the given names.
func resultColumns(results []tree.Result, names []*pg.Node) ([]*catalog.Column, error) {
	if len(names) > len(results) {
		return nil, pgerr.New(pgerr.SyntaxError, "too many column names were specified")
	}
	columns := make([]*catalog.Column, len(results))
	for i, result := range results {
		c := &catalog.Column{Name: result.Name, Type: result.Type, Typmod: result.Typmod}
		if i < len(names) {
			c.Name = names[i].GetString_().Sval
		}
		if c.Type == types.Unknown {
			c.Type = types.Text
		}
		if result.Collation != nil && c.Type.Collation != nil && result.Collation != c.Type.Collation {
			if c.Collation = result.Collation.Name; result.Collation == types.Indeterminate {
				return nil, types.ErrIndeterminate
			}
		}
		columns[i] = c
	}
	return columns, nil
}

func (s *Session) appendColumns(r *catalog.Relation, columns []*catalog.Column) error {
	for _, c := range columns {
		if err := s.appendColumn(r, c); err != nil {
			return err
		}
	}
	return nil
}

// defineQuery binds the query of a view, and returns its stored form and its columns.
func (s *Session) defineQuery(ctx context.Context, query *pg.Node, names []*pg.Node) (*catalog.Expr, []*catalog.Column, error) {
	if intoOf(query.GetSelectStmt()) != nil {
		return nil, nil, pgerr.New(pgerr.FeatureNotSupported, "views must not contain SELECT INTO")
	}
	bound, err := s.sql.Expr(ctx, query, deparse.Place{Kind: deparse.Query})
	if err != nil {
		return nil, nil, err
	}
	if bound.Statement.Writes {
		return nil, nil, pgerr.New(pgerr.FeatureNotSupported, "views must not contain data-modifying statements in WITH")
	}
	columns, err := resultColumns(bound.Statement.Results, names)
	return bound.Store(), columns, err
}

func (s *Session) usesTemporary(e *catalog.Expr) bool {
	return slices.ContainsFunc(e.Uses, func(ref catalog.Ref) bool {
		r := s.view.RelationByOID(ref.OID)
		return r != nil && r.Persistence == catalog.Temporary
	})
}

func (s *Session) createView(ctx context.Context, n *pg.ViewStmt) error {
	query, columns, err := s.defineQuery(ctx, n.Query, n.Aliases)
	if err != nil {
		return err
	}
	name := proto.Clone(n.View).(*pg.RangeVar)
	switch persistence := catalog.Persistence(name.Relpersistence[0]); {
	case persistence == catalog.Unlogged:
		return pgerr.New(pgerr.SyntaxError, "views cannot be unlogged because they do not have storage")
	case persistence == catalog.Permanent && s.usesTemporary(query):
		name.Relpersistence = string(catalog.Temporary)
		s.notice(pgerr.SuccessfulCompletion, "view %q will be a temporary view", name.Relname)
	}
	r, err := s.viewToDefine(ctx, name, n.Replace)
	if err != nil {
		return err
	}
	if err := checkReplaceable(r, columns); err != nil {
		return err
	}
	if err := s.appendColumns(r, columns[len(r.Columns):]); err != nil {
		return err
	}
	options := n.Options
	if n.WithCheckOption > pg.ViewCheckOption_NO_CHECK_OPTION {
		value := map[pg.ViewCheckOption]string{pg.ViewCheckOption_LOCAL_CHECK_OPTION: "local", pg.ViewCheckOption_CASCADED_CHECK_OPTION: "cascaded"}[n.WithCheckOption]
		options = append(slices.Clip(options), pg.MakeSimpleDefElemNode("check_option", pg.MakeStrNode(value), -1))
	}
	if r.Options, err = option.OfViews.Set(nil, options); err != nil {
		return err
	}
	r.Query = query
	return s.view.Put(ctx, r)
}

// viewToDefine returns a new view, or a copy of the one to replace.
func (s *Session) viewToDefine(ctx context.Context, name *pg.RangeVar, replace bool) (*catalog.Relation, error) {
	schema, _, err := s.placeRelation(ctx, name)
	if err != nil {
		return nil, err
	}
	existing, err := s.view.Reserve(ctx, catalog.Relations, schema.OID, name.Relname)
	if err != nil {
		return nil, err
	}
	if existing == 0 || !replace {
		r, err := s.newRelation(ctx, name, catalog.KindView, false)
		if err != nil {
			return nil, err
		}
		return r, s.newOIDs(ctx, &r.RuleOID)
	}
	ref, err := s.addressRelation(ctx, pg.ObjectType_OBJECT_VIEW, []string{schema.Name, name.Relname}, exclusive)
	if err != nil {
		return nil, err
	}
	return catalog.Edit(ctx, s.view, s.view.RelationByOID(ref.OID))
}

// checkReplaceable sees that columns begin with those that a view has.
func checkReplaceable(r *catalog.Relation, columns []*catalog.Column) error {
	if len(columns) < len(r.Columns) {
		return pgerr.New(pgerr.InvalidTableDefinition, "cannot drop columns from view")
	}
	for i, old := range r.Columns {
		switch c := columns[i]; {
		case c.Name != old.Name:
			return pgerr.New(pgerr.InvalidTableDefinition, "cannot change name of view column %q to %q", old.Name, c.Name)
		case !c.Type.Is(old.Type) || c.Typmod != old.Typmod:
			return pgerr.New(pgerr.InvalidTableDefinition, "cannot change data type of view column %q from %s to %s", c.Name, old.Type.Format(old.Typmod), c.Type.Format(c.Typmod))
		case c.Collated() != old.Collated():
			return pgerr.New(pgerr.InvalidTableDefinition, "cannot change collation of view column %q", c.Name)
		}
	}
	return nil
}

// firstSelect returns the SELECT that a set operation begins with.
func firstSelect(n *pg.SelectStmt) *pg.SelectStmt {
	for n.GetLarg() != nil {
		n = n.Larg
	}
	return n
}

func intoOf(n *pg.SelectStmt) *pg.IntoClause { return firstSelect(n).GetIntoClause() }

// IsSelectInto reports whether a statement is SELECT … INTO, which Run takes.
func IsSelectInto(node *pg.Node) bool { return intoOf(node.GetSelectStmt()) != nil }

func (s *Session) selectInto(ctx context.Context, n *pg.SelectStmt) (string, error) {
	query := proto.Clone(n).(*pg.SelectStmt)
	firstSelect(query).IntoClause = nil
	return s.createTableAs(ctx, &pg.CreateTableAsStmt{Query: &pg.Node{Node: &pg.Node_SelectStmt{SelectStmt: query}}, Into: intoOf(n)})
}

func (s *Session) createTableAs(ctx context.Context, n *pg.CreateTableAsStmt) (tag string, err error) {
	var definition *catalog.Expr
	var columns []*catalog.Column
	kind, tag := catalog.KindTable, "CREATE TABLE AS"
	if n.Objtype == pg.ObjectType_OBJECT_MATVIEW {
		kind, tag = catalog.KindMaterializedView, "CREATE MATERIALIZED VIEW"
		if definition, columns, err = s.defineQuery(ctx, n.Query, n.Into.ColNames); err != nil {
			return "", err
		}
		if s.usesTemporary(definition) || n.Into.Rel.Relpersistence != string(catalog.Permanent) {
			return "", pgerr.Unsupported("a materialized view that is unlogged, or uses temporary objects,")
		}
	} else {
		results, err := s.host.Describe(ctx, n.Query)
		if err != nil {
			return "", err
		}
		if columns, err = resultColumns(results, n.Into.ColNames); err != nil {
			return "", err
		}
	}
	t, err := s.newTable(ctx, n.Into, kind, n.IfNotExists)
	if t == nil || err != nil {
		return tag, err
	}
	if err := s.appendColumns(t.Relation, columns); err != nil {
		return "", err
	}
	if definition != nil {
		t.Query, t.Unpopulated = definition, n.Into.SkipData
		if err := s.newOIDs(ctx, &t.RuleOID); err != nil {
			return "", err
		}
	}
	if !n.Into.SkipData {
		if err := s.load(ctx, t.Relation, n.Query); err != nil {
			return "", err
		}
	}
	if !n.Into.SkipData || n.Query.GetExecuteStmt() != nil {
		tag = fmt.Sprintf("SELECT %d", t.Rows)
	}
	return tag, s.store(ctx, t)
}

// load fills a relation's new storage from a query.
func (s *Session) load(ctx context.Context, r *catalog.Relation, query *pg.Node) error {
	loader, err := s.tables.NewLoader(ctx, r)
	if err != nil {
		return err
	}
	if err := s.host.Query(ctx, query, func(row []types.Value) error { return loader.Add(ctx, row) }); err != nil {
		return err
	}
	r.Rows, err = loader.Finish(ctx)
	r.Analyzed = r.Rows > 0
	return err
}

func (s *Session) refresh(ctx context.Context, n *pg.RefreshMatViewStmt) error {
	mode := txn.AccessExclusive
	if n.Concurrent {
		mode = txn.Exclusive // Readers keep the old storage until the commit.
	}
	r, err := s.lockRelation(ctx, n.Relation, mode, s.maintains)
	switch {
	case err != nil:
		return err
	case r.Kind != catalog.KindMaterializedView:
		return pgerr.New(pgerr.FeatureNotSupported, "%q is not a materialized view", r.Name)
	case !n.Concurrent:
	case r.Unpopulated:
		return pgerr.New(pgerr.FeatureNotSupported, "CONCURRENTLY cannot be used when the materialized view is not populated")
	case n.SkipData:
		return pgerr.New(pgerr.SyntaxError, "CONCURRENTLY and WITH NO DATA options cannot be used together")
	case !slices.ContainsFunc(r.Indexes, func(x *catalog.Index) bool {
		return x.Unique && !x.Invalid && x.Predicate == nil && !slices.ContainsFunc(x.Keys, func(k catalog.IndexKey) bool { return k.Expr != nil })
	}):
		return pgerr.New(pgerr.ObjectNotInPrerequisiteState, "cannot refresh materialized view %q concurrently", r.Name).
			WithHint("Create a unique index with no WHERE clause on one or more columns of the materialized view.")
	}
	return update(ctx, s, r, func(r *catalog.Relation) error {
		r.Unpopulated = n.SkipData
		if err := s.tables.RenewStorage(ctx, r); err != nil || n.SkipData {
			return err
		}
		query, err := parse.One(r.Query.SQL)
		if err != nil {
			return err
		}
		defer s.view.Maintain(r.Owner)()
		before := s.view.RelationByOID(r.OID).StorageIDs()
		if err := s.load(ctx, r, query); err != nil {
			return err
		}
		if now := s.view.RelationByOID(r.OID); now == nil || !slices.Equal(now.StorageIDs(), before) {
			return pgerr.Unsupported("changing materialized view %q while it is refreshed", r.Name)
		}
		return nil
	})
}

// viewsOf lists the views and materialized views that use a relation or its row type.
func (s *Session) viewsOf(oid catalog.OID) (views []catalog.Object) {
	for _, d := range s.view.Dependents(catalog.Ref{OID: oid}) {
		if r := s.view.RelationByOID(d.By.OID); r != nil && r.Query != nil {
			views = append(views, r)
		}
	}
	return views
}
