// Package sysview shows the catalog and the cluster to SQL: the relations of pg_catalog,
// information_schema and spandrel, and the functions that look objects up or describe them.
//
// Invariants:
//   - 1: every row is derived, when it is read, from the catalog or from the tables of built-in types and functions.
//   - 2: a session sees its own uncommitted changes, and only its own database.
//   - 3: the relations have the columns of PostgreSQL 17, whose grammar Spandrel reads.
package sysview

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spandreldb/spandrel/sql/bind"
	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/builtin/extension"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/deparse"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/types"
)

// A Host is what builtin.Context.Session must be.
type Host interface {
	// Context is that of the running statement.
	Context() context.Context
	Sysview() *Session
	// CheckWritable fails in a read-only transaction.
	CheckWritable(action string) error
}

// A Session serves one client.
type Session struct {
	tables *table.Session
	view   *catalog.View
	sql    deparse.Env
	names  deparse.Namer
	drawn  drawn
	// cache spares a relation that a query reads many times from being derived each time.
	cache  atomic.Pointer[derived]
	expiry *time.Timer
}

// cacheLifetime is how long a session that has stopped reading the catalog keeps its rows.
const cacheLifetime = 5 * time.Second

type derived struct {
	snapshot *catalog.Snapshot
	scope    catalog.Scope
	rows     map[catalog.OID][][]types.Value
}

// NewSession returns a session that works in the transactions of tables.
func NewSession(tables *table.Session, env *bind.Env) *Session {
	return &Session{
		tables: tables, view: tables.View, sql: deparse.Env{Env: env}, names: deparse.Namer{View: tables.View},
	}
}

// A source declares a system relation.
type source struct {
	// oid is zero for a view, which is given one.
	oid  catalog.OID
	name string
	// columns is a list of "name type" for those that rows supplies, and of "name type = text" for
	// those that are constant. The type is name if left out, and the text null is NULL. A * before the name of
	// a column says that its value is the OID or the name of the object, or of a part of it, that the row comes from.
	columns string
	// rows is nil for a relation that is always empty.
	rows func(*output)
	// live says that the rows depend on more than the catalog, and private that only superusers may read them.
	live, private bool
}

type relation struct {
	source
	*catalog.Relation
	template []types.Value
	supplied []int
}

const firstViewOID = 12000

var relations = sync.OnceValue(func() map[catalog.OID]*relation {
	all := map[catalog.OID]*relation{}
	for i, s := range slices.Concat(relationSources(), typeSources(), routineSources(), clusterSources(), viewSources(), statisticsSources(), standardSources(), localeSources(), publicationSources(), foreignSources(), emptySources()) {
		r := define(s, catalog.OID(firstViewOID+i))
		all[r.OID] = r
	}
	return all
})

func define(s source, viewOID catalog.OID) *relation {
	schema, name, qualified := strings.Cut(s.name, ".")
	if !qualified {
		schema, name = "pg_catalog", s.name
	}
	r := &relation{source: s, Relation: &catalog.Relation{Kind: catalog.KindTable, Persistence: catalog.Permanent, Virtual: true}}
	r.Header = catalog.Header{OID: s.oid, Name: name, Parent: systemSchemas[schema], Owner: catalog.PostgresRole}
	if s.oid == 0 {
		r.OID, r.Kind = viewOID, catalog.KindView
	}
	if r.ACL = catalog.EffectiveACL(r.Relation); !s.private {
		r.ACL = append(r.ACL, catalog.Grant{Grantor: catalog.PostgresRole, Privileges: catalog.Select})
	}
	for i, declaration := range strings.Split(s.columns, ",") {
		words := append(strings.Fields(declaration), "name")
		t := typeNamed(words[1])
		if name, ok := strings.CutPrefix(words[0], "*"); ok {
			words[0], r.Lookups = name, append(r.Lookups, i+1)
		}
		r.Columns = append(r.Columns, &catalog.Column{Name: words[0], Num: i + 1, Type: t, TypeOID: t.OID, Typmod: types.NoTypmod})
		value := types.Null
		if len(words) <= 3 {
			r.supplied = append(r.supplied, i)
		} else if words[3] != "null" {
			var err error
			if value, err = t.Parse(types.NewEnv(), strings.Trim(words[3], "'"), types.NoTypmod); err != nil {
				panic(fmt.Sprintf("%s.%s: %v", name, words[0], err))
			}
		}
		r.template = append(r.template, value)
	}
	r.DeriveRowType()
	return r
}

var systemSchemas = map[string]catalog.OID{
	"pg_catalog": catalog.PgCatalog, "information_schema": catalog.InformationSchema, "spandrel": catalog.SpandrelSchema,
}

func typeNamed(name string) *types.Type {
	if element, ok := strings.CutSuffix(name, "[]"); ok {
		return typeNamed(element).Array
	}
	t := types.ByName(name)
	if t == nil {
		panic("a system relation has a column of the unknown type " + name)
	}
	return t
}

// Relations returns the system relations, for catalog.Config.
func Relations() []*catalog.Relation {
	var all []*catalog.Relation
	for _, r := range relations() {
		all = append(all, r.Relation)
	}
	return all
}

// Define returns a system view whose rows another package serves. Its columns are a list of "name type".
func Define(oid catalog.OID, name, columns string) *catalog.Relation {
	return define(source{name: name, columns: columns}, oid).Relation
}

// An output collects the rows of a relation. The first error ends it.
type output struct {
	*Session
	ctx      context.Context
	relation *relation
	// only, unless it is nil, has the objects whose rows are wanted, by OID.
	only map[catalog.OID]catalog.Object
	key  types.Value
	rows [][]types.Value
	err  error
}

// add adds a row of the values that are not constant.
func (o *output) add(values ...types.Value) {
	if len(values) != len(o.relation.supplied) {
		o.fail(fmt.Errorf("%s takes %d values, not %d", o.relation.name, len(o.relation.supplied), len(values)))
		return
	}
	row := slices.Clone(o.relation.template)
	for i, place := range o.relation.supplied {
		row[place] = values[i]
	}
	o.rows = append(o.rows, row)
}

func (o *output) fail(err error) {
	if o.err == nil {
		o.err = err
	}
}

// must returns text as a value, or NULL if it is empty.
func (o *output) must(s string, err error) types.Value {
	o.fail(err)
	return optional(s)
}

// Rows returns the rows of a relation that is Virtual, which must not be changed. If column
// is not zero it is one of the relation's Lookups, and the rows that lack key there may be left out.
func (s *Session) Rows(ctx context.Context, r *catalog.Relation, column int, key types.Value) ([][]types.Value, error) {
	if r.Sequence != nil {
		state, left, err := s.view.Catalog().DB().PeekCounter(ctx, r.CounterKey(), r.Sequence.Sequence)
		return [][]types.Value{{integer(state.Last), integer(left), boolean(state.Called)}}, err
	}
	o := &output{Session: s, ctx: ctx, relation: relations()[r.OID]}
	if o.relation.rows == nil {
		return nil, nil
	}
	if column != 0 {
		o.narrow(r.Columns[column-1].Type, key)
	}
	if o.only != nil || o.relation.live {
		o.relation.rows(o)
		return o.rows, o.err
	}
	cached := s.derived().rows
	if rows, ok := cached[r.OID]; ok {
		return rows, nil
	}
	if o.relation.rows(o); o.err == nil {
		cached[r.OID] = o.rows
	}
	return o.rows, o.err
}

func (s *Session) derived() *derived {
	d := s.cache.Load()
	if d == nil || d.snapshot != s.view.Snapshot || d.scope != s.view.Scope() {
		d = &derived{s.view.Snapshot, s.view.Scope(), map[catalog.OID][][]types.Value{}}
		s.cache.Store(d)
	}
	if s.expiry == nil {
		s.expiry = time.AfterFunc(cacheLifetime, func() { s.cache.Store(nil) })
	}
	s.expiry.Reset(cacheLifetime)
	return d
}

// narrow limits the output to the objects of this database that have, or have a part with, an OID or a name.
func (o *output) narrow(t *types.Type, key types.Value) {
	o.only = map[catalog.OID]catalog.Object{}
	for _, schema := range o.schemas() {
		var object catalog.Object
		if t == types.Oid {
			object = o.view.Object(key.OID())
		} else {
			object = o.view.Object(o.view.Lookup(catalog.Relations, schema.OID, key.Text()))
		}
		if object != nil && object.Head().Parent == schema.OID {
			o.only[object.Head().OID] = object
		}
	}
	if o.key = key; len(o.only) == 0 && t == types.Oid && o.view.Object(key.OID()) != nil {
		o.only = nil // It is a schema, or something else that is in none.
	}
}

// wants reports whether the row of something built in may be wanted.
func (o *output) wants(id catalog.OID) bool { return o.only == nil || o.key.OID() == id }

// Declare declares the functions.
func Declare(t *builtin.Table) {
	extension.Declare(t)
	for _, declare := range []func(declarer){
		declareNames, declareDefinitions, declareInquiries, declarePrivileges, declareSequences, declareCluster,
		declareServer, declarePublications, declareTransactionIDs, declareIndexProperties, declareTypeProperties, declareObjectProperties,
	} {
		declare(declarer{t})
	}
}

// A call is a call of one of this package's functions.
type call struct {
	*Session
	host  Host
	ctx   context.Context
	types []*types.Type
	args  []types.Value
}

func newCall(c *builtin.Call, args []types.Value) call {
	host := c.Session.(Host)
	return call{host.Sysview(), host, host.Context(), c.Args, args}
}

type declarer struct{ table *builtin.Table }

func (d declarer) function(signature string, f func(call) (types.Value, error)) {
	d.table.Func(signature, func(c *builtin.Call, args []types.Value) (types.Value, error) { return f(newCall(c, args)) })
}

// lookup declares a function that cannot fail.
func (d declarer) lookup(signature string, f func(call) types.Value) {
	d.function(signature+" stable", func(c call) (types.Value, error) { return f(c), nil })
}

// set declares a function that returns rows.
func (d declarer) set(signature string, f func(call) ([][]types.Value, error)) {
	d.table.Set(signature, func(c *builtin.Call, args []types.Value) (builtin.Iterator, error) {
		rows, err := f(newCall(c, args))
		return func() (types.Value, bool, error) {
			if len(rows) == 0 {
				return types.Null, false, nil
			}
			row := rows[0]
			if rows = rows[1:]; len(row) == 1 {
				return row[0], true, nil
			}
			return types.NewRecord(c.Result, row), true, nil
		}, err
	})
}
