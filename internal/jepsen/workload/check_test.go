package workload

import (
	"context"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/spandreldb/spandrel/internal/jepsen/history"
)

const ok, fail, unknown = history.OK, history.Fail, history.Unknown

func op[V any](start, end time.Duration, outcome history.Outcome, f string, value V) history.Op[V] {
	return history.Op[V]{Call: history.Call{F: f, Start: start, End: end, Outcome: outcome}, In: value, Out: value}
}

// expect runs a workload's own checker on a history.
func expect[V any](t *testing.T, build func(Options) Test, anomaly string, ops ...history.Op[V]) {
	t.Helper()
	var got []string
	for _, a := range build(Options{}).(*test[V]).check(ops) {
		got = append(got, a.Name)
	}
	if want := slices.DeleteFunc([]string{anomaly}, func(s string) bool { return s == "" }); !slices.Equal(got, want) {
		t.Errorf("found %q, want %q", got, want)
	}
}

func TestRegisterChecker(t *testing.T) {
	one, two, swap := access{Value: 1}, access{Value: 2}, access{Old: 1, Value: 2}
	expect(t, newRegister, "", op(0, 1, ok, "write", one), op(2, 5, ok, "cas", swap), op(3, 6, ok, "read", one))
	expect(t, newRegister, "", op(0, 1, unknown, "write", one), op(2, 3, ok, "read", access{}), op(4, 5, ok, "read", one))
	expect(t, newRegister, "", op(0, 1, unknown, "cas", swap), op(2, 3, ok, "read", access{}))
	expect(t, newRegister, "not linearizable", op(0, 1, ok, "write", one), op(2, 3, ok, "write", two), op(4, 5, ok, "read", one))
	expect(t, newRegister, "not linearizable", op(0, 1, ok, "write", one), op(2, 5, ok, "cas", swap), op(2, 5, ok, "cas", swap))
	expect(t, newRegister, "not linearizable", op(0, 1, fail, "write", one), op(2, 3, ok, "read", one))
}

func TestBankChecker(t *testing.T) {
	read := func(balances ...int) history.Op[banking] {
		b := banking{Balances: map[int]int{}}
		for account, balance := range balances {
			b.Balances[account] = balance
		}
		return op(0, 1, ok, "read", b)
	}
	expect(t, newBank, "", read(0, 40, 20, 20, 20, 20, 20, 20))
	expect(t, newBank, "wrong total", read(20, 25, 20, 20, 20, 20, 20, 20))
	expect(t, newBank, "negative balance", read(-1, 41, 20, 20, 20, 20, 20, 20))
	expect(t, newBank, "missing account", read(160))
}

func TestSetCheckers(t *testing.T) {
	add := func(at time.Duration, outcome history.Outcome, element int) setOp {
		return op(at, at+1, outcome, "add", membership{Element: element})
	}
	read := func(start, end time.Duration, elements ...int) setOp {
		return op(start, end, ok, "read", membership{Elements: elements})
	}
	for _, build := range []func(Options) Test{newSet, newSchema, newLongFork, newCausalReverse} {
		expect(t, build, "", add(0, ok, 1), add(0, unknown, 2), read(0, 9), read(2, 3, 1), read(4, 5, 1, 2))
		expect(t, build, "lost write", add(0, ok, 1), read(2, 3))
		expect(t, build, "lost write", add(0, unknown, 1), read(2, 3, 1), read(4, 5))
		expect(t, build, "stale read", add(0, ok, 1), read(2, 3), read(4, 5, 1))
		expect(t, build, "aborted read", add(0, fail, 1), read(2, 3, 1))
		expect(t, build, "garbage read", read(2, 3, 1))
		expect(t, build, "duplicate element", add(0, ok, 1), read(2, 3, 1, 1))
	}
	expect(t, newLongFork, "long fork", add(0, ok, 1), add(0, ok, 2), read(0, 1, 1), read(0, 1, 2))
	expect(t, newCausalReverse, "causal reverse", add(1, ok, 1), add(3, ok, 2), read(0, 9, 2))
}

func TestConstraintCheckers(t *testing.T) {
	broken := op(0, 1, ok, "read", contest{Violations: []int{3}})
	expect(t, newUnique, "", op(0, 1, ok, "read", contest{}))
	expect(t, newUnique, "duplicate key", broken)
	expect(t, newForeignKey, "orphan row", broken)
}

func TestProbeChecker(t *testing.T) {
	build := func(Options) Test { return NewProbe(1, nil) }
	done, unsure := op[[]pair](0, 1, ok, "increment", nil), op[[]pair](2, 3, unknown, "increment", nil)
	read := func(a, b int) history.Op[[]pair] { return op(4, 5, ok, "read", []pair{{0, a}, {0, b}}) }
	expect(t, build, "", done, unsure, read(1, 1))
	expect(t, build, "", done, unsure, read(2, 2))
	expect(t, build, "wrong count", done, unsure, read(0, 0))
	expect(t, build, "wrong count", done, unsure, read(3, 3))
	expect(t, build, "partial commit", done, unsure, read(1, 2))
}

func TestErrorsAreJudged(t *testing.T) {
	server := func(severity, code string) error { return &pgconn.PgError{Severity: severity, Code: code} }
	for _, c := range []struct {
		err        error
		committing bool
		outcome    history.Outcome
		trouble    string
	}{
		{server("ERROR", "40001"), true, fail, ""},
		{server("ERROR", "40003"), true, unknown, ""},
		{server("FATAL", "57P01"), true, unknown, ""},
		{server("ERROR", "23505"), true, fail, ""},
		{server("ERROR", "XX000"), false, fail, "unexpected error XX000"},
		{io.EOF, false, fail, ""},
		{io.EOF, true, unknown, ""},
		{context.DeadlineExceeded, true, unknown, "hang"},
	} {
		if o, name := outcome(c.err, c.committing), trouble(c.err, []string{uniqueViolation}); o != c.outcome || name != c.trouble {
			t.Errorf("%v: got %s and %q", c.err, o, name)
		}
	}
}

func TestLargeChecker(t *testing.T) {
	expect(t, newLarge, "", op(0, 1, ok, "increment", 1), op(2, 3, unknown, "increment", 0), op(4, 5, ok, "read", 1), op(4, 5, ok, "read", 2))
	expect(t, newLarge, "lost update", op(0, 3, ok, "increment", 1), op(1, 4, ok, "increment", 1))
	expect(t, newLarge, "wrong count", op(0, 1, ok, "increment", 1), op(2, 3, ok, "read", 0))
	expect(t, newLarge, "wrong count", op(0, 1, fail, "increment", 0), op(2, 3, ok, "read", 1))
}

func TestPastChecker(t *testing.T) {
	added, first := op(0, 1, ok, "add", membership{Element: 1}), op(2, 3, ok, "read", membership{At: "noon", Elements: []int{1}})
	later := op(4, 5, ok, "add", membership{Element: 2})
	again := func(elements ...int) setOp {
		return op(6, 7, ok, "read", membership{At: "noon", Again: true, Elements: elements})
	}
	expect(t, newPast, "", added, first, later, again(1))
	expect(t, newPast, "changed past", added, first, later, again())
	expect(t, newPast, "changed past", added, first, later, again(1, 2))
	expect(t, newPast, "lost write", added, op(2, 3, ok, "read", membership{At: "noon"}))
}

func TestStreamChecker(t *testing.T) {
	first, second := op(0, 1, ok, "write", streaming{ID: 1, Rows: []int{1, 2}}), op(2, 3, ok, "write", streaming{ID: 2, Rows: []int{3}})
	one := streamed{10, []pair{{1, 2}}, []increment{{1, 0, 1}, {2, 0, 1}}}
	two := streamed{20, []pair{{2, 1}}, []increment{{3, 0, 1}}}
	consume := func(commits ...streamed) history.Op[streaming] {
		return op(4, 5, ok, "consume", streaming{Commits: commits})
	}
	expect(t, newStream, "", first, second, consume(one, two))
	expect(t, newStream, "gap in stream", first, second, consume(two))
	expect(t, newStream, "gap in stream", second, consume(streamed{20, two.Logged, []increment{{3, 1, 2}}}))
	expect(t, newStream, "reordered stream", first, second, consume(streamed{5, two.Logged, two.Increments}, one))
	expect(t, newStream, "torn transaction", first, consume(streamed{10, one.Logged, one.Increments[:1]}))
	expect(t, newStream, "phantom commit", op(0, 1, fail, "write", first.In), consume(one))
}
