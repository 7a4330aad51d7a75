package shell

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spandreldb/spandrel/internal/testcluster"
	"github.com/spandreldb/spandrel/sql/sqltest"
)

func open(t *testing.T, url string) (*Shell, *strings.Builder) {
	out := new(strings.Builder)
	s, err := Connect(t.Context(), url, "", out, out)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s, out
}

// The steps of the file are scripts and their output, with ---- between the two and ==== after each.
func TestScripts(t *testing.T) {
	steps, err := os.ReadFile("testdata/scripts.txt")
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(t.TempDir())
	s, out := open(t, sqltest.Start(t))
	for step := range strings.SplitSeq(string(steps), "====\n") {
		script, want, _ := strings.Cut(step, "\n----\n")
		out.Reset()
		if err := s.Run(t.Context(), "script", strings.NewReader(script)); err != nil {
			out.WriteString(err.Error() + "\n")
		}
		if got := strings.ReplaceAll(out.String(), " \n", "\n"); got != want {
			t.Errorf("%s\ngot:\n%s\nwant:\n%s", script, got, want)
		}
	}
}

func TestReconnectsToTheSameClusterOnly(t *testing.T) {
	c := testcluster.New(t, 2)
	first, url := sqltest.Serve(t, c.DB(0), nil)
	_, secondURL := sqltest.Serve(t, c.DB(1), nil)
	addressOf := func(url string) string { return strings.Split(strings.Split(url, "@")[1], "/")[0] }
	s, out := open(t, strings.Replace(url, "disable", "require", 1))
	s.cluster = s.survey(t.Context())
	s.cluster.addresses = []string{addressOf(sqltest.Start(t)), addressOf(secondURL)}
	if err := first.Shutdown(t.Context()); err != nil {
		t.Fatal(err)
	}
	if s.Revive(t.Context()); s.conn.IsClosed() || !strings.Contains(out.String(), "Connected again, to "+addressOf(secondURL)) {
		t.Errorf("the shell said: %s", out)
	}
}

func TestLibpqVariablesOutrankTheDefaults(t *testing.T) {
	for name, value := range map[string]string{"PGHOST": "db", "PGPORT": "", "PGUSER": "ann", "PGDATABASE": "", "PGSERVICE": "", "SPANDREL_URL": ""} {
		t.Setenv(name, value)
	}
	for target, want := range map[string]string{"": "port=5440 dbname=postgres", "it's": `port=5440 dbname=postgres dbname='it\'s'`, "host=x": "host=x"} {
		if got := WithDefaults(target); got != want {
			t.Errorf("%q: got %q, want %q", target, got, want)
		}
	}
}

func TestCompletion(t *testing.T) {
	s, _ := open(t, sqltest.Start(t))
	if err := s.Run(t.Context(), "", strings.NewReader(`CREATE TABLE sales (store int, "Sold" date); CREATE TABLE salaries (staff int)`)); err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string][]string{
		"sel|":                              {"select"},
		"SEL|":                              {"SELECT"},
		"SELECT * FROM sal|":                {"salaries", "sales"},
		"TABLE spandrel.no|":                {"spandrel.nodes"},
		`\d sale|`:                          {"sales"},
		`\timi|`:                            {`\timing`},
		"SELECT sum(st|) FROM sales":        {"store"},
		"SELECT x.| FROM sales AS x":        {`x."Sold"`, "x.store"},
		"UPDATE salaries SET a = 1,\n sta|": {"staff"},
	} {
		before, after, _ := strings.Cut(text, "|")
		if _, got := complete(before, after, s.loadNames(t.Context()), s.commands()); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func TestEntriesThatAreFinished(t *testing.T) {
	for text, want := range map[string]bool{
		"": true, `\dt`: true, "SELECT 1;": true, `SELECT 1 \gx`: true, "COPY t FROM stdin;\nit's": true, "SELECT\n\\q": true,
		"SELECT 1": false, "SELECT ';": false, "SELECT 1; SELECT": false, "SELECT '\n\\q": false,
	} {
		if finished(text) != want {
			t.Errorf("finished(%q) is not %v", text, want)
		}
	}
}
