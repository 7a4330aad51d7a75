package parse

import (
	"errors"
	"slices"
	"strings"
	"testing"

	pg "github.com/pganalyze/pg_query_go/v6"
	"pgregory.net/rapid"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

func codeOf(err error) pgerr.Code {
	if err != nil {
		return pgerr.From(err).Code
	}
	return ""
}

// Each form is repeated from well within the limit to far past it. A hole in the guard ends the test's process.
func TestDeepStatementsAreRefused(t *testing.T) {
	for _, form := range [][4]string{
		{"SELECT 1", "+1", "", ""},
		{"SELECT a", "+t.or", "", ""},
		{"SELECT 1", "::int", "", ""},
		{"SELECT 1", " IS NULL", "", ""},
		{"SELECT 1", " BETWEEN 1 AND 2 IS NULL", "", ""},
		{"SELECT 'a'", " COLLATE c", "", ""},
		{"SELECT 1", " OPERATOR(s.+) 1", "", ""},
		{"SELECT 1", "+f(1, 2)", "", ""},
		{"SELECT 1", "+CASE WHEN a THEN b END", "", ""},
		{"SELECT 1, 2", " UNION SELECT 1, 2", "", ""},
		{"SELECT FROM t", " JOIN t ON a AND b", "", ""},
		{"SELECT ", "NOT ", "a", ""},
		{"SELECT ", "+-", "a", ""},
		{"SELECT ", "(SELECT ", "1", ")"},
		{"SELECT FROM ", "(SELECT FROM ", "t", ")"},
		{"SELECT ", "f(", "1", ")"},
		{"SELECT ", "(1+1+1+1+", "1", "+1+1+1+1)"},
		{"SELECT ", "CASE WHEN a THEN ", "1", " END"},
		{"SELECT E'a'\n'\\''", "+1", "", ""},
	} {
		for count, want := range map[int]pgerr.Code{200: "", 40000: pgerr.StatementTooComplex} {
			text := form[0] + strings.Repeat(form[1], count) + form[2] + strings.Repeat(form[3], count)
			if _, err := Statements(text); codeOf(err) != want {
				t.Errorf("%q %d times: got %v, want %q", form, count, err, want)
			}
		}
	}
}

func TestDeepestStatementsParse(t *testing.T) {
	const brackets = MaxDepth/bracketDepth - 1
	for _, text := range []string{
		"SELECT 1" + strings.Repeat("+1", MaxDepth),
		"SELECT 1" + strings.Repeat(" UNION SELECT 1", MaxDepth),
		"SELECT " + strings.Repeat("(SELECT ", brackets) + "1" + strings.Repeat(")", brackets),
	} {
		if _, err := Statements(text); err != nil {
			t.Errorf("%.30s: %v", text, err)
		}
	}
}

func TestWideStatementsParse(t *testing.T) {
	for _, form := range [][3]string{
		{"VALUES (1)", ", (-1)", ""},
		{"SELECT 1 IN (1", ", 1+1", ")"},
		{"SELECT a = 1", " OR a = 1 AND b BETWEEN 1 AND 2", ""},
		{"SELECT CASE", " WHEN a = 1 THEN -1", " END"},
		{"", "SELECT 1 UNION SELECT 2;", ""},
		{"SELECT '", "(+", "'"},
	} {
		if _, err := Statements(form[0] + strings.Repeat(form[1], 2*MaxDepth) + form[2]); err != nil {
			t.Errorf("%q: %v", form, err)
		}
	}
}

func TestErrors(t *testing.T) {
	for _, c := range []struct {
		text     string
		code     pgerr.Code
		position int
	}{
		{"SELECT 'é' 'x'", pgerr.SyntaxError, 13},
		{"SELECT supported supported supported", pgerr.SyntaxError, 28},
		{"SELECT (", pgerr.SyntaxError, 9},
		{"SELECT 1::float(0)", pgerr.InvalidParameterValue, 17},
		{"SELECT 1\x00; DROP TABLE t", pgerr.CharacterNotInRepertoire, 0},
		{"SELECT '\xff'", pgerr.CharacterNotInRepertoire, 0},
	} {
		_, err := Statements(c.text)
		if e, ok := errors.AsType[*pgerr.Error](err); !ok || e.Code != c.code || e.Position != c.position {
			t.Errorf("%q: got %#v, want %s at %d", c.text, err, c.code, c.position)
		}
	}
}

func TestFragmentsMustStandAlone(t *testing.T) {
	for text, ok := range map[string]bool{"a + 1": true, "1, 2": false, "1 FROM t": false, "1; SELECT 2": false, "1 x": false, "": false} {
		if _, err := Expr(text); (err == nil) != ok {
			t.Errorf("Expr(%q): %v", text, err)
		}
	}
	for text, ok := range map[string]bool{"numeric(5,2)[]": true, "int + 1": false, "int::text": false, "": false} {
		if _, err := TypeName(text); (err == nil) != ok {
			t.Errorf("TypeName(%q): %v", text, err)
		}
	}
}

func TestShape(t *testing.T) {
	var s Shape
	if !s.Lift(`SELECT -1, 3000000000, 1.5, 'it''s', 2147483648, 0x1, E'a', t1."2" /* 4 */; -- 5`) {
		t.Fatal("not lifted")
	}
	if want := "SELECT -\x00i, \x00l, \x00n, \x00s, 2147483648, 0x1, E'a', t1.\"2\""; string(s.Key) != want {
		t.Errorf("key is %q", s.Key)
	}
	if !slices.Equal(s.Literals, []string{"1", "3000000000", "1.5", "it's"}) || !slices.Equal(s.offsets, []int32{8, 11, 23, 28}) {
		t.Errorf("literals are %q at %d", s.Literals, s.offsets)
	}
	if s.Lift("SELECT 1; SELECT 2") {
		t.Error("lifted two statements")
	}
}

// Every literal that Lift finds is one to PostgreSQL's scanner, at the same place.
func TestLiftAgreesWithTheGrammar(t *testing.T) {
	pieces := []string{"'", "''", "e", "E'", "\\", "\n", " ", "--", "/*", "*/", "$a$", "$$", "$", "1", ".", "\"", "+", "-", "x", "u&", "a", "0x"}
	rapid.Check(t, func(t *rapid.T) {
		for range 50 {
			text := strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 10).Draw(t, "pieces"), "")
			var s Shape
			scan, err := pg.Scan(text)
			if err != nil || !s.Lift(text) {
				continue
			}
			for i, offset := range s.offsets {
				if !slices.ContainsFunc(scan.Tokens, func(token *pg.ScanToken) bool {
					own := text[token.Start:max(token.Start, token.End)]
					return token.Start == offset && (own == s.Literals[i] || own == "'"+strings.ReplaceAll(s.Literals[i], "'", "''")+"'")
				}) {
					t.Fatalf("%q: no literal %q at %d", text, s.Literals[i], offset)
				}
			}
		}
	})
}

func TestParameterize(t *testing.T) {
	for text, want := range map[string]string{
		"SELECT 1 FROM t WHERE a = -2 AND c+4 = 7 ORDER BY 1 LIMIT 6":        "SELECT $1 FROM t WHERE a = $2 AND (c + $3) = 7 ORDER BY 1 LIMIT $4",
		"SELECT a + 1 FROM t, f(2) WHERE '3' IN (4, 5) GROUP BY a + 1":       "SELECT a + 1 FROM t, f($1) WHERE '3' IN ($2, $3) GROUP BY a + 1",
		"SELECT random() * 2 FROM (SELECT 3::int) s ORDER BY random() * 2":   "SELECT random() * 2 FROM (SELECT $1::int) s ORDER BY random() * 2",
		"UPDATE t SET a = a + -1, (b, c) = (1, 2) WHERE c = - -2":            "UPDATE t SET a = a + $1, (b, c) = (1, 2) WHERE c = 2",
		"INSERT INTO t VALUES ('a', 'b'::uuid, 'c'::varchar(1), NULL, true)": "INSERT INTO t VALUES ($1, $2::uuid, 'c'::varchar(1), NULL, true)",
	} {
		var s Shape
		s.Lift(text)
		node, err := One(text)
		if err != nil {
			t.Fatal(err)
		}
		s.Parameterize(text, node, func(i int, _ bool) bool { return s.Literals[i] != "7" })
		if got, err := pg.Deparse(&pg.ParseResult{Version: 170007, Stmts: []*pg.RawStmt{{Stmt: node}}}); got != want {
			t.Errorf("%s became %s (%v)", text, got, err)
		}
	}
}
