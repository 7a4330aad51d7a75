package exec

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/exec/eval"
	"github.com/spandreldb/spandrel/sql/exec/remote"
	"github.com/spandreldb/spandrel/sql/exec/rows"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// A fetcher reads rows of a table, and lays out those of its columns that a Scan wants.
type fetcher struct {
	*tree.Scan
	in      *Instance
	reader  *table.Reader
	wanted  []int
	columns layout
	// whole has a place for each column of the table.
	whole Row

	// prefix computes the values of Path.Prefix into key. It has nil for IS NULL.
	prefix eval.List
	key    Row
	// keys is the block that row keys are being copied to.
	keys    []byte
	encoder *remote.Encoder
}

// newFetcher compiles the path of r over the rows of s.
func (in *Instance) newFetcher(r *tree.Scan, s eval.Scope) *fetcher {
	f := &fetcher{Scan: r, in: in, wanted: r.Wanted(), whole: make(Row, len(r.Columns))}
	for _, place := range f.wanted {
		f.columns = append(f.columns, r.Columns[place])
	}
	if r.Key != nil {
		f.columns = append(f.columns, r.Key)
	}
	var index *catalog.Index
	if r.Path != nil {
		index, f.key = r.Path.Index.Index, make(Row, len(r.Path.Prefix))
		for _, match := range r.Path.Prefix {
			f.prefix = append(f.prefix, s.Compile(match.Expr))
		}
	}
	if !r.Table.Virtual {
		f.reader = table.NewReader(r.Table, index, f.wanted)
	}
	if r.Pushdown != nil {
		f.encoder = remote.NewEncoder(r, s)
		if a := r.Pushdown.Aggregate; a != nil {
			f.reader.Summary = in.aggregators[a].merge
		}
	}
	return f
}

// locate computes the prefix into key, and reports whether any row can have it.
func (f *fetcher) locate(key, outer Row) (ok bool, err error) {
	for i, value := range f.prefix {
		if value == nil {
			key[i] = types.Null
		} else if key[i], err = value(outer); err != nil || key[i].IsNull() {
			return false, err
		}
	}
	return true, nil
}

// lay fills out from a whole row, and from its key, which must stay as it is.
func (f *fetcher) lay(out, whole Row, rowKey []byte) {
	for i, place := range f.wanted {
		out[i] = whole[place]
	}
	if f.Key != nil {
		out[len(f.wanted)] = types.NewBytes(rowKey)
	}
}

// keep returns a lasting copy of a row key, if the scan yields it.
func (f *fetcher) keep(rowKey []byte) []byte {
	const block = 1024
	if f.Key == nil {
		return nil
	}
	if cap(f.keys)-len(f.keys) < len(rowKey) {
		f.keys = make([]byte, 0, max(block, len(rowKey)))
	}
	f.keys = append(f.keys, rowKey...)
	return f.keys[len(f.keys)-len(rowKey):]
}

func (in *Instance) scan(r *tree.Scan, s eval.Scope) (operator, layout) {
	if r.Path != nil && r.Path.Alternatives != nil {
		return in.union(r, s)
	}
	f := in.newFetcher(r, s)
	out := in.newBuffer(len(f.columns))
	switch {
	case r.Remote != nil:
		return f.foreign(s, out), f.columns
	case r.Table.Virtual:
		return in.virtual(r, nil, s)
	case r.At != nil:
		return f.at(s.Compile(r.At), out), f.columns
	case r.Path != nil && r.Path.Searches != nil:
		return f.search(s, out), f.columns
	case in.batched[r] != nil:
	case r.Path != nil && r.Path.Single && listPlace(r.Path) < 0:
		return &pointScan{fetcher: f, out: out}, f.columns
	}
	scan := &rangeScan{fetcher: f, list: -1, ahead: rows.Account{Budget: in.session.Memory}}
	if r.Rows >= largeScan || in.batched[r] != nil {
		in.holders = append(in.holders, &scan.ahead)
		scan.large = true
	}
	if r.Path != nil {
		scan.list, scan.low, scan.high = listPlace(r.Path), compileBound(r.Path.Low, s), compileBound(r.Path.High, s)
	}
	for _, test := range r.Partitions {
		scan.partitions = append(scan.partitions, s.Compile(test.Expr))
	}
	if m := in.batched[r]; m != nil {
		m.scan, scan.aimed = scan, true
	} else if r.Path != nil && r.Path.Single {
		return &listScan{rangeScan: scan, out: out}, f.columns
	}
	return &generator{in: in, start: scan.start, fill: scan.fill, skip: scan.skip, reads: true, out: out, sized: unbounded(f.columns)}, f.columns
}

func listPlace(path *tree.Path) int {
	return slices.IndexFunc(path.Prefix, func(m tree.KeyMatch) bool { return m.List })
}

// at reads the one row whose key an expression gives.
func (f *fetcher) at(key eval.Func, out *buffer) operator {
	var pending types.Value
	return &generator{
		in: f.in, out: out,
		start: func() (err error) {
			pending, err = key(nil)
			return err
		},
		fill: func(out Row, _ int) (bool, error) {
			if pending.IsNull() {
				return false, nil
			}
			tx := f.in.beginRead()
			defer endRead(tx)
			rowKey, err := f.reader.GetRow(f.in.session.Ctx, tx, pending.Bytes(), f.whole)
			if pending = types.Null; rowKey == nil || err != nil {
				return false, err
			}
			f.lay(out, f.whole, rowKey)
			return true, nil
		},
	}
}

// A pointScan reads one row by a unique key, and may lock it in the same request.
type pointScan struct {
	*fetcher
	early bool // the row is only overwritten
	done  bool
	out   *buffer
}

func (s *pointScan) open() error {
	s.done = false
	return nil
}

func (s *pointScan) next(int) ([]Row, error) {
	if s.done {
		return nil, nil
	}
	s.done = true
	ok, err := s.locate(s.key, nil)
	if !ok {
		return nil, err
	}
	ctx, tx := s.in.session.Ctx, s.in.beginRead()
	var rowKey []byte
	if lock := s.Lock; lock == nil {
		rowKey, err = s.reader.Get(ctx, tx, s.key, s.whole)
	} else {
		wait := lock.Wait
		if s.early {
			wait = txn.Early
		}
		var outcome table.Outcome
		if rowKey, outcome, err = s.reader.Lock(ctx, tx, s.key, lock.Mode, wait, s.whole); outcome != table.Locked {
			rowKey = nil
		}
	}
	if endRead(tx); err != nil || rowKey == nil {
		return nil, err
	}
	s.out.n = 0
	s.lay(s.out.add(), s.whole, s.keep(rowKey))
	return s.out.rows(), nil
}

// A rangeScan reads a range of an index, or one for each value of a list.
type rangeScan struct {
	*fetcher
	low, high limitKey
	// partitions computes the values of Scan.Partitions.
	partitions eval.List
	part       table.Range
	// list is the place in the prefix that takes each of choices in turn, or -1.
	list    int
	choices []types.Value
	seeking bool
	// spans, unless it is empty, is what to read, all in one scan. aimed says that a join supplies them.
	spans []txn.Span
	aimed bool
	// ahead is charged for what a large scan reads ahead.
	large bool
	ahead rows.Account
}

const (
	// largeScan is the fewest rows for which ranges are read side by side.
	largeScan = 5000
	// A large scan may read ahead by mostAhead bytes, or by a share of the node's memory for queries.
	mostAhead, aheadShare = 64 << 20, 16
)

// A limitKey computes one end of a range.
type limitKey struct {
	value, then eval.Func
	inclusive   bool
}

func compileBound(b tree.KeyBound, s eval.Scope) limitKey {
	return limitKey{s.Compile(b.Expr), s.Compile(b.Then), b.Inclusive}
}

// bound reports whether any row can be within it.
func (k *limitKey) bound() (b table.Bound, ok bool, err error) {
	if b.Inclusive = k.inclusive; k.value == nil {
		return b, true, nil
	}
	if b.Value, err = k.value(nil); err == nil && k.then != nil {
		b.Then, err = k.then(nil)
	}
	return b, err == nil && !b.Value.IsNull(), err
}

// prune tells the reader which partitions it can leave out. A value that fails is left to the condition that it comes from.
func (s *rangeScan) prune() error {
	s.reader.KeepPartitions()
	for i, test := range s.Partitions {
		v, err := s.partitions[i](nil)
		if err != nil && !eval.BadData(err) {
			return err
		} else if err != nil || v.IsNull() {
			continue
		}
		values := []types.Value{v}
		if test.List {
			values = v.Array().Elems
		}
		if err := s.reader.Prune(tree.Holds(test.Test, -1), tree.Holds(test.Test, 0), tree.Holds(test.Test, 1), values); err != nil {
			return err
		}
	}
	return nil
}

func (f *fetcher) checkPopulated() error {
	if f.Table.Unpopulated {
		return pgerr.New(pgerr.ObjectNotInPrerequisiteState, "materialized view %q has not been populated", f.Table.Name).
			WithHint("Use the REFRESH MATERIALIZED VIEW command.")
	}
	return nil
}

func (s *rangeScan) start() error {
	if err := s.checkPopulated(); err != nil {
		return err
	}
	if s.seeking = false; s.aimed {
		return nil
	}
	if s.spans = s.spans[:0]; s.partitions != nil {
		if err := s.prune(); err != nil {
			return err
		}
	}
	if s.list >= 0 && !s.Path.Single && s.Table.Partitioning == nil {
		return s.aim()
	}
	return s.choose()
}

// aim adds the spans that the path names, for the present outer columns.
func (s *rangeScan) aim() error {
	err := s.choose()
	for err == nil && s.advance() {
		s.spans = s.part.AppendSpans(s.spans, s.Path.Index.Index)
	}
	return err
}

// choose computes the path.
func (s *rangeScan) choose() error {
	s.choices, s.part.Prefix = s.choices[:0], s.key
	ok, err := s.locate(s.key, nil)
	if ok && s.Path != nil {
		if s.part.Low, ok, err = s.low.bound(); ok {
			s.part.High, ok, err = s.high.bound()
		}
	}
	switch {
	case !ok:
		return err
	case s.list < 0:
		s.choices = append(s.choices, types.Null)
		return nil
	}
	// The choices are taken from the end, and must come in the order of the scan.
	key := s.Path.Index.Index.Keys[s.list]
	order := key.Order
	order.Desc = order.Desc == s.Path.Reverse
	compare := func(a, b types.Value) int { return key.Type.CompareIn(a, b, order) }
	s.choices = slices.DeleteFunc(append(s.choices, s.key[s.list].Array().Elems...), types.Value.IsNull)
	slices.SortFunc(s.choices, compare)
	s.choices = slices.CompactFunc(s.choices, func(a, b types.Value) bool { return compare(a, b) == 0 })
	return nil
}

// advance puts the next choice in the key, and reports whether there was one.
func (s *rangeScan) advance() bool {
	last := len(s.choices) - 1
	if last < 0 {
		return false
	}
	if s.list >= 0 {
		s.key[s.list] = s.choices[last]
	}
	s.choices = s.choices[:last]
	return true
}

// seek begins the next scan, if there is one. hint is how many rows will be read, or zero if that is not known.
func (s *rangeScan) seek(hint int) bool {
	if len(s.spans) == 0 && !s.advance() {
		return false
	}
	options := txn.ScanOptions{Reverse: s.Path != nil && s.Path.Reverse, Fragment: s.fragment(), Summarizes: s.Pushdown != nil && s.Pushdown.Aggregate != nil}
	s.ahead.Reset()
	if bytes := int(min(mostAhead, s.ahead.Budget.Limit/aheadShare)); hint > 0 {
		options.Hint = hint
	} else if s.large && (!s.aimed || len(s.spans) >= batchSize/4) && s.ahead.Grow(bytes) {
		options.Ahead = bytes
	}
	if tx := s.in.session.Tables.Txn(); len(s.spans) == 0 {
		s.reader.Seek(tx, s.part, options)
	} else {
		s.reader.SeekAll(tx, s.spans, options)
		s.spans = nil
	}
	return true
}

func (f *fetcher) fragment() []byte {
	if f.encoder == nil {
		return nil
	}
	return f.encoder.Encode(f.in.sieves)
}

func (s *rangeScan) fill(out Row, limit int) (bool, error) {
	for {
		if !s.seeking {
			if s.seeking = s.seek(limit % batchSize); !s.seeking {
				s.ahead.Reset()
				return false, nil
			}
		}
		rowKey, err := s.reader.Next(s.in.session.Ctx, s.whole)
		if err == nil && rowKey != nil {
			s.lay(out, s.whole, s.keep(rowKey))
			return true, nil
		}
		if s.seeking = false; err == nil {
			err = s.in.tick()
		}
		if err != nil {
			return false, err
		}
	}
}

// skip passes over rows of the first span without reading them.
func (s *rangeScan) skip(rows, wanted int64) (int64, error) {
	defer endRead(s.in.beginRead())
	hint := 0
	if rows < largeScan && wanted < batchSize {
		hint = int(rows + wanted)
	}
	if s.seeking = s.seek(hint); !s.seeking {
		return 0, nil
	}
	return s.reader.Skip(s.in.session.Ctx, rows, wanted)
}

// A listScan reads rows by a list of unique keys, a batch in each request.
type listScan struct {
	*rangeScan
	batch buffer
	out   *buffer
}

func (s *listScan) open() error { return s.start() }

func (s *listScan) next(limit int) ([]Row, error) {
	s.batch.width = len(s.key)
	for s.out.n = 0; s.out.n == 0 && len(s.choices) > 0; {
		for s.batch.n = 0; s.batch.n < limit && s.advance(); {
			copy(s.batch.add(), s.key)
		}
		if err := s.getMany(s.batch.rows(), func(int) Row { return s.out.add() }); err != nil {
			return nil, err
		}
	}
	return s.out.rows(), nil
}

// getMany reads the rows with some keys. It lays each out where place says, given the number of its key.
func (f *fetcher) getMany(keys []Row, place func(i int) Row) error {
	if err := f.in.Call.Poll(); err != nil {
		return err
	}
	tx := f.in.beginRead()
	defer endRead(tx)
	return f.reader.GetMany(f.in.session.Ctx, tx, keys, f.fragment(), f.whole, func(i int, rowKey []byte) error {
		f.lay(place(i), f.whole, f.keep(rowKey))
		return nil
	})
}

// A locker locks the rows of its input, a batch in each request. A row that has changed since
// the snapshot makes the statement start again, so those that it yields are as they were read.
type locker struct {
	*tree.Lock
	in    *Instance
	input operator
	key   eval.Func

	keys  [][]byte
	found []txn.Value
	keyed []bool
	out   []Row
}

func (in *Instance) lock(r *tree.Lock, s eval.Scope) (operator, layout) {
	input, columns := in.compile(r.Input, s)
	return &locker{Lock: r, in: in, input: input, key: s.Over(columns).Compile(r.Key)}, columns
}

func (l *locker) open() error { return l.input.open() }

func (l *locker) next(limit int) ([]Row, error) {
	for l.out = l.out[:0]; len(l.out) == 0; {
		batch, err := l.input.next(limit)
		if err != nil || len(batch) == 0 {
			return nil, err
		}
		if err := l.lockAll(batch); err != nil {
			return nil, err
		}
		found := l.found
		for i, row := range batch {
			if !l.keyed[i] || found[0].Touched && l.KeepChanged || found[0].Found && !found[0].Touched {
				l.out = append(l.out, row)
			}
			if l.keyed[i] {
				found = found[1:]
			}
		}
	}
	return l.out, nil
}

func (l *locker) lockAll(batch []Row) error {
	l.keys, l.keyed = l.keys[:0], l.keyed[:0]
	for _, row := range batch {
		key, err := l.key(row)
		if err != nil {
			return err
		}
		if l.keyed = append(l.keyed, !key.IsNull()); !key.IsNull() {
			l.keys = append(l.keys, key.Bytes())
		}
	}
	l.found = slices.Grow(l.found[:0], len(l.keys))[:len(l.keys)]
	session := l.in.session
	return session.Tables.Txn().LockMany(session.Ctx, l.keys, l.Mode, l.Wait, l.found)
}
