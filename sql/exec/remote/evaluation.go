package remote

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/builtin/library"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/exec/eval"
	"github.com/spandreldb/spandrel/sql/exec/rows"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// These bound what a range spends on one request.
const (
	// requestTime and replyBytes end it after the present row.
	requestTime = 50 * time.Millisecond
	replyBytes  = 1 << 20
	// giveUpTime interrupts a function.
	giveUpTime = 500 * time.Millisecond
	// groupBytes bounds the keys of its groups. The rows of any more are sent.
	groupBytes = 1 << 20
	// clockEvery is how many bytes of rows pass between looks at the clock.
	clockEvery = 8 << 10
	arenaSize  = 64 << 10
)

var functions = sync.OnceValue(func() *builtin.Registry { return library.Registry() })

type aggregate struct {
	f      *builtin.Func
	call   *builtin.Call
	filter eval.Func
	// args computes values, unless those are a column of the row as it is.
	args   eval.List
	values rows.Row
	takes  bool
}

// A stage decodes the columns at some places, which no earlier one has, and then tests a condition, if it has one.
type stage struct {
	places    []int
	condition eval.Func
}

type evaluation struct {
	fragment
	began time.Time
	limit int
	// local says that no row crosses the network, so that cutting one down is not worth a copy.
	local bool
	// stored describes the columns of the table that are read.
	stored []*catalog.Column
	row    rows.Row
	stages []stage

	keyExprs     eval.List
	keyTypes     []*types.Type
	key          rows.Row
	aggregates   []aggregate
	groups       *rows.Table
	accumulators []builtin.Partial
	keyBytes     int

	out   []wire.Pair
	arena []byte
	// sent counts the bytes of out, and unclocked those read since the last look at the clock.
	sent, unclocked int
	err             error
}

// Evaluate returns what runs a fragment over stored rows, until it has limit pairs or what its bounds allow. That yields
// the rows that may meet the conditions, cut down to the wanted columns, and then a pair with no key for each group that it summarized.
func Evaluate(data []byte, limit int, local bool) (_ wire.Reducer, err error) {
	defer survive(&err)
	e := &evaluation{began: time.Now(), limit: limit, local: local}
	return e, e.compile(data)
}

// survive keeps a fault from ending the node. The gateway then evaluates the rows, and there it ends only a session.
func survive(err *error) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("evaluating a fragment: %v", r)
	}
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
		if col.place < 0 || col.place > math.MaxUint16 { // A stored row counts its columns in two bytes.
			return codec.ErrCorrupt
		}
		if more := col.place + 1 - len(e.stored); more > 0 {
			e.stored, s.Layout = append(e.stored, make([]*catalog.Column, more)...), append(s.Layout, make([]*tree.Column, more)...)
		}
		if e.stored[col.place] != nil {
			return codec.ErrCorrupt
		}
		e.stored[col.place], s.Layout[col.place] = &catalog.Column{Type: b.typeOf(col.oid)}, &tree.Column{ID: i + 1, Type: b.typeOf(col.oid)}
		if col.hasMissing {
			e.stored[col.place].Missing = append([]byte{}, col.missing...)
		}
		b.columns = append(b.columns, s.Layout[col.place])
	}
	conditions, keys, calls := b.list(e.conditions), b.list(e.keys), b.list(e.calls)
	if b.err != nil {
		return b.err
	}
	decoded := &tree.Set{}
	addStage := func(columns []*tree.Column, condition eval.Func) {
		next := stage{condition: condition}
		for _, c := range columns {
			if !decoded.Has(c) {
				decoded.Add(c)
				next.places = append(next.places, slices.Index(s.Layout, c))
			}
		}
		e.stages = append(e.stages, next)
	}
	for _, condition := range conditions {
		addStage(tree.Uses(condition).List, s.Compile(condition))
	}
	for _, sifting := range e.sieves {
		key, t := b.expr(&sifting.key), b.typeOf(sifting.oid)
		if b.err != nil {
			return b.err
		}
		if key.Type != t {
			return codec.ErrCorrupt
		}
		value := s.Compile(key)
		addStage(tree.Uses(key).List, func(row rows.Row) (types.Value, error) {
			v, err := value(row)
			return types.NewBool(err == nil && rows.Sieve(sifting.bits).MayHave(t, v)), err
		})
	}
	if e.summarize {
		addStage(b.columns, nil)
	}
	e.row, e.keyExprs, e.key = make(rows.Row, len(e.stored)), s.CompileList(keys), make(rows.Row, len(keys))
	for _, key := range keys {
		e.keyTypes = append(e.keyTypes, key.Type)
	}
	e.groups = rows.NewTable(&rows.Budget{Limit: types.MaxSize}, e.keyTypes, len(keys))
	for _, call := range calls {
		args, filter := call.Args[:len(call.Args)-1], call.Args[len(call.Args)-1]
		if filter.Op == tree.Const && filter.Value.Bool() {
			filter = nil
		}
		a := aggregate{f: call.Func.Func, call: call.Func.Call(s.Call, call.Collation), filter: s.Compile(filter)}
		if len(args) == 1 && args[0].Op == tree.Ref {
			a.values = e.row[slices.Index(s.Layout, args[0].Column):][:1]
		} else if len(args) > 0 {
			a.args, a.values = s.CompileList(args), make(rows.Row, len(args))
		}
		e.aggregates = append(e.aggregates, a)
	}
	return nil
}

// Add implements wire.Reducer.
func (e *evaluation) Add(key, value []byte, version clock.Timestamp, lasting bool) (more bool) {
	defer survive(&e.err)
	wanted, err := e.take(value)
	if wanted {
		err = e.send(key, value, version, lasting && e.local)
	}
	if err != nil {
		e.err = err
		return false
	}
	if len(e.out) >= e.limit || e.sent >= replyBytes {
		return false
	}
	if e.unclocked += len(key) + len(value); e.unclocked < clockEvery {
		return true
	}
	e.unclocked = 0
	return time.Since(e.began) < requestTime
}

// take reports whether a stored row must be sent: it may meet the conditions, and is in no summary.
func (e *evaluation) take(value []byte) (wanted bool, _ error) {
	if table.TagOf(value) != e.tag {
		return false, nil
	}
	for i := range e.stages {
		s := &e.stages[i]
		if len(s.places) > 0 {
			if err := table.DecodeRow(e.stored, s.places, value, e.row); err != nil {
				return false, err
			}
		}
		if meets, failure := s.condition.Holds(e.row); !meets {
			return failure != nil, nil
		}
	}
	if !e.summarize {
		return true, nil
	}
	taken, err := e.count()
	return !taken && err == nil, err
}

func (e *evaluation) send(key, value []byte, version clock.Timestamp, shared bool) (err error) {
	if !shared {
		if most := len(key) + len(value); most > cap(e.arena)-len(e.arena) {
			e.arena = make([]byte, 0, max(most, min(4*(e.sent+most), arenaSize)))
		}
		start, middle := len(e.arena), len(e.arena)+len(key)
		if e.arena, err = table.AppendProjection(append(e.arena, key...), value, e.kept); err != nil {
			return err
		}
		key, value = e.arena[start:middle:middle], slices.Clip(e.arena[middle:])
	}
	e.out, e.sent = wire.AppendPair(e.out, e.limit, key, value, version), e.sent+len(key)+len(value)
	return nil
}

// read computes the arguments for a row, and whether the aggregate takes them.
func (a *aggregate) read(row rows.Row) (err error) {
	if a.takes, err = a.filter.Holds(row); a.takes && a.args != nil {
		err = a.args.Into(a.values, row)
	}
	for i := range a.values {
		if a.values[i].IsNull() && a.f.Strict {
			a.takes = false
		}
	}
	return err
}

// count adds the present row to its group, and reports whether it could.
func (e *evaluation) count() (bool, error) {
	var failure error
	for i := 0; i < len(e.aggregates) && failure == nil; i++ {
		failure = e.aggregates[i].read(e.row)
	}
	group := rows.None
	switch {
	case failure != nil:
	case len(e.key) > 0:
		if failure = e.keyExprs.Into(e.key, e.row); failure == nil {
			group = e.groups.Find(e.key)
		}
	case e.groups.Len() > 0:
		group = 0
	}
	if group == rows.None {
		if failure != nil || e.keyBytes > groupBytes {
			return false, nil
		}
		group, e.keyBytes = e.groups.Len(), e.keyBytes+rows.Size(e.key)
		for _, a := range e.aggregates {
			e.accumulators = append(e.accumulators, a.f.Aggregate.New(a.call).(builtin.Partial))
		}
		for i, v := range e.key {
			e.key[i] = v.Clone()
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

// Finish implements wire.Reducer.
func (e *evaluation) Finish() (_ []wire.Pair, err error) {
	defer survive(&err)
	if e.err != nil {
		return nil, e.err
	}
	for group := range e.groups.Len() {
		var summary []byte
		for i, v := range e.groups.At(group) {
			summary = e.keyTypes[i].AppendFramed(summary, v)
		}
		summary = codec.AppendUint(summary, len(e.aggregates))
		for i, a := range e.aggregates {
			summary = codec.AppendBytes(summary, e.accumulators[group*len(e.aggregates)+i].AppendState(a.call, nil))
		}
		e.out = append(e.out, wire.Pair{Value: summary})
	}
	return e.out, nil
}
