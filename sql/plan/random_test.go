package plan_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/spandreldb/spandrel/internal/node"
	"github.com/spandreldb/spandrel/internal/testcluster"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/sqltest"
)

var (
	oracle    = flag.String("oracle", "", "also compare the answers with those of the PostgreSQL server at this `URL`")
	firstSeed = flag.Uint64("seed", 7, "the first seed")
	seeds     = flag.Uint64("seeds", 2, "how many schemas to generate")
	queries   = flag.Int("queries", 400, "how many queries to run on each; an eighth as many on large tables")
)

// A way is one server, one copy of the tables, and one manner of sending statements.
type way struct {
	sqltest.Conn
	name string
	// extended keeps literals from being lifted out for the plan cache, and parameters sends the integers apart from the text.
	extended, parameters bool
}

// answer returns the rows of a statement as text.
func (w *way) answer(t *testing.T, statement string, ordered bool) (string, error) {
	var result *pgconn.Result
	if w.extended && !strings.Contains(statement, ";") {
		sql, args := render(statement, w.parameters)
		result = w.PgConn().ExecParams(t.Context(), sql, args, nil, nil, nil).Read()
	} else {
		sql, _ := render(statement, false)
		results, err := w.PgConn().Exec(t.Context(), sql).ReadAll()
		if err != nil {
			return "", err
		}
		result = results[0]
	}
	var lines []string
	for _, row := range result.Rows {
		lines = append(lines, sqltest.RowText(row))
	}
	if !ordered {
		slices.Sort(lines)
	}
	return strings.Join(lines, "\n"), result.Err
}

// setUp returns ways that all have the same rows. The first, which is PostgreSQL if there is one, has no indexes.
func setUp(t *testing.T, g *generator, seed uint64) []*way {
	cluster := testcluster.New(t, 2, func(_ int, config *node.Config) {
		if seed%3 == 0 {
			config.StageAt = 2 << 10
		}
	})
	_, near := sqltest.Serve(t, cluster.DB(0), nil)
	_, far := sqltest.Serve(t, cluster.DB(1), nil)
	data, indexes := g.schema()
	var ways []*way
	zone := "America/New_York"
	if *oracle != "" {
		zone = "Asia/Kolkata" // PostgreSQL's merge joins go wrong on a local time that was skipped.
	}
	add := func(w *way, url, more string) {
		w.Conn, ways = sqltest.Connect(t, url), append(ways, w)
		w.Run(fmt.Sprintf("DROP SCHEMA IF EXISTS random_%s CASCADE; CREATE SCHEMA random_%[1]s; SET search_path = random_%[1]s; SET TimeZone = '%s'", w.name, zone))
		w.Run(data)
		w.Run(more)
	}
	upset := fmt.Sprintf("SET spandrel.plan_seed = %d;", seed)
	add(&way{name: "plain", extended: true}, near, "SELECT")
	add(&way{name: "cached"}, near, indexes+g.pick("", "ANALYZE t0, t1, t2"))
	add(&way{name: "prepared", extended: true, parameters: true}, near, indexes+upset)
	add(&way{name: "remote"}, far, "ALTER TABLE t0 ADD PRIMARY KEY (id); ALTER TABLE t1 ADD PRIMARY KEY (id);"+indexes[strings.Index(indexes, "CREATE INDEX ON t1"):]+upset)
	ways[len(ways)-1].Run(fmt.Sprintf("SELECT spandrel.split_at('t0', %d), spandrel.split_at('t1', %[1]d)", g.bySize(4, 250)))
	// At a stricter level, the deletion of expired rows in the background could cost a 40001.
	add(&way{name: "laid_out"}, near, g.layouts(indexes)+upset+"SET default_transaction_isolation = 'read committed'")
	if *oracle != "" {
		add(&way{name: "postgres"}, *oracle, "SET jit = off; ANALYZE t0, t1, t2, t3")
		slices.Reverse(ways)
	}
	return ways
}

// compare runs a statement in some ways, and reports whether it had rows, and whether all could run it.
func compare(t *testing.T, ways []*way, statement string, ordered bool) (hasRows, compared bool) {
	sql, _ := render(statement, false)
	want, err := ways[0].answer(t, statement, ordered)
	if ways[0].name == "postgres" && sqltest.Code(err) == string(pgerr.FeatureNotSupported) {
		return false, false // It cannot plan every full join.
	} else if err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
	for _, w := range ways[1:] {
		got, err := w.answer(t, statement, ordered)
		if err != nil || got != want {
			t.Fatalf("%s\n%s:\n%.999s\n%s (%v):\n%.999s", sql, ways[0].name, want, w.name, err, got)
		}
	}
	return want != "", true
}

// TestRandom checks that no answer depends on indexes, statistics, the plan cache, the choice of plan, the tables' layouts,
// where the ranges are, or whether the rows are a transaction's own. One schema in eight has large tables.
func TestRandom(t *testing.T) {
	total := 0
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), literals: rand.New(rand.NewPCG(seed, 1)), large: seed%8 == 0}
			ways, count, nonEmpty := setUp(t, g, seed), *queries/g.bySize(1, 8), 0
			for done := 0; done < count; {
				if g.oneIn(g.bySize(20, 5)) {
					for _, w := range ways {
						if w.name != "postgres" {
							w.Run([]string{"COMMIT; BEGIN", "COMMIT", "SELECT"}[done%3])
						}
					}
					compare(t, ways, g.change(), false)
				}
				// Each query runs in the first way, and in two of the others.
				shape, others := g.Uint64(), g.Perm(len(ways)-1)
				chosen := []*way{ways[0], ways[1+others[0]], ways[1+others[1]]}
				for range 1 + 2*(g.IntN(4)/3) {
					statement, ordered := (&generator{Rand: rand.New(rand.NewPCG(shape, 0)), literals: g.literals, large: g.large}).selection()
					hasRows, compared := compare(t, chosen, statement, ordered)
					if hasRows {
						nonEmpty++
					}
					if compared {
						done, total = done+1, total+1
					}
				}
			}
			if nonEmpty < count/4 {
				t.Errorf("only %d of %d queries had rows", nonEmpty, count)
			}
		})
	}
	t.Logf("compared %d queries", total)
}
