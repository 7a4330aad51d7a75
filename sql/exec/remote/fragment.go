// Package remote runs the first steps of a query at the range that holds the rows, so that fewer bytes cross the network.
//
// Invariants:
//   - 1: a fragment only saves work. The gateway still tests every row that it gets, and a range
//     that cannot run a fragment sends its rows as they are.
//   - 2: a range raises no SQL error. It sends the row that caused one, and the gateway raises it in its turn.
//   - 3: each row is either sent, counted in one summary, or known not to meet the conditions or to have no pair in a join.
//   - 4: a fragment has only built-in types and immutable functions, and no setting changes its result.
package remote

import (
	"slices"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/exec/eval"
	"github.com/spandreldb/spandrel/sql/exec/rows"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

const formatVersion = 1

// A fragment is a tree.Pushdown as it is sent.
type fragment struct {
	// tag tells the table's rows from those of the tables that are interleaved with it.
	tag catalog.Tag
	// kept has the places in the table of the columns that the gateway wants.
	kept       []int
	columns    []column
	conditions []expr
	sieves     []sieve
	summarize  bool
	keys       []expr
	// calls are aggregates, whose last argument is their filter.
	calls []expr
}

// A sieve has the values that a key may have, as values of a type.
type sieve struct {
	key  expr
	oid  types.OID
	bits []byte
}

func (s *sieve) code(c *codec.Coder) {
	s.key.code(c)
	codec.Uint(c, &s.oid)
	c.Bytes(&s.bits)
}

// A column is one that the expressions read.
type column struct {
	place      int
	oid        types.OID
	hasMissing bool
	missing    []byte
}

type expr struct {
	op        tree.Op
	oid       types.OID
	collation string
	// place is that of a Ref among the columns, and value is a framed constant.
	place int
	value []byte
	// function and params name the overload of a call.
	function string
	params   []types.OID
	args     []expr
}

func (f *fragment) code(c *codec.Coder) {
	c.Version(formatVersion)
	codec.Uint(c, &f.tag)
	codec.List(c, &f.kept, func(place *int, c *codec.Coder) { codec.Uint(c, place) })
	codec.List(c, &f.columns, (*column).code)
	codec.List(c, &f.conditions, (*expr).code)
	codec.List(c, &f.sieves, (*sieve).code)
	c.Bool(&f.summarize)
	codec.List(c, &f.keys, (*expr).code)
	codec.List(c, &f.calls, (*expr).code)
}

func (col *column) code(c *codec.Coder) {
	codec.Uint(c, &col.place)
	codec.Uint(c, &col.oid)
	c.Bool(&col.hasMissing)
	c.Bytes(&col.missing)
}

func (e *expr) code(c *codec.Coder) {
	codec.Uint(c, &e.op)
	codec.Uint(c, &e.oid)
	c.Text(&e.collation)
	codec.Uint(c, &e.place)
	c.Bytes(&e.value)
	c.Text(&e.function)
	codec.List(c, &e.params, func(oid *types.OID, c *codec.Coder) { codec.Uint(c, oid) })
	codec.List(c, &e.args, (*expr).code)
}

// An Encoder makes the fragments of one scan. It belongs to one goroutine.
type Encoder struct {
	fragment fragment
	scan     *tree.Scan
	own      *tree.Set
	scope    eval.Scope
	// holes are the constants whose values are known only when the scan starts.
	holes []hole
}

type hole struct {
	place *[]byte
	t     *types.Type
	value eval.Func
}

// NewEncoder returns the encoder for a scan that has a Pushdown. s has its outer columns.
func NewEncoder(scan *tree.Scan, s eval.Scope) *Encoder {
	e := &Encoder{scan: scan, own: tree.Output(scan), scope: s}
	f := &e.fragment
	f.tag, f.kept, f.conditions = scan.Table.Tag, scan.Wanted(), e.list(scan.Pushdown.Conditions)
	f.sieves = make([]sieve, len(scan.Pushdown.Sifters))
	for i, j := range scan.Pushdown.Sifters {
		f.sieves[i].oid = j.KeyTypes[0].OID
		e.fill(&f.sieves[i].key, j.LeftKeys[0])
	}
	if a := scan.Pushdown.Aggregate; a != nil {
		f.summarize, f.keys, f.calls = true, make([]expr, len(a.Keys)), make([]expr, len(a.Calls))
		for i, k := range a.Keys {
			e.fill(&f.keys[i], k.Expr)
		}
		for i, c := range a.Calls {
			filter := c.Filter
			if filter == nil {
				filter = tree.Bool(true)
			}
			f.calls[i].describe(&tree.Expr{Op: tree.Call, Type: c.Func.Result, Func: c.Func, Collation: c.Collation})
			f.calls[i].args = e.list(append(slices.Clip(c.Args), filter))
		}
	}
	return e
}

func (e *Encoder) list(exprs []*tree.Expr) []expr {
	list := make([]expr, len(exprs))
	for i, source := range exprs {
		e.fill(&list[i], source)
	}
	return list
}

func (e *expr) describe(source *tree.Expr) {
	if e.op, e.oid = source.Op, source.Type.OID; source.Collation != nil {
		e.collation = source.Collation.Name
	}
	if source.Func != nil {
		e.function = source.Func.Func.Name
		for _, p := range source.Func.Params {
			e.params = append(e.params, p.Type.OID)
		}
	}
}

func (e *Encoder) fill(out *expr, source *tree.Expr) {
	switch {
	case !tree.Uses(source).Meets(e.own):
		out.op, out.oid = tree.Const, source.Type.OID
		e.holes = append(e.holes, hole{&out.value, source.Type, e.scope.Compile(source)})
	case source.Op == tree.Ref:
		out.describe(source)
		out.place = e.column(source.Column)
	default:
		out.describe(source)
		out.args = e.list(source.Args)
	}
}

func (e *Encoder) column(c *tree.Column) int {
	f := &e.fragment
	if i := slices.IndexFunc(f.columns, func(other column) bool { return other.place == c.Num-1 }); i >= 0 {
		return i
	}
	missing := e.scan.Table.Columns[c.Num-1].Missing
	f.columns = append(f.columns, column{c.Num - 1, c.Type.OID, missing != nil, missing})
	return len(f.columns) - 1
}

// Encode returns the fragment for the present parameters and outer columns, and the present sieves of joins.
// It is nil if a constant cannot be computed, which is an error only if a row comes to need it.
func (e *Encoder) Encode(sieves map[*tree.Join]rows.Sieve) []byte {
	for i, j := range e.scan.Pushdown.Sifters {
		e.fragment.sieves[i].bits = sieves[j]
	}
	for _, h := range e.holes {
		v, err := h.value(nil)
		if err != nil {
			return nil
		}
		*h.place = h.t.AppendFramed((*h.place)[:0], v)
	}
	c := codec.Encoder(nil)
	e.fragment.code(c)
	return c.Output()
}

// ReadSummary reads the keys of a group into key, and returns the state of each of its aggregates.
func ReadSummary(summary []byte, keyTypes []*types.Type, key []types.Value) (states [][]byte, err error) {
	for i, t := range keyTypes {
		if key[i], summary, err = t.LoadFramed(summary); err != nil {
			return nil, err
		}
	}
	r := codec.NewReader(summary)
	return codec.ReadList(r, (*codec.Reader).Bytes), r.Err()
}
