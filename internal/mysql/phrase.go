package mysql

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser"
	"github.com/pingcap/tidb/pkg/parser/ast"
	_ "github.com/pingcap/tidb/pkg/parser/test_driver" // The parser needs some type for constants.
)

// maxPhraseTokens and maxPhraseBytes bound a statement other than INSERT, and so the depth of its tree.
const maxPhraseTokens, maxPhraseBytes = 1 << 18, 16 << 20

// A decimal is a constant as it was written. The driver's own type panics on long ones.
type decimal string

func init() { ast.NewDecimal = func(text string) (any, error) { return decimal(text), nil } }

// A phrase is a statement, or part of one.
type phrase []token

// rest returns the statement that begins with t.
func (s *scanner) rest(t token) (p phrase, _ error) {
	for size := 0; t.kind != endOfStatement; t = s.next() {
		if t.kind == endOfInput {
			return nil, s.unexpected(t, "")
		}
		if size += len(t.text); size > maxPhraseBytes || len(p) == maxPhraseTokens {
			return nil, errors.New("the statement is too long")
		}
		t.text = bytes.Clone(t.text)
		p = append(p, t)
	}
	return p, nil
}

// at returns a token, or one that ends the input.
func (p phrase) at(i int) token {
	if i < 0 || i >= len(p) {
		return token{}
	}
	return p[i]
}

func (p phrase) from(i int) phrase { return p[min(i, len(p)):] }

func (p phrase) begins(keywords ...string) bool {
	return len(p) >= len(keywords) && slices.EqualFunc(p[:len(keywords)], keywords, token.is)
}

// find returns the place of the first of the keywords, or -1.
func (p phrase) find(keywords ...string) int {
	return slices.IndexFunc(p, func(t token) bool { return t.isAny(keywords...) })
}

// after returns the place after the token at i, or after its partner if it opens a bracket.
func (p phrase) after(i int) int {
	for depth := 0; i < len(p); {
		if p[i].isSymbol('(') {
			depth++
		} else if p[i].isSymbol(')') {
			depth--
		}
		if i++; depth <= 0 {
			break
		}
	}
	return i
}

// split cuts p at the commas that are outside brackets.
func (p phrase) split() (parts []phrase) {
	start := 0
	for i := 0; i < len(p); i = p.after(i) {
		if p[i].isSymbol(',') {
			parts, start = append(parts, p[start:i]), i+1
		}
	}
	return append(parts, p[start:])
}

var mysqlString = strings.NewReplacer(`\`, `\\`, `'`, `''`)

// render writes p in UTF-8 and in the default SQL mode.
func (p phrase) render(cs *charset) (string, error) {
	var out strings.Builder
	for i, t := range p {
		if t.spaced {
			out.WriteByte(' ')
		}
		if t.kind == binary {
			fmt.Fprintf(&out, "x'%x'", t.text)
			continue
		}
		text, err := cs.decode(t.text)
		switch {
		case err != nil:
			return "", atLine(t.line, err)
		case t.kind == quoted:
			out.WriteString("'" + mysqlString.Replace(string(text)) + "'")
		case t.kind == quotedName:
			out.WriteString("`" + strings.ReplaceAll(string(text), "`", "``") + "`")
		case !t.introduces() || p.at(i+1).kind != quoted || t.is("_binary"):
			out.Write(text)
		}
	}
	return out.String(), nil
}

// introduces reports whether t can name the character set of a string that follows.
func (t token) introduces() bool { return t.kind == word && t.text[0] == '_' }

// excerpt returns the beginning of p, for a message.
func (p phrase) excerpt() string {
	text, _ := p[:min(len(p), 60)].render(utf8Charset) // The line number will have to do.
	return fmt.Sprintf("%.100q", strings.TrimSpace(text))
}

// A grammar reads parts of statements. The parser knows MySQL as TiDB does, so it is given one column, key or
// expression at a time: what it lacks then costs only that part.
type grammar struct {
	parser   *parser.Parser
	settings *settings
}

func (g grammar) parse(before string, p phrase, after string) (ast.StmtNode, error) {
	text, err := p.render(g.settings.client)
	if err != nil {
		return nil, err
	}
	statement, err := g.parser.ParseOneStmt(before+text+after, "", "")
	if err != nil {
		return nil, fmt.Errorf("cannot read %s", p.excerpt())
	}
	return statement, nil
}

// element returns a table with only the column or key p.
func (g grammar) element(p phrase) (*ast.CreateTableStmt, error) {
	statement, err := g.parse("CREATE TABLE t (", p, ")")
	if err != nil {
		return nil, err
	}
	table, ok := statement.(*ast.CreateTableStmt)
	if !ok || len(table.Cols)+len(table.Constraints) != 1 {
		return nil, fmt.Errorf("cannot read %s", p.excerpt())
	}
	return table, nil
}

// expression returns nil unless p is one.
func (g grammar) expression(p phrase) ast.ExprNode {
	statement, err := g.parse("DO ", p, "")
	if do, ok := statement.(*ast.DoStmt); err == nil && ok {
		return do.Exprs[0]
	}
	return nil
}
