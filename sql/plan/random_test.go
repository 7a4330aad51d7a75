package plan_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/spandreldb/spandrel/internal/testcluster"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/sqltest"
)

var (
	oracle    = flag.String("oracle", "", "also compare the answers with those of the PostgreSQL server at this `URL`")
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seeds     = flag.Uint64("seeds", 4, "how many schemas to generate")
)

const statementsPerSeed = 250

// answer returns the rows of a statement as text.
func answer(t *testing.T, c sqltest.Conn, sql string, ordered bool) (string, error) {
	results, err := c.PgConn().Exec(t.Context(), sql).ReadAll()
	if err != nil {
		return "", err
	}
	var lines []string
	for _, row := range results[0].Rows {
		values := make([]string, len(row))
		for i, v := range row {
			if values[i] = string(v); v == nil {
				values[i] = "NULL"
			}
		}
		lines = append(lines, strings.Join(values, "|"))
	}
	if !ordered {
		slices.Sort(lines)
	}
	return strings.Join(lines, "\n"), nil
}

// TestRandom checks that indexes, statistics, and evaluation at ranges on another node change no answer.
func TestRandom(t *testing.T) {
	cluster := testcluster.New(t, 3)
	_, near := sqltest.Serve(t, cluster.DB(0), nil)
	_, far := sqltest.Serve(t, cluster.DB(1), nil)
	conns := map[string]sqltest.Conn{"plain": sqltest.Connect(t, near), "indexed": sqltest.Connect(t, near), "remote": sqltest.Connect(t, far)}
	if *oracle != "" {
		conns["postgres"] = sqltest.Connect(t, *oracle)
		conns["postgres"].Run("SET jit = off")
	}
	nonEmpty := 0
	for seed := *firstSeed; seed < *firstSeed+*seeds && !t.Failed(); seed++ {
		g := &generator{Rand: rand.New(rand.NewPCG(seed, 0))}
		data, indexes := g.schema()
		for name, c := range conns {
			c.Run(fmt.Sprintf("DROP SCHEMA IF EXISTS random_%s CASCADE; CREATE SCHEMA random_%[1]s; SET search_path = random_%[1]s; %s", name, strings.Join(data, ";")))
		}
		conns["indexed"].Run(strings.Join(indexes, ";") + g.pick("", "", "; ANALYZE t0, t1"))
		conns["remote"].Run("ALTER TABLE t0 ADD PRIMARY KEY (id); SELECT spandrel.split_at('t0', 5)")
		for range statementsPerSeed {
			sql, ordered := g.statement()
			want, err := answer(t, conns["plain"], sql, ordered)
			if err != nil {
				t.Fatalf("seed %d: %s: %v", seed, sql, err)
			}
			if want != "" {
				nonEmpty++
			}
			for _, name := range []string{"indexed", "remote", "postgres"} {
				if c, ok := conns[name]; ok {
					got, err := answer(t, c, sql, ordered)
					refused := name == "postgres" && err != nil && strings.Contains(err.Error(), string(pgerr.FeatureNotSupported))
					if !refused && (err != nil || got != want) {
						t.Errorf("seed %d: %s\nplain:\n%s\n%s (%v):\n%s", seed, sql, want, name, err, got)
					}
				}
			}
		}
	}
	if total := int(*seeds) * statementsPerSeed; !t.Failed() && nonEmpty < total/3 {
		t.Errorf("only %d of %d statements had rows", nonEmpty, total)
	}
}
