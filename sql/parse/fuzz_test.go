package parse

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

// The lexer moves through any text, and agrees with the grammar that what it lifts is one statement.
func FuzzLexer(f *testing.F) {
	f.Add("SELECT a.b, 1.5e3, 0x1F, 'it''s' -- ;\n 'more', E'\\';', $q$;$q$, U&\"\\0041\" /* /* ; */ */ FROM t WHERE x::int >= $1;")
	f.Add("UPDATE t SET a = -1, b = b'01' WHERE c IN (1..2); SELECT '")
	f.Fuzz(func(t *testing.T, text string) {
		lexer, end := NewLexer(text), 0
		for token := lexer.Next(); token.Kind != End; token = lexer.Next() {
			if token.Text == "" || token.Start < end || text[token.Start:token.End()] != token.Text {
				t.Fatalf("%+v comes after offset %d", token, end)
			}
			end = token.End()
		}
		if strings.ContainsRune(text, 0) || !utf8.ValidString(text) {
			return
		}
		statements, err := Statements(text)
		if err != nil && pgerr.From(err).Code == pgerr.InternalError || len(statements) > 1 && new(Shape).Lift(text) {
			t.Errorf("%d statements, %v", len(statements), err)
		}
	})
}
