// Package parse turns SQL text into PostgreSQL's syntax trees.
//
// Invariants:
//   - 1: no text reaches the grammar before its depth is checked, since a deep tree ends the process.
//   - 2: a tree is never changed once returned. Trees are cached, and shared between sessions.
//   - 3: locations, and the positions of errors, count bytes. A position is a location plus one.
package parse

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	pg "github.com/pganalyze/pg_query_go/v6"
	"github.com/pganalyze/pg_query_go/v6/parser"
	"google.golang.org/protobuf/proto"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// MaxTokens bounds the size of one text. Its tree takes some hundreds of bytes for each token.
const MaxTokens = 4 << 20

// A Statement is one of the statements in a text.
type Statement struct {
	Node  *pg.Node // its locations count from the start of the whole text
	Text  string   // its own part of the text, without the semicolon
	Start int      // the offset of that part
}

// Statements parses text, which holds any number of statements.
func Statements(text string) ([]Statement, error) {
	if err := check(text); err != nil {
		return nil, err
	}
	if statements := longInsert(text); statements != nil {
		return statements, nil
	}
	return byGrammar(text, text)
}

// byGrammar parses shown, which is text or has spaces for a part of it.
func byGrammar(shown, text string) ([]Statement, error) {
	encoded, err := parser.ParseToProtobuf(shown)
	if err != nil {
		return nil, translate(err, text)
	}
	var tree pg.ParseResult
	// A unit of depth is a few nested messages, so the default limit would be met before ours.
	if err := (proto.UnmarshalOptions{RecursionLimit: 10 * MaxDepth}).Unmarshal(encoded, &tree); err != nil {
		return nil, fmt.Errorf("decode syntax tree: %w", err)
	}
	statements := make([]Statement, len(tree.Stmts))
	for i, raw := range tree.Stmts {
		own := text[raw.StmtLocation:]
		if raw.StmtLen > 0 {
			own = own[:raw.StmtLen]
		}
		statements[i] = Statement{raw.Stmt, own, int(raw.StmtLocation)}
	}
	return statements, nil
}

// One parses text that holds exactly one statement.
func One(text string) (*pg.Node, error) {
	statements, err := Statements(text)
	if err != nil {
		return nil, err
	}
	if len(statements) != 1 {
		return nil, pgerr.New(pgerr.SyntaxError, "expected one statement, found %d", len(statements))
	}
	return statements[0].Node, nil
}

// ExprPrefix is what Expr puts before its text. The locations in its tree include it.
const ExprPrefix = "SELECT "

// Expr parses a lone expression.
func Expr(text string) (*pg.Node, error) {
	node, err := One(ExprPrefix + text)
	if err != nil {
		return nil, pgerr.WithoutPosition(err)
	}
	query := node.GetSelectStmt()
	targets := query.TargetList
	query.TargetList = nil
	bare := &pg.SelectStmt{LimitOption: pg.LimitOption_LIMIT_OPTION_DEFAULT, Op: pg.SetOperation_SETOP_NONE}
	if len(targets) != 1 || targets[0].GetResTarget().Name != "" || !proto.Equal(query, bare) {
		return nil, pgerr.New(pgerr.SyntaxError, "invalid expression \"%s\"", text)
	}
	return targets[0].GetResTarget().Val, nil
}

// TypeName parses the name of a type, such as "numeric(5, 2)[]".
func TypeName(text string) (*pg.TypeName, error) {
	node, err := Expr("NULL::" + text)
	if err != nil {
		return nil, err
	}
	cast := node.GetTypeCast()
	if cast.GetArg().GetAConst() == nil || cast.TypeName.Setof {
		return nil, pgerr.New(pgerr.SyntaxError, "invalid type name \"%s\"", text)
	}
	return cast.TypeName, nil
}

func check(text string) error {
	if err := types.CheckText(text); err != nil {
		return err
	}
	if len(text) > MaxTokens {
		lexer := NewLexer(text)
		for n := 0; lexer.Next().Kind != End; n++ {
			if n == MaxTokens {
				return pgerr.New(pgerr.ProgramLimitExceeded, "query has more than %d tokens", MaxTokens)
			}
		}
	}
	if err := checkParameters(text); err != nil {
		return err
	}
	return checkDepth(text)
}

// checkParameters refuses $1a, which the library reads as $1 AS a.
func checkParameters(text string) error {
	if !strings.Contains(text, "$") {
		return nil
	}
	lexer := NewLexer(text)
	for t := lexer.Next(); t.Kind != End; t = lexer.Next() {
		if next, _ := utf8.DecodeRuneInString(text[t.End():]); t.Kind == Parameter && (next == '_' || unicode.IsLetter(next)) {
			return pgerr.At(pgerr.New(pgerr.SyntaxError, `trailing junk after parameter at or near "%s%c"`, text[t.Start:t.End()], next), t.Start+1)
		}
	}
	return nil
}

// The library drops the SQLSTATE of the grammar's errors. These are the ones that are not 42601.
var errorCodes = []struct {
	fragment string
	code     pgerr.Code
}{
	{"memory exhausted", pgerr.StatementTooComplex},
	{" at or near ", pgerr.SyntaxError},
	{"hash partition provided more than once", pgerr.DuplicateObject},
	{"constraints cannot be marked", pgerr.FeatureNotSupported},
	{"implemented", pgerr.FeatureNotSupported},
	{"LIMIT #,#", pgerr.SyntaxError},
	{"supported", pgerr.FeatureNotSupported},
	{"no longer required", pgerr.FeatureNotSupported},
	{"cannot include schema elements", pgerr.FeatureNotSupported},
	{"aggregate", pgerr.FeatureNotSupported},
	{"current database cannot be changed", pgerr.FeatureNotSupported},
	{"invalid Unicode escape", pgerr.InvalidEscapeSequence},
	{"invalid byte sequence", pgerr.CharacterNotInRepertoire},
	{"column number must be in range", pgerr.InvalidParameterValue},
	{"precision for type float", pgerr.InvalidParameterValue},
	{"unrecognized JSON encoding", pgerr.InvalidParameterValue},
	{"unrecognized partitioning strategy", pgerr.InvalidParameterValue},
	{"role name", pgerr.ReservedName},
	{"frame ", pgerr.WindowingError},
}

func translate(err error, text string) error {
	cause, ok := errors.AsType[*parser.Error](err)
	if !ok {
		return err
	}
	result := pgerr.New(pgerr.SyntaxError, "%s", cause.Message)
	for _, known := range errorCodes {
		if strings.Contains(cause.Message, known.fragment) {
			result.Code = known.code
			break
		}
	}
	if cause.Funcname == "str_udeescape" || cause.Funcname == "check_unicode_value" {
		result.Code = pgerr.SyntaxError // The escapes of U&'' have another code than those of E''.
	}
	if cause.Cursorpos > 0 {
		offset := 0
		for range cause.Cursorpos - 1 {
			_, size := utf8.DecodeRuneInString(text[offset:])
			offset += size
		}
		result.Position = offset + 1
	}
	if strings.HasPrefix(text, "\ufeff") {
		result.Hint = "The query begins with a byte-order mark. Save the file without one."
	}
	return result
}
