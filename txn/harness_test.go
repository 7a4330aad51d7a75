package txn_test

import (
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/spandreldb/spandrel/internal/node"
	"github.com/spandreldb/spandrel/internal/testcluster"
	"github.com/spandreldb/spandrel/kv/lock"
	"github.com/spandreldb/spandrel/txn"
)

var (
	repeatable   = txn.Options{}
	committed    = txn.Options{Isolation: txn.ReadCommitted}
	serializable = txn.Options{Isolation: txn.Serializable}
	optimistic   = txn.Options{Optimistic: true}
)

// absent is how a key without a value reads.
const absent = "-"

// A world is three nodes, which lead the keys that begin with a, b and c in turn.
type world struct {
	*testcluster.Cluster
	t     *testing.T
	hooks *sync.Map // from txn.Step to func(node int), each called once
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	hooks := new(sync.Map)
	w := &world{t: t, hooks: hooks, Cluster: testcluster.New(t, 3, func(i int, config *node.Config) {
		config.CommitStep = func(step txn.Step) {
			if hook, ok := hooks.LoadAndDelete(step); ok {
				hook.(func(int))(i)
			}
		}
	})}
	w.placeRanges()
	return w
}

func (w *world) placeRanges() {
	for i, start := range []string{"a", "b", "c"} {
		w.Place([]byte(start), i)
	}
}

// run runs a scenario that starts with no keys, and checks that it leaves no lock or prepare behind.
func (w *world) run(name string, scenario func(*world)) {
	w.t.Run(name, func(t *testing.T) {
		t.Cleanup(func() { w.Eventually("no lock or prepare is left", w.quiet) })
		inner := &world{w.Cluster, t, w.hooks}
		inner.must(w.DB(0).Run(t.Context(), func(tx *txn.Txn) error {
			pairs, err := drain(t, tx.Scan(txn.Span{Start: []byte("a"), End: []byte("d")}, txn.ScanOptions{}))
			for _, pair := range pairs {
				err = errors.Join(err, tx.Delete(t.Context(), pair.Key))
			}
			return err
		}))
		scenario(inner)
	})
}

func (w *world) lockTables() (tables []*lock.Table[string]) {
	for i := range 3 {
		for _, r := range w.Node(i).Store.Replicas() {
			if table := r.Locks(); table != nil {
				tables = append(tables, table)
			}
		}
	}
	return tables
}

func (w *world) quiet() bool {
	for i := range 3 {
		for _, r := range w.Node(i).Store.Replicas() {
			if table := r.Locks(); table != nil && len(table.Owners())+len(r.Undecided()) > 0 {
				return false
			}
		}
	}
	return true
}

// awaitQueued waits until n requests for row locks are queued.
func (w *world) awaitQueued(n int) {
	w.t.Helper()
	w.Eventually("the requests are queued", func() bool {
		queued := 0
		for _, table := range w.lockTables() {
			queued += len(table.Waits())
		}
		return queued == n
	})
}

// loseLocks drops all row locks, as the death of their leaders would.
func (w *world) loseLocks() {
	for _, table := range w.lockTables() {
		for _, owner := range table.Owners() {
			table.Release(owner, lock.AllMarks)
		}
	}
}

func (w *world) must(err error) {
	w.t.Helper()
	w.fails(err, nil)
}

func (w *world) fails(err, want error) {
	w.t.Helper()
	if !errors.Is(err, want) {
		w.t.Fatalf("got error %v, want %v", err, want)
	}
}

func (w *world) equal(got, want string) {
	w.t.Helper()
	if got != want {
		w.t.Fatalf("got %q, want %q", got, want)
	}
}

// store commits assignments such as "a1=x b1=y".
func (w *world) store(assignments string) {
	w.t.Helper()
	c := w.begin(0, committed)
	w.must(c.set(assignments))
	w.must(c.commit())
}

// holds checks all that a new transaction sees.
func (w *world) holds(node int, want string) {
	w.t.Helper()
	c := w.begin(node, repeatable)
	w.equal(c.scan("a", "d", txn.AtSnapshot), want)
	w.must(c.commit())
}

func start(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}

// A client is a transaction, each of whose methods here is one statement.
type client struct {
	*txn.Txn
	w       *world
	session *txn.Session
}

func (w *world) begin(node int, options txn.Options) *client {
	session := w.DB(node).NewSession()
	w.t.Cleanup(session.Close)
	return &client{session.Begin(options), w, session}
}

func text(value txn.Value) string {
	if !value.Found {
		return absent
	}
	return string(value.Data)
}

func (c *client) do(statement func() error) error { return c.Statement(c.w.t.Context(), statement) }

func (c *client) commit() error { return c.Commit(c.w.t.Context()) }

func (c *client) read(key string) (value txn.Value, err error) {
	err = c.do(func() (err error) {
		value, err = c.Get(c.w.t.Context(), []byte(key))
		return err
	})
	return value, err
}

func (c *client) sees(key, want string) {
	c.w.t.Helper()
	value, err := c.read(key)
	c.w.must(err)
	c.w.equal(text(value), want)
}

func (c *client) lock(key string, mode txn.LockMode, wait txn.Wait) (value txn.Value, err error) {
	err = c.do(func() (err error) {
		value, err = c.Lock(c.w.t.Context(), []byte(key), mode, wait)
		return err
	})
	return value, err
}

func (c *client) locks(key string, mode txn.LockMode, want string) {
	c.w.t.Helper()
	value, err := c.lock(key, mode, txn.Block)
	c.w.must(err)
	c.w.equal(text(value), want)
}

func (c *client) claim(key string, mode txn.LockMode) (string, error) {
	values := make([]txn.Value, 1)
	err := c.do(func() error { return c.Claim(c.w.t.Context(), [][]byte{[]byte(key)}, mode, values) })
	return text(values[0]), err
}

func (c *client) claims(key string, mode txn.LockMode, want string) {
	c.w.t.Helper()
	got, err := c.claim(key, mode)
	c.w.must(err)
	c.w.equal(got, want)
}

// put writes blindly.
func (c *client) put(key, value string) error {
	if value == absent {
		return c.Delete(c.w.t.Context(), []byte(key))
	}
	return c.Put(c.w.t.Context(), []byte(key), []byte(value))
}

// set locks and writes, as UPDATE and DELETE do. A value that begins with + is appended.
func (c *client) set(assignments string) error {
	return c.do(func() error {
		for assignment := range strings.FieldsSeq(assignments) {
			key, value, _ := strings.Cut(assignment, "=")
			mode := txn.ForNoKeyUpdate
			if value == absent {
				mode = txn.ForUpdate
			}
			old, err := c.Lock(c.w.t.Context(), []byte(key), mode, txn.Block)
			if err != nil {
				return err
			}
			if suffix, ok := strings.CutPrefix(value, "+"); ok {
				value = string(old.Data) + suffix
			}
			if err := c.put(key, value); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c *client) setAndCommit(assignments string) error {
	defer c.Rollback()
	if err := c.set(assignments); err != nil {
		return err
	}
	return c.commit()
}

func (c *client) scan(from, to string, view txn.ScanView) string {
	c.w.t.Helper()
	var pairs []txn.Pair
	c.w.must(c.do(func() (err error) {
		pairs, err = drain(c.w.t, c.Scan(txn.Span{Start: []byte(from), End: []byte(to)}, txn.ScanOptions{View: view}))
		return err
	}))
	return format(pairs)
}

func drain(t *testing.T, it *txn.Iterator) (all []txn.Pair, err error) {
	for {
		pairs, err := it.Next(t.Context())
		if len(pairs) == 0 {
			return all, err
		}
		all = append(all, pairs...)
	}
}

func format(pairs []txn.Pair) string {
	var fields []string
	for _, pair := range pairs {
		fields = append(fields, string(pair.Key)+"="+string(pair.Value))
	}
	return strings.Join(fields, " ")
}
