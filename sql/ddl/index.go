package ddl

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/ddl/option"
	"github.com/spandreldb/spandrel/sql/deparse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

const maxIndexColumns = 32

func (s *Session) createIndex(ctx context.Context, n *pg.IndexStmt) error {
	if n.Concurrent {
		if err := s.alone("CREATE INDEX CONCURRENTLY"); err != nil {
			return err
		}
	}
	r, err := s.lockRelation(ctx, n.Relation, txn.AccessShare, s.owns)
	if err != nil {
		return err
	}
	if !r.IsTable() && r.Kind != catalog.KindMaterializedView {
		return pgerr.New(pgerr.WrongObjectType, "cannot create index on relation %q", r.Name)
	}
	if err := s.checkIdle(r, "CREATE INDEX"); err != nil {
		return err
	}
	if schema := catalog.Get[*catalog.Schema](s.view.Snapshot, r.Parent); schema.TempNode == 0 {
		if err := s.view.Check(schema, catalog.Create); err != nil {
			return err
		}
	}
	x, err := s.defineIndex(ctx, r, n)
	if err != nil {
		return err
	}
	if x.Name != "" {
		if err := s.reserve(ctx, catalog.Relations, r.Parent, x.Name); err != nil {
			return s.skip(n.IfNotExists, err)
		}
	}
	if online, err := s.online(ctx, r, n.Concurrent); err != nil {
		return err
	} else if online && x.Stored() {
		err := s.addIndexOnline(ctx, r, x, nil)
		if n.Concurrent && refusesRows(err) {
			// If this fails, there is just no index.
			s.view.AtEnd(func() { _ = leaveInvalid(context.WithoutCancel(ctx), s.view.Catalog(), r, x) })
		}
		return err
	}
	if r, err = lockObject(ctx, s, r, txn.Share); err != nil {
		return err
	}
	t, err := s.edit(ctx, r)
	if err != nil {
		return err
	}
	if err := s.addIndex(ctx, t, x, nil); err != nil {
		return err
	}
	if n.Relation.Inh {
		return s.bequeath(ctx, t)
	}
	return s.store(ctx, t)
}

// refusesRows reports whether an error is about the data of a table, so that its statement will not be tried again.
func refusesRows(err error) bool {
	e, ok := errors.AsType[*pgerr.Error](err)
	return ok && option.OneOf("22", "23", "54", "P0")(string(e.Code[:2]))
}

// leaveInvalid records an index whose build has failed, for REINDEX or DROP INDEX, unless its table has changed since.
func leaveInvalid(ctx context.Context, c *catalog.Catalog, was *catalog.Relation, x *catalog.Index) error {
	return aside(ctx, c, func(s *Session) error {
		r, err := lockObject(ctx, s, was, gentle)
		if err != nil || r.Parent != was.Parent || !slices.EqualFunc(r.Columns, was.Columns, func(a, b *catalog.Column) bool { return a.Name == b.Name && a.TypeOID == b.TypeOID }) {
			return err
		}
		x.Invalid, x.Storage = true, 0
		return s.alter(ctx, r, func(t *draft) error {
			if err := s.nameIndex(ctx, t, x, nil); err != nil {
				return err
			}
			return s.appendIndex(ctx, t, x, nil)
		})
	})
}

// checkIdle refuses to change a table that an enclosing statement is using, or on which deferred checks wait.
func (s *Session) checkIdle(r *catalog.Relation, statement string) error {
	if s.host != nil && s.host.InUse(r.OID) {
		return pgerr.New(pgerr.ObjectInUse, "cannot %s %q because it is being used by active queries in this session", statement, r.Name)
	}
	if s.tables.HasPendingChecks(r.OID) {
		return pgerr.New(pgerr.ObjectInUse, "cannot %s %q because it has pending trigger events", statement, r.Name)
	}
	return nil
}

// defineIndex returns the index that a statement describes, which may lack a name.
func (s *Session) defineIndex(ctx context.Context, r *catalog.Relation, n *pg.IndexStmt) (x *catalog.Index, err error) {
	x = &catalog.Index{Name: n.Idxname, Method: n.AccessMethod, Unique: n.Unique, NullsNotDistinct: n.NullsNotDistinct}
	switch {
	case option.OfIndexes[x.Method] == nil:
		return nil, pgerr.New(pgerr.UndefinedObject, "access method %q does not exist", x.Method)
	case len(n.IndexParams)+len(n.IndexIncludingParams) > maxIndexColumns:
		return nil, pgerr.New(pgerr.TooManyColumns, "cannot use more than %d columns in an index", maxIndexColumns)
	case x.Unique && x.Method != "btree":
		return nil, pgerr.New(pgerr.FeatureNotSupported, "access method %q does not support unique indexes", x.Method)
	case len(n.IndexParams) > 1 && (x.Method == "hash" || x.Method == "spgist"):
		return nil, pgerr.New(pgerr.FeatureNotSupported, "access method %q does not support multicolumn indexes", x.Method)
	case len(n.IndexIncludingParams) > 0 && option.OneOf("hash", "gin", "brin")(x.Method):
		return nil, pgerr.New(pgerr.FeatureNotSupported, "access method %q does not support included columns", x.Method)
	}
	if err := checkTablespace(n.TableSpace); err != nil {
		return nil, err
	}
	if x.Options, err = option.OfIndexes[x.Method].Set(nil, n.Options); err != nil {
		return nil, err
	}
	for _, node := range n.IndexParams {
		key, err := s.defineIndexKey(ctx, r, x.Method, node.GetIndexElem())
		if err != nil {
			return nil, err
		}
		base := key.Name
		for i := 1; slices.ContainsFunc(x.Keys, func(k catalog.IndexKey) bool { return k.Name == key.Name }); i++ {
			key.Name = base + strconv.Itoa(i)
		}
		x.Keys = append(x.Keys, key)
	}
	for _, node := range n.IndexIncludingParams {
		if node.GetIndexElem().Expr != nil {
			return nil, pgerr.New(pgerr.FeatureNotSupported, "expressions are not supported in included columns")
		}
		c, err := columnNamed(r, node.GetIndexElem().Name)
		if err != nil {
			return nil, err
		}
		x.Include = append(x.Include, c.Num)
	}
	if n.WhereClause != nil {
		bound, err := s.immutable(ctx, n.WhereClause, deparse.Condition(deparse.IndexPredicate, r))
		if err != nil {
			return nil, err
		}
		x.Predicate = bound.Store()
	}
	x.Layout = sharded(x, catalog.ShardsIn(x.Options))
	return x, nil
}

func (s *Session) immutable(ctx context.Context, node *pg.Node, place deparse.Place) (*deparse.Bound, error) {
	bound, err := s.sql.Expr(ctx, node, place)
	if err == nil && !bound.Immutable() {
		err = pgerr.New(pgerr.InvalidObjectDefinition, "functions in %s must be marked IMMUTABLE", place.Kind)
	}
	return bound, err
}

func (s *Session) defineIndexKey(ctx context.Context, r *catalog.Relation, method string, e *pg.IndexElem) (key catalog.IndexKey, err error) {
	name, expr, collation := e.Name, e.Expr, e.Collation
	if collate := expr.GetCollateClause(); collate != nil {
		if expr = collate.Arg; collation == nil {
			collation = collate.Collname
		}
	}
	if fields := expr.GetColumnRef().GetFields(); len(fields) == 1 && r.Column(fields[0].GetString_().GetSval()) != nil {
		name, expr = fields[0].GetString_().Sval, nil
	}
	if expr == nil {
		c, err := columnNamed(r, name)
		if err != nil {
			return key, err
		}
		key = catalog.IndexKey{Column: c.Num, Name: c.Name, Type: c.Type, Collation: c.Collation}
	} else {
		bound, err := s.immutable(ctx, expr, deparse.Place{Kind: deparse.IndexExpression, Table: r})
		if err != nil {
			return key, err
		}
		key = catalog.IndexKey{Expr: bound.Store(), Name: cmp.Or(bound.Name(), "expr"), Type: bound.Expr.Type}
		if c := bound.Expr.Collation; key.Type.Collation != nil && c != nil && c != key.Type.Collation {
			if key.Collation = c.Name; c == types.Indeterminate && collation == nil {
				return key, types.ErrIndeterminate
			}
		}
	}
	if collation != nil {
		if key.Collation, err = collationFor(key.Type, collation); err != nil {
			return key, err
		}
	}
	key.Desc = e.Ordering == pg.SortByDir_SORTBY_DESC
	key.NullsFirst = e.NullsOrdering == pg.SortByNulls_SORTBY_NULLS_FIRST || key.Desc && e.NullsOrdering != pg.SortByNulls_SORTBY_NULLS_LAST
	if method != "btree" && (e.Ordering > pg.SortByDir_SORTBY_DEFAULT || e.NullsOrdering > pg.SortByNulls_SORTBY_NULLS_DEFAULT) {
		return key, pgerr.New(pgerr.FeatureNotSupported, "access method %q does not support ordering options", method)
	}
	if key.Type.Kind == types.KindPseudo {
		return key, pgerr.New(pgerr.InvalidTableDefinition, "column %q has pseudo-type %s", key.Name, key.Type)
	}
	if len(e.Opclass) > 0 {
		key.Opclass = e.Opclass[len(e.Opclass)-1].GetString_().Sval
	}
	key.SetType(key.Type)
	return key, checkOpclass(method, &key)
}

// checkOpclass sees that a key's type can be indexed, and forgets an operator class that is the default.
func checkOpclass(method string, key *catalog.IndexKey) error {
	class, err := catalog.FindOpclass(method, key.Opclass, key.Type)
	if err == nil && class.Default {
		key.Opclass = ""
	}
	return err
}

// addIndex names and builds an index, with the constraint that owns it, if any.
func (s *Session) addIndex(ctx context.Context, t *draft, x *catalog.Index, c *catalog.Constraint) error {
	if err := checkPartitionedKey(t.Relation, x); err != nil {
		return err
	}
	if err := s.nameIndex(ctx, t, x, c); err != nil {
		return err
	}
	if err := s.appendIndex(ctx, t, x, c); err != nil {
		return err
	}
	return s.fillIndex(ctx, t, x)
}

// nameIndex reserves the name of an index, which it makes up if there is none.
func (s *Session) nameIndex(ctx context.Context, t *draft, x *catalog.Index, c *catalog.Constraint) error {
	if x.Name == "" {
		x.Name = s.indexName(t, x, c)
	}
	if s.relationNameTaken(t.Relation, x.Name) {
		return duplicateRelation(x.Name)
	}
	return s.reserve(ctx, catalog.Relations, t.Parent, x.Name)
}

func (s *Session) appendIndex(ctx context.Context, t *draft, x *catalog.Index, c *catalog.Constraint) error {
	if err := s.newOIDs(ctx, &x.OID); err != nil {
		return err
	}
	if c != nil {
		if err := s.constrainIndex(ctx, t, x, c); err != nil {
			return err
		}
	}
	t.Indexes = append(t.Indexes, x)
	return nil
}

func (s *Session) indexName(t *draft, x *catalog.Index, c *catalog.Constraint) string {
	var columns []string
	for _, key := range x.Keys {
		columns = append(columns, key.Name)
	}
	columns, label := append(columns, columnNames(t.Relation, x.Include)...), "idx"
	if c != nil {
		if label = "key"; c.Kind == catalog.PrimaryKey {
			columns, label = nil, "pkey"
		}
	}
	return freeName(t.Name, columns, label, func(name string) bool {
		return s.relationNameTaken(t.Relation, name) || c != nil && s.constraintNameTaken(t.Parent, t.Constraints, name)
	})
}

// fillIndex gives an index new storage, with an entry for each row. For a primary key that means rewriting the table.
func (s *Session) fillIndex(ctx context.Context, t *draft, x *catalog.Index) (err error) {
	switch clustered := x.Primary && !x.Deferrable; {
	case t.Storage == 0 || !x.Stored():
		return nil
	case clustered && t.empty:
		x.Storage = t.Storage
		host, err := s.layOut(ctx, t)
		if host != nil {
			t.MoveTo(host.Storage)
		}
		return err
	case clustered:
		return s.rewrite(ctx, t, t.Columns, nil)
	case x.Primary:
		if err := s.validate(ctx, t, t.LiveColumns()); err != nil {
			return err
		}
	}
	x.Invalid = false
	x.Layout = sharded(x, catalog.ShardsIn(x.Options))
	if x.Storage, err = s.view.NewStorage(ctx); err != nil || t.empty {
		return err
	}
	// An index's expressions run with its owner's privileges, and not those of whoever builds it.
	defer s.view.Maintain(t.Owner)()
	t.Rows, err = s.tables.BuildIndex(ctx, t.Relation, x)
	t.Analyzed = t.Analyzed || t.Rows > 0
	return err
}
