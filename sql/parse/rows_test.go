package parse

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
)

func TestLongInsertsParseAsTheGrammarWould(t *testing.T) {
	plain := []string{
		"0", "007", "-0", "- 12", "2147483647", "-2147483647", "9999999999", "-99999999999999999999", "1.50", "-.5", "5.",
		"''", "'it''s'", `'back\slash'`, "'é, (x)'", "NULL", "True", "false", "$1", "$65535", "/* , */ 3", "4 -- )\n",
	}
	other := []string{"2147483648", "-2147483648", "1e3", "0x1F", "1_000", "E'\\n'", "'a'\n'b'", "DEFAULT", "now()", "1::int8", "- -1", "-'1'", "$1x", "1.2.3", ""}
	frames := [][2]string{
		{"INSERT INTO t VALUES ", ""}, {"insert into s.t (a, \"values\") values", " ON CONFLICT DO NOTHING RETURNING *; SELECT 1"},
		{"INSERT INTO t SELECT * FROM (VALUES ", ") v"}, {"INSERT INTO t VALUES ", " UNION VALUES (1)"}, {"INSERT INTO t VALUES ", " LIMIT 1;"},
		{"INSERT INTO t DEFAULT VALUES; INSERT INTO t VALUES ", ""}, {"INSERT INTO t VALUES ", ","}, {"INSERT INTO t SELECT 1; VALUES ", ""},
	}
	random, quick := rand.New(rand.NewPCG(1, 2)), 0
	for range 200 {
		rows := make([]string, 100)
		for i := range rows {
			rows[i] = "(" + plain[random.IntN(len(plain))] + ", " + plain[random.IntN(len(plain))] + ")"
		}
		if random.IntN(2) == 0 {
			rows[random.IntN(len(rows))] = "(1, " + other[random.IntN(len(other))] + ")"
		}
		frame := frames[random.IntN(len(frames))]
		text := frame[0] + strings.Join(rows, ",\n") + frame[1]
		got := longInsert(text)
		if got == nil {
			continue
		}
		quick++
		want, err := byGrammar(text, text)
		if err != nil || !slices.EqualFunc(got, want, func(a, b Statement) bool { return a.Text == b.Text && proto.Equal(a.Node, b.Node) }) {
			t.Fatalf("the trees differ (%v) for %s", err, text)
		}
	}
	if quick < 50 {
		t.Errorf("only %d statements took the short way", quick)
	}
}
