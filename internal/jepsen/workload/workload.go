// Package workload holds the harness's workloads: the SQL that each one runs, and how its history is judged.
//
// A workload uses tables of its own, so any number of them can share a database. All but two use
// only PostgreSQL's SQL. It is a model (a generator, a way to apply an operation, and a checker) inside a Test,
// which does the recording.
package workload

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/spandreldb/spandrel/internal/jepsen/history"
)

// A Kind is a workload, and the weakest level at which its checks must hold.
type Kind struct {
	Name  string
	From  history.Level
	build func(Options) Test
}

// Kinds lists every workload.
var Kinds = []Kind{
	{"append", history.ReadCommitted, newAppend},
	{"register", history.ReadCommitted, newRegister},
	{"bank", history.ReadCommitted, newBank},
	{"set", history.ReadCommitted, newSet},
	{"long-fork", history.RepeatableRead, newLongFork},
	{"causal-reverse", history.RepeatableRead, newCausalReverse},
	{"unique", history.ReadCommitted, newUnique},
	{"foreign-key", history.ReadCommitted, newForeignKey},
	{"schema", history.ReadCommitted, newSchema},
	{"past", history.RepeatableRead, newPast},
	{"large", history.ReadCommitted, newLarge},
	{"stream", history.ReadCommitted, newStream},
}

// Portable reports whether the workload runs on PostgreSQL.
func (k Kind) Portable() bool { return k.Name != "past" && k.Name != "stream" }

// Options configure one Test.
type Options struct {
	Name         string
	Level, Judge history.Level // to run at, and to be held to
	Epoch        *time.Time    // time zero of the history; set before the first Step
}

// New returns a test of the workload.
func (k Kind) New(level, judge history.Level, epoch *time.Time) Test {
	return k.build(Options{k.Name + "-" + level.String(), level, judge, epoch})
}

// A Test is one workload at one level. Step is safe for concurrent use by different clients.
type Test interface {
	Options() Options
	// Tables names its tables. Each has an integer primary key, with values below KeySpace.
	Tables() []string
	// Setup drops and creates them.
	Setup(ctx context.Context, c *Client) error
	// Step runs and records one operation.
	Step(ctx context.Context, c *Client, rng *rand.Rand)
	// Finish reads everything back, once faults and other clients have ended.
	Finish(ctx context.Context, c *Client) error
	Check() history.Anomalies
	Calls() []history.Call
	Write(jsonLines, edn io.Writer) error
}

// Logical keys are dealt over stripes of the primary key, so that neighbours fall in different ranges
// once a table is split.
const (
	stripes  = 8
	KeySpace = stripes << 24
)

func rowID(key int) int { return key%stripes*(KeySpace/stripes) + key/stripes }

// SplitKey draws a primary key among those that a run of a minute or so uses.
func SplitKey(rng *rand.Rand) int { return rowID(rng.IntN(8 << rng.IntN(8))) }

// A request is an operation not yet run.
type request[V any] struct {
	f     string
	value V
}

// A model is what differs between workloads. In its SQL, @ stands for the prefix of its tables' names.
type model[V any] struct {
	tables []string // the suffixes of its tables other than @ itself
	schema []string
	// refusals are the SQLSTATEs, beyond those of conflicts and outages, that it can provoke.
	refusals []string
	// next draws the nth operation, and final the reads that follow n of them. Calls never overlap.
	next  func(n int, rng *rand.Rand) request[V]
	final func(n int) []request[V]
	apply func(s *session, r request[V]) (V, error)
	check func(ops []history.Op[V]) history.Anomalies
}

type test[V any] struct {
	model[V]
	options   Options
	finishing bool

	mu       sync.Mutex
	drawn    int
	ops      []history.Op[V]
	troubles history.Anomalies
}

func (m model[V]) test(o Options) Test { return &test[V]{model: m, options: o} }

func (t *test[V]) Options() Options { return t.options }

func (t *test[V]) prefix() string { return "jepsen_" + strings.ReplaceAll(t.options.Name, "-", "_") }

func (t *test[V]) Tables() []string {
	names := []string{t.prefix()}
	for _, suffix := range t.tables {
		names = append(names, t.prefix()+suffix)
	}
	return names
}

func (t *test[V]) Setup(ctx context.Context, c *Client) error {
	if err := c.connect(ctx); err != nil {
		return err
	}
	s := &session{ctx: ctx, conn: c.conn, prefix: t.prefix()}
	drop := "DROP TABLE IF EXISTS " + strings.Join(t.Tables(), ", ")
	for _, statement := range append([]string{drop}, t.schema...) {
		if _, err := s.exec(statement); err != nil {
			return fmt.Errorf("%s: %w", s.expand(statement), err)
		}
	}
	return nil
}

func (t *test[V]) Step(ctx context.Context, c *Client, rng *rand.Rand) {
	if c.connect(ctx) != nil {
		time.Sleep(retryPause)
		return
	}
	t.mu.Lock()
	r := t.next(t.drawn, rng)
	t.drawn++
	t.mu.Unlock()
	_ = t.run(ctx, c, r, rng) // The history has the error.
}

func (t *test[V]) Finish(ctx context.Context, c *Client) error {
	rng := rand.New(rand.NewPCG(0, 0))
	t.finishing = true
	for _, r := range t.final(t.drawn) {
		for deadline := time.Now().Add(Patience); ; time.Sleep(retryPause) {
			err := c.connect(ctx)
			if err == nil {
				err = t.run(ctx, c, r, rng)
			}
			if err == nil {
				break
			} else if ctx.Err() != nil || time.Now().After(deadline) {
				return err
			}
		}
	}
	return nil
}

func (t *test[V]) run(ctx context.Context, c *Client, r request[V], rng *rand.Rand) error {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	if c.OnHang != nil {
		defer time.AfterFunc(Patience-2*time.Second, c.OnHang).Stop()
	}
	s := &session{ctx: ctx, conn: c.conn, prefix: t.prefix(), rng: rng, node: c.Node, final: t.finishing}
	op := history.Op[V]{Call: history.Call{Process: c.process, Node: c.Node, F: r.f}, In: r.value}
	var err error
	op.Start = time.Since(*t.options.Epoch)
	op.Out, err = t.apply(s, r)
	op.End = time.Since(*t.options.Epoch)
	if op.Outcome = outcome(err, s.mayHaveCommitted); err != nil {
		op.Out, op.Error = op.In, err.Error()
	}
	if op.Outcome == history.Unknown {
		c.process += processStride
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	op.ID = len(t.ops)
	t.ops = append(t.ops, op)
	if name := trouble(err, t.refusals); name != "" {
		t.troubles.Add(name, "%v: %s: %v", op.Call, s.last, err)
	}
	return err
}

func (t *test[V]) Check() history.Anomalies { return append(t.check(t.ops), t.troubles...) }

func (t *test[V]) Calls() []history.Call {
	calls := make([]history.Call, len(t.ops))
	for i, op := range t.ops {
		calls[i] = op.Call
	}
	return calls
}

func (t *test[V]) Write(jsonLines, edn io.Writer) error { return history.Write(t.ops, jsonLines, edn) }
