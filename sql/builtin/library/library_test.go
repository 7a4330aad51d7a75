package library_test

import (
	"math"
	"testing"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/builtin/library"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/numeric"
)

var registry = library.Registry()

func newCall(m *builtin.Match) *builtin.Call {
	return m.Call(&builtin.Context{Env: types.NewEnv()}, nil)
}

func TestNoSignatureIsDeclaredTwice(t *testing.T) {
	for _, funcs := range [][]*builtin.Func{registry.Funcs(), registry.Operators()} {
		seen := map[string]bool{}
		for _, f := range funcs {
			signature := builtin.Request{Schema: f.Schema, Name: f.Name, Args: f.Args}.String()
			if seen[signature] {
				t.Errorf("%s is declared twice", signature)
			}
			seen[signature] = true
		}
	}
}

func TestCommonOperatorsDoNotAllocate(t *testing.T) {
	for typ, v := range map[*types.Type]types.Value{
		types.Int4: types.NewInt(7), types.Float8: types.NewFloat(1.5), types.Numeric: types.NewNumeric(numeric.New(1999, 2)),
	} {
		for _, name := range []string{"+", "-", "*", "=", "<"} {
			m, err := registry.ResolveOperator(name, typ, typ)
			if err != nil {
				t.Fatal(err)
			}
			c, args := newCall(m), []types.Value{v, v}
			if n := testing.AllocsPerRun(100, func() { _, err = m.Func.Eval(c, args) }); n != 0 || err != nil {
				t.Errorf("%s %s: %v allocations, error %v", typ, name, n, err)
			}
		}
	}
}

func TestMergedPartsGiveTheWholeAggregate(t *testing.T) {
	env := types.NewEnv()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	for _, typ := range []*types.Type{types.Int4, types.Numeric, types.Float8} {
		for _, name := range []string{"count", "sum", "avg", "min", "max", "var_pop", "stddev"} {
			m, err := registry.ResolveFunc(builtin.Request{Name: name, Args: []*types.Type{typ}})
			check(err)
			c := newCall(m)
			whole, merged := m.Func.Aggregate.New(c), m.Func.Aggregate.New(c).(builtin.Partial)
			for _, rows := range [][]string{{}, {"4", "-9"}, {"100"}, {}, {"7", "7", "0"}} {
				part := m.Func.Aggregate.New(c).(builtin.Partial)
				for _, text := range rows {
					v, err := typ.Parse(env, text, types.NoTypmod)
					check(err)
					check(part.Add(c, []types.Value{v}))
					check(whole.Add(c, []types.Value{v}))
				}
				check(merged.Merge(c, part.AppendState(c, nil)))
			}
			want, err := whole.Result(c)
			check(err)
			got, err := merged.Result(c)
			check(err)
			if m.Result.Compare(got, want, nil) != 0 && (typ != types.Float8 || math.Abs(got.Float()/want.Float()-1) > 1e-12) {
				t.Errorf("%s(%s) is %s, not %s", name, typ, m.Result.Text(env, got), m.Result.Text(env, want))
			}
		}
	}
}

// awkward holds inputs that are valid for some type, and apt to upset a function of it.
var awkward = []string{
	"", "0", "-1", "2147483647", "-2147483648", "-9223372036854775808", "NaN", "-infinity", "1e300", "é%\\", "(a*)*$", "t",
	"{}", "{NULL}", "{{1},{2}}", `{"a":[1,null]}`, "4713-01-01 BC", "294276-12-31", "24:00", "-178000000 years", "::/0", "$[last].**",
	"FMHH24 Mon RM Y,YYYth", "S9G0D99TH",
}

// A panic fails this test, as an error without a code does.
func TestAwkwardArgumentsGetAnSQLState(t *testing.T) {
	env, samples := types.NewEnv(), map[*types.Type][]types.Value{}
	for _, typ := range types.All() {
		for _, text := range awkward {
			if v, err := typ.Parse(env, text, types.NoTypmod); err == nil && len(typ.Text(env, v)) < 400 {
				samples[typ] = append(samples[typ], v)
			}
		}
	}
	// These would wait for years.
	costly := map[string]bool{"pg_sleep": true, "pg_sleep_for": true, "pg_sleep_until": true}
	for _, f := range append(registry.Operators(), registry.Funcs()...) {
		if f.Eval == nil || f.Schema != "pg_catalog" || costly[f.Name] {
			continue
		}
		c := newCall(&builtin.Match{Result: f.Result})
		c.Args, c.Registry = f.Args, registry
		for round := range 60 {
			var args []types.Value
			for i, typ := range f.Args {
				if choices := samples[typ]; len(choices) > 0 {
					args = append(args, choices[(round+i*(round/len(choices)+round/7))%len(choices)])
				}
			}
			if len(args) < len(f.Args) {
				break
			} else if _, err := f.Eval(c, args); err != nil && pgerr.From(err).Code == pgerr.InternalError {
				t.Errorf("%s: %v", builtin.Request{Name: f.Name, Args: f.Args}, err)
			}
		}
	}
}
