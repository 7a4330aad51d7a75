package shell

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"golang.org/x/text/encoding/unicode"
)

func splitAll(t *testing.T, text string) []statement {
	t.Helper()
	var all []statement
	var split splitter
	for in := newScript(strings.NewReader(text)); ; {
		line, err := in.readLine()
		if errors.Is(err, io.EOF) {
			return append(all, split.flush()...)
		} else if err != nil {
			t.Fatal(err)
		}
		all = append(all, split.feed(line, in.line)...)
	}
}

func TestSemicolonsThatEndNothing(t *testing.T) {
	for _, text := range []string{
		`SELECT ';', 'it''s;', "a;""b"`,
		`SELECT '\'`,
		`SELECT E'\';', e'a''\';'`,
		`SELECT date'\'`,
		"SELECT 'two;\nlines;'",
		"SELECT $$;$$, $a$ $$; $b$\n; $a$, $1, a$b$",
		"SELECT 1 /* ; /* ; */ ' \n; */ + 2",
		"SELECT 1 -- it's;\n+ 2",
		"CREATE RULE r AS ON INSERT TO t DO (SELECT 1; SELECT 2)",
		"CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; SELECT 2; END",
		"BEGIN",
		"SELECT CASE WHEN true THEN 1 END",
	} {
		got := splitAll(t, "; -- first\n/* second */ "+text+";;SELECT 2; -- last")
		if len(got) != 2 || got[0] != (statement{text: text, line: 2}) || got[1].text != "SELECT 2" {
			t.Errorf("%s\nsplit as %+v", text, got)
		}
	}
}

func TestCopyIsRecognised(t *testing.T) {
	for text, want := range map[string]copyKind{
		"copy t (a, b) FROM\nSTDIN (FORMAT csv)": copyIn,
		"COPY (SELECT * FROM stdin) TO STDOUT":   copyOut,
		"COPY t FROM 'stdin'":                    noCopy,
		"SELECT * FROM stdin":                    noCopy,
	} {
		if got := splitAll(t, text)[0].copy; got != want {
			t.Errorf("%s: got %d, want %d", text, got, want)
		}
	}
}

func TestFilesAsEditorsSaveThem(t *testing.T) {
	const clean = "SELECT 'é\nb';\n-- note\nSELECT 2\n"
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	if err != nil {
		t.Fatal(err)
	}
	for _, saved := range []string{"\ufeff" + clean, crlf, utf16, strings.TrimSpace(clean)} {
		if got, want := splitAll(t, saved), splitAll(t, clean); !slices.Equal(got, want) {
			t.Errorf("%q: got %+v, want %+v", saved, got, want)
		}
	}
}

func TestCopyDataEndsAtItsMarker(t *testing.T) {
	in := newScript(strings.NewReader("1\ta\r\n2\tb\r\n\\.\r\nSELECT 1"))
	data, err := io.ReadAll(&copyData{from: in})
	if err != nil || string(data) != "1\ta\n2\tb\n" {
		t.Fatalf("got %q, %v", data, err)
	}
	if next, err := in.readLine(); err != nil || next != "SELECT 1\n" {
		t.Fatalf("then %q, %v", next, err)
	}
}

func TestTable(t *testing.T) {
	fields := []pgconn.FieldDescription{{Name: "name"}, {Name: "total", DataTypeOID: pgtype.Int8OID}}
	got := style{}.table(fields, [][][]byte{{[]byte("東京"), []byte("7")}, {[]byte("\x1b[2J"), []byte("12")}})
	want := ` name    | total
---------+-------
 東京    |     7
 \x1b[2J |    12
(2 rows)
`
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestACarriageReturnInAValueStays(t *testing.T) {
	const dump = "-- dump\nINSERT INTO t VALUES ('a\r\nb');\n"
	if got := splitAll(t, dump); len(got) != 1 || !strings.Contains(got[0].text, "a\r\nb") {
		t.Errorf("got %+v", got)
	}
}

func TestADatabaseIsOnTheDefaultServer(t *testing.T) {
	for _, name := range []string{"PGHOST", "PGPORT", "PGDATABASE", "PGSERVICE"} {
		t.Setenv(name, "")
	}
	for _, c := range []struct{ variable, target, host, database string }{
		{"", "", "127.0.0.1", "postgres"},
		{"", "shop", "127.0.0.1", "shop"},
		{"other", "", "127.0.0.1", "other"},
		{"other", "shop", "127.0.0.1", "shop"},
		{"postgres://db1/other", "", "db1", "other"},
		{"postgres://db1/other", "it's a+b&c", "db1", "it's a+b&c"},
		{"postgres://db1:1,db2:2?dbname=other&sslmode=disable", "shop", "db1", "shop"},
		{"host=db1 dbname=other", "it's", "db1", "it's"},
		{"postgres://db1/other", "host=db2 dbname=shop", "db2", "shop"},
	} {
		t.Setenv("SPANDREL_URL", c.variable)
		if config, err := pgconn.ParseConfig(WithDefaults(c.target)); err != nil {
			t.Errorf("%+v: %v", c, err)
		} else if config.Host != c.host || config.Database != c.database {
			t.Errorf("%+v: got %q on %s", c, config.Database, config.Host)
		}
	}
}
