package routine

import (
	"maps"
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/builtin/search"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/exec"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/routine/host"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/types"
)

// nativeTriggers are the built-in trigger functions. All run before a row is written.
var nativeTriggers = map[string]func(*Runtime, table.Firing) ([]types.Value, error){
	"suppress_redundant_updates_trigger": suppressRedundantUpdate,
	"tsvector_update_trigger":            updateVector(configByName),
	"tsvector_update_trigger_column":     updateVector(configByColumn),
}

// DeclareNative declares the built-in functions that are triggers, or that run a query.
func DeclareNative(t *builtin.Table, runtimeOf func(*builtin.Call) *Runtime) {
	for _, name := range slices.Sorted(maps.Keys(nativeTriggers)) {
		t.Func(name+"() trigger volatile", func(*builtin.Call, []types.Value) (types.Value, error) {
			return types.Null, misfired(name, "as a trigger")
		})
	}
	t.Func("ts_rewrite(tsquery, text) tsquery volatile", func(c *builtin.Call, args []types.Value) (types.Value, error) {
		q := args[0]
		err := runtimeOf(c).each(args[1].Text(), []*types.Type{types.TSQuery, types.TSQuery}, func(row []types.Value) (err error) {
			q, err = search.Rewrite(c.Context, q, row[0], row[1])
			return err
		})
		return q, err
	})
	for _, params := range []string{"query text", "query text, weights text"} {
		t.Set("ts_stat("+params+") setof (word text, ndoc int4, nentry int4) volatile", func(c *builtin.Call, args []types.Value) (builtin.Iterator, error) {
			counts := search.NewStatistics(append(args[1:len(args):len(args)], types.NewText(""))[0].Text())
			err := runtimeOf(c).each(args[0].Text(), []*types.Type{types.TSVector}, func(row []types.Value) error { return counts.Add(row[0].TSVector()) })
			return builtin.Each(counts.Rows(c.Result)), err
		})
	}
}

// each runs a query that must have the given columns, and visits its rows that hold no NULL.
func (r *Runtime) each(query string, columns []*types.Type, visit func(row []types.Value) error) error {
	return r.session.Invoke(nil, func() error {
		statements, err := r.session.Statements(query, host.Scope{})
		if err != nil {
			return err
		}
		unfit := builtin.BadArgument("the query must return %d column(s) of type %s", len(columns), columns[0])
		if len(statements) != 1 {
			return unfit
		}
		described, _, err := statements[0].Describe()
		if err != nil {
			return err
		} else if !slices.EqualFunc(described, columns, func(c exec.Column, t *types.Type) bool { return c.Type.Base() == t }) {
			return unfit
		}
		result, err := statements[0].Run(nil, host.KeepAll)
		if err != nil {
			return err
		}
		return result.Each(func(row []types.Value) (bool, error) {
			if slices.ContainsFunc(row, types.Value.IsNull) {
				return true, nil
			}
			return true, visit(row)
		})
	})
}

func misfired(name, how string) error {
	return pgerr.New(pgerr.TriggerProtocolViolated, "%s must be called %s", name, how)
}

func (r *Runtime) fireNative(f table.Firing) ([]types.Value, error) {
	if f.Trigger.Timing != catalog.Before || f.New == nil {
		return nil, misfired(f.Trigger.Builtin, "before a row is written")
	}
	return nativeTriggers[f.Trigger.Builtin](r, f)
}

func suppressRedundantUpdate(_ *Runtime, f table.Firing) ([]types.Value, error) {
	if f.Old == nil {
		return nil, misfired(f.Trigger.Builtin, "on update")
	}
	stored := func(row []types.Value) string {
		return string(f.Table.RowType.AppendStored(nil, recordOf(f.Table, row)))
	}
	if stored(f.Old) == stored(f.New) {
		return nil, nil
	}
	return f.New, nil
}

// columnOf returns the index of a column that a trigger's argument names, which must have one of some types.
func columnOf(r *catalog.Relation, name string, allowed ...*types.Type) (int, error) {
	c := r.Column(name)
	if c == nil {
		return 0, catalog.UndefinedColumn(r, name)
	} else if !slices.Contains(allowed, c.Type.Base()) {
		return 0, pgerr.New(pgerr.DatatypeMismatch, "column %q is not of type %s", name, allowed[0])
	}
	return c.Num - 1, nil
}

func configByName(r *Runtime, f table.Firing) (types.Value, error) {
	name := f.Trigger.Args[1]
	if !strings.Contains(name, ".") {
		return types.Null, builtin.BadArgument("text search configuration name %q must be schema-qualified", name)
	}
	return types.RegConfig.Parse(r.session.Env(), name, types.NoTypmod)
}

func configByColumn(_ *Runtime, f table.Firing) (types.Value, error) {
	i, err := columnOf(f.Table, f.Trigger.Args[1], types.RegConfig)
	if err == nil && f.New[i].IsNull() {
		err = pgerr.New(pgerr.NullValueNotAllowed, "configuration column %q must not be null", f.Trigger.Args[1])
	}
	return f.New[i], err
}

// updateVector makes a trigger whose arguments are a column of type tsvector, a configuration, and the columns to index.
func updateVector(config func(*Runtime, table.Firing) (types.Value, error)) func(*Runtime, table.Firing) ([]types.Value, error) {
	return func(r *Runtime, f table.Firing) ([]types.Value, error) {
		if len(f.Trigger.Args) < 3 {
			return nil, misfired(f.Trigger.Builtin, "with a tsvector column, a configuration and text columns")
		}
		target, err := columnOf(f.Table, f.Trigger.Args[0], types.TSVector)
		if err != nil {
			return nil, err
		}
		oid, err := config(r, f)
		if err != nil {
			return nil, err
		}
		var texts []string
		changed := f.Old == nil
		for _, name := range f.Trigger.Args[2:] {
			i, err := columnOf(f.Table, name, types.Text, types.Varchar)
			if err != nil {
				return nil, err
			}
			texts, changed = append(texts, f.New[i].Text()), changed || f.New[i].Text() != f.Old[i].Text() || f.Old[target].IsNull()
		}
		row := slices.Clone(f.New)
		if changed {
			row[target], err = search.Vector(&builtin.Context{Interrupted: r.session.Interrupted}, oid.OID(), texts...)
		}
		return row, err
	}
}
