package remote

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/builtin/library"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/exec/eval"
	"github.com/spandreldb/spandrel/sql/exec/rows"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// These bound what a range spends on one request.
const (
	// requestTime and replyBytes end it after the present page.
	requestTime = 50 * time.Millisecond
	replyBytes  = 1 << 20
	// giveUpTime makes it stop evaluating in the middle of a page.
	giveUpTime = 500 * time.Millisecond
	// groupBytes bounds the keys of its groups. The rows of any more are sent.
	groupBytes = 256 << 10
	// clockEvery is how many rows pass between looks at the clock.
	clockEvery = 16
)

var functions = sync.OnceValue(func() *builtin.Registry { return library.Registry() })

type aggregate struct {
	f      *builtin.Func
	call   *builtin.Call
	args   eval.List
	filter eval.Func
	values rows.Row
	takes  bool
}

type evaluation struct {
	fragment
	began time.Time
	// stored describes the columns of the table that are read, which are at places.
	stored    []*catalog.Column
	places    []int
	row       rows.Row
	condition eval.Func

	keyExprs     eval.List
	keyTypes     []*types.Type
	key          rows.Row
	aggregates   []aggregate
	groups       *rows.Table
	accumulators []builtin.Partial
	keyBytes     int

	out   []txn.Pair
	arena []byte
	bytes int
}

// Evaluate runs a fragment over the pages of stored rows that next returns, until there are no
// more or it has enough: limit pairs, or what its bounds allow. It returns the rows that may meet the
// conditions, cut down to the wanted columns, and a pair with no key for each group that it summarized.
func Evaluate(data []byte, limit int, next func() []txn.Pair) (out []txn.Pair, err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("evaluating a fragment: %v", r)
		}
	}()
	e := &evaluation{began: time.Now()}
	if err := e.compile(data); err != nil {
		return nil, err
	}
	for page := next(); page != nil; page = next() {
		if err := e.add(page); err != nil {
			return nil, err
		}
		if len(e.out) >= limit || e.bytes >= replyBytes || time.Since(e.began) >= requestTime {
			break
		}
	}
	return e.finish(), nil
}

func (e *evaluation) overdue() error {
	if time.Since(e.began) > giveUpTime {
		return context.DeadlineExceeded
	}
	return nil
}

func (e *evaluation) compile(data []byte) error {
	c := codec.Decoder(data)
	if e.code(c); c.Err() != nil {
		return c.Err()
	}
	b := &builder{functions: functions()}
	s := eval.Scope{Run: &eval.Run{Call: &builtin.Context{Env: types.NewEnv(), Interrupted: e.overdue}, Number: 1}}
	for i, col := range e.columns {
		if more := col.place + 1 - len(e.stored); more > 0 {
			e.stored, s.Layout = append(e.stored, make([]*catalog.Column, more)...), append(s.Layout, make([]*tree.Column, more)...)
		}
		e.stored[col.place], s.Layout[col.place] = &catalog.Column{Type: b.typeOf(col.oid)}, &tree.Column{ID: i + 1}
		if col.hasMissing {
			e.stored[col.place].Missing = append([]byte{}, col.missing...)
		}
		e.places, b.columns = append(e.places, col.place), append(b.columns, s.Layout[col.place])
	}
	conditions, keys, calls := b.list(e.conditions), b.list(e.keys), b.list(e.calls)
	if b.err != nil {
		return b.err
	}
	e.row, e.condition, e.keyExprs, e.key = make(rows.Row, len(e.stored)), s.CompileAll(conditions), s.CompileList(keys), make(rows.Row, len(keys))
	for _, key := range keys {
		e.keyTypes = append(e.keyTypes, key.Type)
	}
	e.groups = rows.NewTable(&rows.Budget{Limit: types.MaxSize}, e.keyTypes, len(keys))
	for _, call := range calls {
		args, filter := call.Args[:len(call.Args)-1], call.Args[len(call.Args)-1]
		e.aggregates = append(e.aggregates, aggregate{
			f: call.Func.Func, call: call.Func.Call(s.Call, call.Collation), args: s.CompileList(args), filter: s.Compile(filter), values: make(rows.Row, len(args)),
		})
	}
	return nil
}

func (e *evaluation) add(page []txn.Pair) error {
	for i, pair := range page {
		if i%clockEvery == 0 {
			if err := e.overdue(); err != nil {
				return err
			}
		}
		if err := table.DecodeRow(e.stored, e.places, pair.Value, e.row); err != nil {
			return err
		}
		meets, failure := e.condition.Holds(e.row)
		if !meets && failure == nil {
			continue
		}
		if meets && e.summarize {
			if taken, err := e.count(); err != nil {
				return err
			} else if taken {
				continue
			}
		}
		start := len(e.arena)
		var err error
		if e.arena, err = table.AppendProjection(e.arena, pair.Value, e.kept); err != nil {
			return err
		}
		pair.Value = e.arena[start:]
		e.out, e.bytes = append(e.out, pair), e.bytes+len(pair.Key)+len(pair.Value)
	}
	return nil
}

// count adds the present row to its group, and reports whether it could.
func (e *evaluation) count() (bool, error) {
	failure := e.keyExprs.Into(e.key, e.row)
	for i := 0; i < len(e.aggregates) && failure == nil; i++ {
		a := &e.aggregates[i]
		if a.takes, failure = a.filter.Holds(e.row); a.takes {
			failure = a.args.Into(a.values, e.row)
			a.takes = !a.f.Strict || !slices.ContainsFunc(a.values, types.Value.IsNull)
		}
	}
	group := rows.None
	if failure == nil {
		group = e.groups.Find(e.key)
	}
	if group == rows.None {
		if failure != nil || e.keyBytes > groupBytes {
			return false, nil
		}
		group, e.keyBytes = e.groups.Len(), e.keyBytes+rows.Size(e.key)
		for _, a := range e.aggregates {
			e.accumulators = append(e.accumulators, a.f.Aggregate.New(a.call).(builtin.Partial))
		}
		if err := e.groups.Add(e.key); err != nil {
			return false, err
		}
	}
	for i := range e.aggregates {
		if a := &e.aggregates[i]; a.takes {
			if err := e.accumulators[group*len(e.aggregates)+i].Add(a.call, a.values); err != nil {
				return false, err
			}
		}
	}
	return true, nil
}

func (e *evaluation) finish() []txn.Pair {
	for group := range e.groups.Len() {
		var summary []byte
		for i, v := range e.groups.At(group) {
			summary = e.keyTypes[i].AppendFramed(summary, v)
		}
		summary = codec.AppendUint(summary, len(e.aggregates))
		for i, a := range e.aggregates {
			summary = codec.AppendBytes(summary, e.accumulators[group*len(e.aggregates)+i].AppendState(a.call, nil))
		}
		e.out = append(e.out, txn.Pair{Value: summary})
	}
	return e.out
}
