package usage

import (
	"strconv"
	"strings"

	"github.com/spandreldb/spandrel/sql/parse"
)

// maxText is about how much of a statement is kept. Those that differ only after it count as one.
const maxText = 2048

// Normalize replaces each constant of a statement by a parameter, and each gap or comment by a space.
func Normalize(text string) string {
	var tokens []parse.Token
	parameters, size := 0, 0
	lexer := parse.NewLexer(text)
	t := lexer.Next()
	for ; t.Kind != parse.End && size < maxText; t = lexer.Next() {
		if tokens, size = append(tokens, t), size+2; !isConstant(t) {
			size += len(t.Text)
		}
		if t.Kind == parse.Parameter {
			number, _ := strconv.ParseInt(t.Text[1:], 10, 32) // One that is not valid cannot clash.
			parameters = max(parameters, int(number))
		}
	}
	var out strings.Builder
	for i, t := range tokens {
		if i > 0 && tokens[i-1].End() < t.Start {
			out.WriteByte(' ')
		}
		if isConstant(t) {
			parameters++
			out.WriteString("$" + strconv.Itoa(parameters))
		} else {
			out.WriteString(strings.ToValidUTF8(t.Text[:min(len(t.Text), maxText)], ""))
		}
	}
	if t.Kind != parse.End {
		out.WriteString(" ...")
	}
	return out.String()
}

func isConstant(t parse.Token) bool {
	return t.Kind == parse.Number || t.Kind == parse.String || t.Kind == parse.OtherString || t.Kind == parse.Unfinished
}

// Redact returns a statement as it is, unless it mentions a password or a subscription, whose URL may hold one.
func Redact(text string) string {
	if lower := strings.ToLower(text); strings.Contains(lower, "password") || strings.Contains(lower, "subscription") {
		return Normalize(text)
	}
	return text
}
