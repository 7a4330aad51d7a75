package exec_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/spandreldb/spandrel/internal/testcluster"
	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/builtin/library"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/exec"
	"github.com/spandreldb/spandrel/sql/exec/rows"
	"github.com/spandreldb/spandrel/sql/parse"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

func newSession(t *testing.T) *exec.Session {
	db := testcluster.DB(t)
	c, err := catalog.Open(t.Context(), db, catalog.Config{Verifier: "none"})
	if err != nil {
		t.Fatal(err)
	}
	view, err := c.Connect(t.Context(), "postgres", "postgres")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(view.Close)
	s, client := exec.NewSession(view, &builtin.Context{Env: types.NewEnv()}, library.Registry()), db.NewSession()
	t.Cleanup(client.Close)
	s.Tables.Begin(client.Begin(txn.Options{}))
	return s
}

// run returns the rows of a query, one a line.
func run(s *exec.Session, sql string) (string, error) {
	node, err := parse.One(sql)
	if err != nil {
		return "", err
	}
	st, err := exec.Prepare(s, node, exec.Options{})
	if err != nil {
		return "", err
	}
	in := st.NewInstance(s)
	defer in.Close()
	var lines []string
	for err = in.Start(nil); err == nil; {
		var batch *exec.Batch
		if batch, err = in.Next(); batch == nil {
			break
		}
		for i := range batch.Len() {
			var values []string
			for j, v := range batch.Row(i) {
				values = append(values, st.Columns[j].Type.Text(s.Call.Env, v))
			}
			lines = append(lines, strings.Join(values, "|"))
		}
	}
	return strings.Join(lines, "\n"), err
}

func TestSpillingChangesNoAnswer(t *testing.T) {
	const many = "(SELECT g, g * 7919 % 9000 AS k, repeat(g::text, 40) AS pad FROM generate_series(1, 20000) g)"
	s := newSession(t)
	roomy, tight := s.Memory, &rows.Budget{Limit: 2 << 20, Dir: t.TempDir()}
	homeless := &rows.Budget{Limit: tight.Limit, Dir: tight.Dir + "/absent"}
	for _, sql := range []string{
		"SELECT md5(string_agg(pad, '')) FROM (SELECT pad FROM " + many + " a ORDER BY k DESC, g) s",
		"SELECT md5(string_agg(pad || ROW(k, 'x')::text, '' ORDER BY ROW(k, g))), count(DISTINCT pad) FROM " + many + " a",
		"SELECT count(*), sum(n * length(p)) FROM (SELECT repeat(g::text, 400) AS p, sum(k) AS n FROM " + many + " a GROUP BY 1) s",
		"SELECT count(*), sum(length(a.pad) * length(b.pad)) FROM " + many + " a FULL JOIN " + many + " b ON a.k = b.g",
		"SELECT count(*) FROM (SELECT pad FROM " + many + " a EXCEPT ALL SELECT DISTINCT pad FROM " + many + " b WHERE g > 5) s",
		"SELECT sum(length(l) * n) FROM (SELECT lag(pad, 9) OVER w AS l, count(*) OVER w AS n FROM " + many + " a WINDOW w AS (ORDER BY k, g)) s",
		"SELECT md5(string_agg(md5(s), '' ORDER BY s)), count(DISTINCT n) FROM (SELECT string_agg(pad, ',') AS s, cardinality(array_agg(g)) AS n FROM " + many + " a GROUP BY k % 50) s",
		"SELECT count(DISTINCT r::text) FROM (SELECT CASE WHEN k % 2 = 0 THEN ROW(pad) ELSE ROW(k, g) END AS r FROM " + many + " a ORDER BY pad) s",
		"WITH c AS MATERIALIZED " + many + " SELECT count(*) FROM c WHERE pad IN (SELECT pad FROM c WHERE k > 3)",
	} {
		s.Memory = roomy
		want, err := run(s, sql)
		if err != nil {
			t.Fatalf("%s: %v", sql, err)
		}
		s.Memory = tight
		if got, err := run(s, sql); err != nil || got != want {
			t.Errorf("%s: got %s (%v), want %s", sql, got, err, want)
		}
		s.Memory = homeless
		if _, err := run(s, sql); err == nil {
			t.Errorf("%s needed no file", sql)
		}
		if used := roomy.Used() + tight.Used() + homeless.Used(); used != 0 {
			t.Fatalf("%s left %d bytes charged", sql, used)
		}
	}
}

func TestEveryLoopCanBeCanceled(t *testing.T) {
	const endless = "generate_series(1, 1000000000000)"
	s, canceled := newSession(t), errors.New("canceled")
	for _, sql := range []string{
		"SELECT count(*) FROM " + endless,
		"SELECT 1 FROM " + endless + " g WHERE g < 0",
		"SELECT 1 FROM " + endless + " g OFFSET 1000000000000",
		"SELECT 1 FROM generate_series(1, 900) a, generate_series(1, 900) b, generate_series(1, 900) c, generate_series(1, 900) d WHERE a + b + c + d < 0",
		"WITH RECURSIVE r AS (SELECT 1 UNION ALL SELECT * FROM r) SELECT count(*) FROM r",
		"SELECT max(x) FROM (SELECT min(g) OVER (ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) AS x FROM generate_series(1, 100000) g) s",
	} {
		polls := 0
		s.Call.Interrupted = func() error {
			if polls++; polls > 3000 {
				return canceled
			}
			return nil
		}
		if _, err := run(s, sql); !errors.Is(err, canceled) {
			t.Errorf("%s: got %v", sql, err)
		}
	}
}
