package usage

import (
	"cmp"
	"hash/fnv"
	"maps"
	"math"
	"slices"
	"sync/atomic"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/txn"
)

// maxEntries bounds the statements that a node tells apart. Past it, the tenth that ran least is dropped.
const maxEntries = 5000

// A Key says which statements are counted together.
type Key struct {
	User, Database catalog.OID
	Text           string // normalized
}

// ID returns a number for the text, which is the same on all nodes.
func (k Key) ID() int64 {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(k.Text)) // A hash takes all input.
	return int64(hash.Sum64())
}

// An Entry holds the counters of a Key.
type Entry struct {
	tallies [stripes]tally
	Key
	dropped atomic.Bool
}

// A tally fills a cache line. Times are in microseconds.
type tally struct {
	calls, rows, time atomic.Uint64
	squares           atomic.Uint64 // the bits of a float64
	most, notLeast    atomic.Uint64 // the second is inverted, so that both begin at zero
	_                 [2]uint64
}

func raise(to *atomic.Uint64, value uint64) {
	for old := to.Load(); old < value && !to.CompareAndSwap(old, value); {
		old = to.Load()
	}
}

func (t *tally) add(micros, rows uint64) {
	t.rows.Add(rows)
	t.time.Add(micros)
	raise(&t.most, micros)
	raise(&t.notLeast, ^micros)
	for square := float64(micros) * float64(micros); ; {
		if old := t.squares.Load(); t.squares.CompareAndSwap(old, math.Float64bits(math.Float64frombits(old)+square)) {
			break
		}
	}
	t.calls.Add(1)
}

// Entry returns the entry for a statement's text. If that is still known, which may be nil, it costs next to nothing.
func (r *Recorder) Entry(known *Entry, user, database catalog.OID, text string) *Entry {
	if known != nil && known.User == user && !known.dropped.Load() {
		return known
	}
	key := Key{user, database, Normalize(text)}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.entries[key] == nil {
		if len(r.entries) == maxEntries {
			r.drop(maxEntries / 10)
		}
		r.entries[key] = &Entry{Key: key}
	}
	return r.entries[key]
}

// drop forgets the statements that ran least. The recorder is locked.
func (r *Recorder) drop(count int) {
	all := r.read()
	slices.SortFunc(all, func(a, b Statement) int { return cmp.Compare(a.Calls, b.Calls) })
	for _, s := range all[:count] {
		r.entries[s.Key].dropped.Store(true)
		delete(r.entries, s.Key)
	}
}

// A Statement is the figures of a Key. Times are in microseconds.
type Statement struct {
	Key
	Calls, Rows, Time, Least, Most uint64
	squares                        uint64 // the bits of a float64
}

// Deviation returns the standard deviation of the times.
func (s Statement) Deviation() float64 {
	mean := float64(s.Time) / float64(s.Calls)
	return math.Sqrt(max(0, math.Float64frombits(s.squares)/float64(s.Calls)-mean*mean))
}

func (s *Statement) add(other Statement) {
	if s.Calls == 0 || other.Calls > 0 && other.Least < s.Least {
		s.Least = other.Least
	}
	s.Calls, s.Rows, s.Time, s.Most = s.Calls+other.Calls, s.Rows+other.Rows, s.Time+other.Time, max(s.Most, other.Most)
	s.squares = math.Float64bits(math.Float64frombits(s.squares) + math.Float64frombits(other.squares))
}

func (s *Statement) code(c *codec.Coder) {
	codec.Uint(c, &s.User)
	codec.Uint(c, &s.Database)
	c.Text(&s.Text)
	for _, n := range []*uint64{&s.Calls, &s.Rows, &s.Time, &s.Least, &s.Most, &s.squares} {
		codec.Uint(c, n)
	}
}

// read returns the figures of all entries. The recorder is locked.
func (r *Recorder) read() []Statement {
	all := make([]Statement, 0, len(r.entries))
	for key, e := range r.entries {
		s := Statement{Key: key}
		for i := range e.tallies {
			t := &e.tallies[i]
			s.add(Statement{key, t.calls.Load(), t.rows.Load(), t.time.Load(), ^t.notLeast.Load(), t.most.Load(), t.squares.Load()})
		}
		all = append(all, s)
	}
	return all
}

func (r *Recorder) statements() []Statement {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(r.read(), func(s Statement) bool { return s.Calls == 0 })
}

// Statements returns the figures of all live nodes, added up.
func (r *Recorder) Statements() []Statement {
	sums := map[Key]Statement{}
	for _, s := range gather[Statement](r.db, methodStatements) {
		sum := sums[s.Key]
		sum.Key = s.Key
		sum.add(s)
		sums[s.Key] = sum
	}
	return slices.SortedFunc(maps.Values(sums), func(a, b Statement) int { return cmp.Compare(b.Time, a.Time) })
}

// Reset makes all live nodes forget their statements.
func (r *Recorder) Reset() { r.db.Survey(methodReset) }

type coded[T any] interface {
	*T
	code(*codec.Coder)
}

func codeAll[T any, P coded[T]](c *codec.Coder, items *[]T) {
	c.Version(1)
	codec.List(c, items, func(item *T, c *codec.Coder) { P(item).code(c) })
}

func serve[T any, P coded[T]](db *txn.DB, method rpc.Method, own func() []T) {
	db.Answer(method, func() []byte {
		c, items := codec.Encoder(nil), own()
		codeAll[T, P](c, &items)
		return c.Output()
	})
}

// gather leaves out a node whose answer it cannot read, as it does one that is down.
func gather[T any, P coded[T]](db *txn.DB, method rpc.Method) (all []T) {
	for _, answer := range db.Survey(method) {
		var items []T
		c := codec.Decoder(answer)
		if codeAll[T, P](c, &items); c.Err() == nil {
			all = append(all, items...)
		}
	}
	return all
}
