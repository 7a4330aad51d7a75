package tpch

import (
	"context"
	_ "embed"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

//go:embed schema.sql
var schema string

// indexes are on foreign keys, as the specification allows.
var indexes = []string{"partsupp (ps_suppkey)", "orders (o_custkey)", "lineitem (l_partkey, l_suppkey)"}

// A table with more than leastSplit keys is cut into pieces, so that all nodes of a small cluster get some.
const pieces, leastSplit = 6, 100_000

// load fills the database, unless it has been filled at this scale. A comment that is written last says so.
func load(ctx context.Context, conn *pgconn.PgConn, config Config, progress io.Writer) error {
	label := fmt.Sprintf("TPC-H at scale %g", config.Scale)
	state := conn.ExecParams(ctx, `SELECT obj_description(to_regclass('lineitem'), 'pg_class'), to_regclass('lineitem'), version()`, nil, nil, nil, nil).Read()
	if state.Err != nil {
		return state.Err
	}
	found, exists, spandrel := string(state.Rows[0][0]), state.Rows[0][1] != nil, strings.Contains(string(state.Rows[0][2]), "Spandrel")
	switch {
	case config.Replace:
	case found == label:
		return nil
	case exists:
		return fmt.Errorf("the table lineitem exists and is not %s: use another database, or --replace to drop the eight tables", label)
	}
	g, setup := newGenerator(config.Scale), schema
	for _, t := range g.tables() {
		if config.Replace {
			setup = "DROP TABLE IF EXISTS " + t.name + ";\n" + setup
		}
	}
	if err := conn.Exec(ctx, setup).Close(); err != nil {
		return err
	}
	for _, t := range g.tables() {
		began := time.Now()
		tag, err := conn.CopyFrom(ctx, &rowReader{generator: g, table: t}, "COPY "+t.name+" FROM STDIN")
		if err != nil {
			return fmt.Errorf("loading %s: %w", t.name, err)
		}
		fmt.Fprintf(progress, "%s: %d rows, %.1f s\n", t.name, tag.RowsAffected(), time.Since(began).Seconds())
	}
	for _, sql := range append(g.finishing(spandrel), "COMMENT ON TABLE lineitem IS '"+label+"'") {
		began := time.Now()
		if err := conn.Exec(ctx, sql).Close(); err != nil {
			return fmt.Errorf("%s: %w", sql, err)
		}
		fmt.Fprintf(progress, "%s: %.1f s\n", sql, time.Since(began).Seconds())
	}
	return nil
}

// finishing returns the statements that follow the rows.
func (g *generator) finishing(spandrel bool) []string {
	var statements, names []string
	for _, index := range indexes {
		statements = append(statements, "CREATE INDEX ON "+index)
	}
	for _, t := range g.tables() {
		if names = append(names, t.name); spandrel && t.groups > leastSplit {
			step := t.groups / pieces
			if t.groups == g.orders {
				step = orderKey(step)
			}
			statements = append(statements,
				fmt.Sprintf("SELECT spandrel.split_at('%s', %d::int8 * n) FROM generate_series(0, %d) n", t.name, step, pieces-1),
				fmt.Sprintf("SELECT spandrel.scatter('%s')", t.name))
		}
	}
	return append(statements, "VACUUM ANALYZE "+strings.Join(names, ", "))
}
