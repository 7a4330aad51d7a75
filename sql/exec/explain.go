package exec

import (
	"strconv"
	"strings"
	"time"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/plan"
	"github.com/spandreldb/spandrel/sql/plan/explain"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// An explanation is what an EXPLAIN asks for.
type explanation struct {
	explain.Options
	analyze, json, summary, generic bool
	planning                        time.Duration
}

func optionText(arg *pg.Node) string {
	switch n := arg.GetNode().(type) {
	case *pg.Node_Integer:
		return strconv.Itoa(int(n.Integer.Ival))
	case *pg.Node_String_:
		return strings.ToLower(n.String_.Sval)
	}
	return "on"
}

func explainOptions(list []*pg.Node) (*explanation, error) {
	x, set := &explanation{}, map[string]bool{"costs": true}
	for _, node := range list {
		name, value := node.GetDefElem().Defname, optionText(node.GetDefElem().Arg)
		switch name {
		case "format":
			if x.json = value == "json"; value == "xml" || value == "yaml" {
				return nil, pgerr.Unsupported("EXPLAIN in the format %s", value)
			} else if !x.json && value != "text" {
				return nil, pgerr.New(pgerr.InvalidParameterValue, "unrecognized value for EXPLAIN option %q: %q", name, value)
			}
		case "analyze", "costs", "timing", "summary", "verbose", "buffers", "wal", "settings", "memory", "generic_plan":
			on, ok := types.ParseBool(value)
			if set[name] = on; !ok {
				return nil, pgerr.New(pgerr.SyntaxError, "%s requires a Boolean value", name)
			}
		default:
			return nil, pgerr.New(pgerr.SyntaxError, "unrecognized EXPLAIN option %q", name)
		}
	}
	if x.analyze = set["analyze"]; !x.analyze && (set["timing"] || set["wal"]) {
		return nil, pgerr.New(pgerr.InvalidParameterValue, "the EXPLAIN options TIMING and WAL require ANALYZE")
	}
	if x.generic = set["generic_plan"]; x.generic && x.analyze {
		return nil, pgerr.New(pgerr.InvalidParameterValue, "EXPLAIN options ANALYZE and GENERIC_PLAN cannot be used together")
	}
	byDefault := func(name string) bool {
		on, given := set[name]
		return on || !given && x.analyze
	}
	x.Costs, x.Timing, x.summary = set["costs"], byDefault("timing"), byDefault("summary")
	return x, nil
}

func prepareExplain(s *Session, n *pg.ExplainStmt, o Options, args []types.Value) (*Statement, error) {
	x, err := explainOptions(n.Options)
	if err != nil {
		return nil, err
	}
	if x.analyze && n.Query.GetSelectStmt().GetIntoClause() != nil {
		return nil, pgerr.Unsupported("EXPLAIN ANALYZE of SELECT INTO")
	}
	began := time.Now()
	o.Closed = o.Closed && !x.generic
	st, err := prepare(s, n.Query, o, args)
	if err != nil {
		return nil, err
	}
	if x.generic {
		st.Params, st.outline = st.Params[:len(o.Params)], plan.Outline{} // The others get no value.
	}
	column := Column{Name: "QUERY PLAN", Type: types.Text, Typmod: types.NoTypmod}
	if x.json {
		column.Type = types.JSON
	}
	x.planning = time.Since(began)
	st.Command, st.Columns, st.ReturnsRows, st.explain = "EXPLAIN", []Column{column}, true, x
	st.Writes, st.Locks = st.Writes && x.analyze, st.Locks && x.analyze
	return st, nil
}

// A counter measures the operator under it.
type counter struct {
	input       operator
	rows, loops int64
	spent       time.Duration
}

// counterOf returns the counter of r, or nil if nothing is being measured.
func (in *Instance) counterOf(r tree.Rel) *counter {
	if in.counts != nil && in.counts[r] == nil {
		in.counts[r] = &counter{}
	}
	return in.counts[r]
}

func (in *Instance) counted(r tree.Rel, op operator) operator {
	in.counts[r] = &counter{input: op}
	return in.counts[r]
}

func (c *counter) open() error {
	began := time.Now()
	err := c.input.open()
	c.loops, c.spent = c.loops+1, c.spent+time.Since(began)
	return err
}

func (c *counter) next(limit int) ([]Row, error) {
	began := time.Now()
	batch, err := c.input.next(limit)
	c.rows, c.spent = c.rows+int64(len(batch)), c.spent+time.Since(began)
	return batch, err
}

// explainer returns the operator that yields the lines of a plan.
func (in *Instance) explainer(st *Statement) operator {
	var (
		x     = st.explain
		root  operator
		lines []string
	)
	if x.analyze {
		in.counts = map[tree.Rel]*counter{}
		root = in.query(&st.query, in.scope())
	}
	start := func() (err error) {
		o, began := x.Options, time.Now()
		if x.analyze {
			for _, c := range in.counts {
				*c = counter{input: c.input}
			}
			if err := drain(root, func(Row) error { return nil }); err != nil {
				return err
			}
			o.Actual = func(r tree.Rel) explain.Actual {
				c := in.counterOf(r)
				return explain.Actual{Rows: c.rows, Loops: c.loops, Time: c.spent}
			}
		}
		if x.summary {
			o.Planning, o.Execution = x.planning, time.Since(began)
		}
		if o.Ranges, err = in.session.Catalog.Catalog().DB().Ranges(in.session.Ctx); err != nil {
			return err
		}
		if o.Env = in.Call.Env; x.json {
			lines, err = explain.JSON(&st.query, o)
		} else {
			lines = explain.Text(&st.query, o)
		}
		return err
	}
	return &generator{in: in, start: start, out: in.newBuffer(1), fill: func(out Row, _ int) (bool, error) {
		if len(lines) == 0 {
			return false, nil
		}
		out[0], lines = types.NewText(lines[0]), lines[1:]
		return true, nil
	}}
}
