package parse

import (
	"slices"
	"strconv"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"
)

// minLongInsert is the length of text from which it pays to keep rows away from the grammar.
const minLongInsert = 1 << 10

// longInsert parses an INSERT of many rows of plain constants and parameters. The grammar takes far longer
// over each than the lexer does, so it sees only the first, with spaces in place of the rest. It returns nil for any other text.
func longInsert(text string) []Statement {
	lexer := NewLexer(text)
	if len(text) < minLongInsert || !lexer.Next().Is("insert") {
		return nil
	}
	for t := lexer.Next(); !t.Is("values"); t = lexer.Next() {
		if t.Kind == End {
			return nil
		}
	}
	first := plainRow(&lexer)
	if first == nil {
		return nil
	}
	var rows []*pg.Node
	from, to := lexer.at, lexer.at
	for lexer.Next().Is(",") {
		row := plainRow(&lexer)
		if row == nil {
			break
		}
		rows, to = append(rows, row), lexer.at
	}
	if len(rows) == 0 {
		return nil
	}
	statements, err := byGrammar(text[:from]+strings.Repeat(" ", to-from)+text[to:], text)
	if err != nil {
		return nil
	}
	// The word may have been a name, or have belonged to a subquery. Equal nodes have equal locations.
	values := statements[0].Node.GetInsertStmt().GetSelectStmt().GetSelectStmt()
	if len(values.GetValuesLists()) == 0 || !proto.Equal(values.ValuesLists[0], first) {
		return nil
	}
	values.ValuesLists = slices.Insert(values.ValuesLists, 1, rows...)
	return statements
}

// plainRow reads a list in parentheses, or returns nil.
func plainRow(lexer *Lexer) *pg.Node {
	var items []*pg.Node
	for separator := "("; ; separator = "," {
		switch t := lexer.Next(); {
		case t.Is(")") && items != nil:
			return pg.MakeListNode(items)
		case !t.Is(separator):
			return nil
		}
		item := plainItem(lexer)
		if item == nil {
			return nil
		}
		items = append(items, item)
	}
}

func plainItem(lexer *Lexer) *pg.Node {
	t, sign := lexer.Next(), ""
	at := int32(t.Start)
	if t.Is("-") {
		if t, sign = lexer.Next(), "-"; t.Kind != Number {
			return nil
		}
	}
	constant := &pg.A_Const{Location: at}
	switch {
	case t.Kind == String:
		constant.Val = &pg.A_Const_Sval{Sval: &pg.String{Sval: strings.ReplaceAll(t.Text[1:len(t.Text)-1], "''", "'")}}
	case t.Kind == Number && numberClass(t.Text) == Int4:
		n, _ := strconv.Atoi(sign + t.Text) // Its class says that it fits.
		constant.Val = &pg.A_Const_Ival{Ival: &pg.Integer{Ival: int32(n)}}
	case t.Kind == Number && numberClass(t.Text) != 0:
		constant.Val = &pg.A_Const_Fval{Fval: &pg.Float{Fval: sign + t.Text}}
	case t.Is("true"), t.Is("false"):
		constant.Val = &pg.A_Const_Boolval{Boolval: &pg.Boolean{Boolval: t.Is("true")}}
	case t.Is("null"):
		constant.Isnull = true
	case t.Kind == Parameter:
		n, err := strconv.ParseUint(t.Text[1:], 10, 16)
		if err != nil {
			return nil
		}
		return pg.MakeParamRefNode(int32(n), at)
	default:
		return nil
	}
	return &pg.Node{Node: &pg.Node_AConst{AConst: constant}}
}
