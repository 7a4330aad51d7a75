package sql

import (
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/exec"
	"github.com/spandreldb/spandrel/sql/parse"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/types"
)

// triggerHost implements table.Triggers.
type triggerHost struct{ *Session }

func (h triggerHost) Fire(f table.Firing) ([]types.Value, error) { return h.routines.Fire(f) }

func (h triggerHost) When(r *catalog.Relation, sql string) (table.Expr, error) {
	node, err := parse.Expr(sql)
	if err != nil {
		return nil, err
	}
	e, err := exec.CompileExpr(h.exec, node, exec.ExprOptions{Place: "trigger WHEN conditions", Table: r, Names: []string{"old", "new"}, Type: types.Bool, Typmod: types.NoTypmod})
	if err != nil {
		return nil, err
	}
	return e.Eval, nil
}

func (h triggerHost) Replica() bool { return h.settings.Replica }
