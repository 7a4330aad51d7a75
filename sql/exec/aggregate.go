package exec

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/exec/eval"
	"github.com/spandreldb/spandrel/sql/exec/remote"
	"github.com/spandreldb/spandrel/sql/exec/rows"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

const (
	// accumulatorSize is a guess at the memory of one aggregate of one group.
	accumulatorSize = 96
	// partitions is how many parts the rows are cut into whose groups do not fit in memory.
	partitions = 16
)

// An aggregator groups by hashing. Once memory is short it makes no more groups, and sets the
// rows of those that it lacks aside, in parts that it groups afterwards.
type aggregator struct {
	in    *Instance
	input cursor
	keys  eval.List
	// streaming says that a group is complete once the first key changes. held is then the row that began the next.
	streaming bool
	held      Row
	calls     []*aggregateCall
	// sets says which keys each grouping set has. It is nil for a plain GROUP BY.
	sets [][]bool

	values, key  Row
	groups       *rows.Table
	accumulators []builtin.Accumulator
	account      rows.Account
	full         bool

	// A row that is set aside is its key, and then either the input's row or, in the last place, a summary.
	asideTypes []*types.Type
	aside      [partitions]*rows.Store
	waiting    []*rows.Store
	pass       uint64

	started, ended bool
	at             int
	out            *buffer
}

func (in *Instance) aggregate(r *tree.Aggregate, s eval.Scope) (operator, layout) {
	columns, keys := split(r.Keys)
	a := &aggregator{in: in, values: make(Row, len(keys)), account: rows.Account{Budget: in.session.Memory}}
	if in.aggregators == nil {
		in.aggregators = map[*tree.Aggregate]*aggregator{}
	}
	in.aggregators[r] = a
	input, inputColumns := in.compile(r.Input, s)
	s = s.Over(inputColumns)
	a.input.input, a.keys, a.streaming = input, s.CompileList(keys), r.Streaming
	for _, set := range r.Sets {
		has := make([]bool, len(keys))
		for _, i := range set {
			has[i] = true
		}
		a.sets = append(a.sets, has)
	}
	if r.Sets != nil {
		columns = append(columns, r.SetNumber)
	}
	a.key, a.groups = make(Row, len(columns)), in.newTable(columnTypes(columns), nil)
	a.asideTypes = append(columnTypes(slices.Concat(columns, inputColumns)), types.Bytea)
	for _, c := range r.Calls {
		a.calls, columns = append(a.calls, in.aggregateCall(c, s, columns[:len(keys)])), append(columns, c.Column)
	}
	a.out, in.holders = in.newBuffer(len(columns)), append(in.holders, a)
	return a, columns
}

func (a *aggregator) open() error {
	a.Reset()
	return nil
}

// Reset implements holder.
func (a *aggregator) Reset() {
	for _, part := range slices.Concat(a.waiting, a.aside[:]) {
		if part != nil {
			part.Reset()
		}
	}
	a.waiting, a.aside, a.started, a.ended, a.held = nil, [partitions]*rows.Store{}, false, false, nil
	a.forget()
}

func (a *aggregator) forget() {
	a.groups.Reset()
	a.account.Reset()
	a.accumulators, a.full, a.at = nil, false, 0
	for _, c := range a.calls {
		if c.sorter != nil {
			c.sorter.Reset()
			c.upcoming = nil
		}
	}
}

func (a *aggregator) newGroup() error {
	for _, c := range a.calls {
		a.accumulators = append(a.accumulators, c.Func.Func.Aggregate.New(c.call))
	}
	a.full = a.full || !a.account.Grow(rows.Size(a.key)+accumulatorSize*len(a.calls))
	return a.groups.Add(a.key)
}

// readInput groups the input. A set without keys has its group even if there are no rows.
func (a *aggregator) readInput() error {
	clear(a.key)
	for i, set := range a.sets {
		if a.key[len(a.keys)] = types.NewInt(int64(i)); !slices.Contains(set, true) {
			if err := a.newGroup(); err != nil {
				return err
			}
		}
	}
	if len(a.key) == 0 {
		if err := a.newGroup(); err != nil {
			return err
		}
		return drain(a.input.input, func(row Row) error { return a.feed(0, row) })
	}
	return drain(a.input.input, func(row Row) error {
		if a.sets == nil {
			if err := a.keys.Into(a.key, row); err != nil {
				return err
			}
			return a.add(row)
		}
		err := a.keys.Into(a.values, row)
		for i := 0; i < len(a.sets) && err == nil; i++ {
			clear(a.key)
			for j, has := range a.sets[i] {
				if has {
					a.key[j] = a.values[j]
				}
			}
			a.key[len(a.keys)] = types.NewInt(int64(i))
			err = a.add(row)
		}
		return err
	})
}

// readRun groups the input up to a change of the first key, once it has so many groups. It also
// stops there once it is full, so that the groups which it sets aside keep their place in the order.
func (a *aggregator) readRun(limit int) error {
	if !a.started {
		if err := a.input.open(); err != nil {
			return err
		}
	}
	for n := 0; ; n++ {
		row, last := a.held, a.key[0]
		if row == nil {
			var (
				ok  bool
				err error
			)
			if row, ok, err = a.input.take(runBatch(limit, n)); !ok {
				a.ended = true
				return err
			}
		}
		if err := a.keys.Into(a.key, row); err != nil {
			return err
		}
		if a.held = nil; (a.groups.Len() >= limit || a.full) && a.asideTypes[0].CompareIn(last, a.key[0], types.Order{}) != 0 {
			a.held = row
			return nil
		}
		if err := a.add(row); err != nil {
			return err
		}
	}
}

// group returns the group of the present key. If there is no room for it, it sets a row or a summary aside, and returns rows.None.
func (a *aggregator) group(row Row, summary types.Value) (int, error) {
	if group := a.groups.Find(a.key); group != rows.None {
		return group, nil
	}
	if !a.full {
		group := a.groups.Len()
		return group, a.newGroup()
	}
	part := &a.aside[a.groups.Hash(a.pass+1, a.key)%partitions]
	if *part == nil {
		*part = rows.NewStore(a.account.Budget, a.asideTypes)
	}
	entry := make(Row, len(a.asideTypes))
	copy(entry[copy(entry, a.key):], row)
	entry[len(entry)-1] = summary
	return rows.None, (*part).AddToFile(entry)
}

// add gives a row to the group of the present key.
func (a *aggregator) add(row Row) error {
	group, err := a.group(row, types.Null)
	if err != nil || group == rows.None {
		return err
	}
	return a.feed(group, row)
}

// merge takes in what a range has made of some rows of a group.
func (a *aggregator) merge(summary []byte) error {
	states, err := remote.ReadSummary(summary, a.asideTypes[:len(a.key)], a.key)
	if err != nil {
		return err
	}
	group, err := a.group(nil, types.NewBytes(summary))
	for i := 0; i < len(a.calls) && err == nil && group != rows.None; i++ {
		err = a.accumulators[group*len(a.calls)+i].(builtin.Partial).Merge(a.calls[i].call, states[i])
	}
	return err
}

func (a *aggregator) addSetAside(entry Row) error {
	if summary := entry[len(entry)-1]; !summary.IsNull() {
		return a.merge(summary.Bytes())
	}
	return a.add(entry[copy(a.key, entry):])
}

func (a *aggregator) feed(group int, row Row) error {
	for i, c := range a.calls {
		ok, err := c.read(row)
		switch {
		case !ok:
		case c.keys != nil || c.growing && a.full && len(a.keys) > 0: // A lone group must be held whole anyway.
			err = c.gather(group, row)
		default:
			if err = a.accumulators[group*len(a.calls)+i].Add(c.call, c.values); c.growing {
				a.full = !a.account.Grow(rows.Size(c.values))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// nextPass groups the input, or else a part that was set aside.
func (a *aggregator) nextPass(limit int) (err error) {
	switch a.forget(); {
	case len(a.waiting) == 0 && a.streaming:
		err = a.readRun(limit)
	case len(a.waiting) == 0:
		a.ended, err = true, a.readInput()
	default:
		part := a.waiting[len(a.waiting)-1]
		a.waiting = a.waiting[:len(a.waiting)-1]
		err = drain(&storeScan{in: a.in, store: part}, a.addSetAside)
		part.Reset()
	}
	for i, part := range a.aside {
		if part != nil {
			a.waiting, a.aside[i] = append(a.waiting, part), nil
		}
	}
	a.pass, a.started = a.pass+1, true
	for _, c := range a.calls {
		if err == nil && c.sorter != nil {
			err = c.sort()
		}
	}
	return err
}

func (a *aggregator) next(limit int) (_ []Row, err error) {
	for a.at == a.groups.Len() && (!a.ended || len(a.waiting) > 0) {
		if err := a.nextPass(limit); err != nil {
			return nil, err
		}
	}
	a.out.n = 0
	for bytes := 0; a.out.n < limit && bytes < batchBytes && a.at < a.groups.Len(); a.at++ {
		key, out := a.groups.At(a.at), a.out.add()
		results := out[copy(out, key):]
		for i, c := range a.calls {
			accumulator := &a.accumulators[a.at*len(a.calls)+i]
			if err := c.feedGathered(a.in, *accumulator, a.at, key); err != nil {
				return nil, err
			}
			if results[i], err = (*accumulator).Result(c.call); err != nil {
				return nil, err
			}
			*accumulator, bytes = nil, bytes+results[i].Size()
		}
	}
	if err := a.groups.Err(); err != nil {
		return nil, err
	}
	return a.out.rows(), a.in.Call.Poll()
}
