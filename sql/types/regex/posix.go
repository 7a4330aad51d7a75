package regex

import (
	"regexp"
	"strings"
	"sync"
)

// posixToken matches a bracket expression, an escape or a character.
var posixToken = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?s)\[\^?\]?(?:\[:.*?:\]|\[\..*?\.\]|\[=.*?=\]|[^\]])*\]|\\?.`)
})

// advanced rewrites a basic or an extended expression of POSIX as an advanced one.
func advanced(pattern string, basic bool) string {
	var out strings.Builder
	tokens, previous := posixToken().FindAllString(pattern, maxPieces+1), `\(`
	for i, token := range tokens {
		text, escaped := strings.CutPrefix(token, `\`)
		atEnd := i+1 == len(tokens) || tokens[i+1] == `\)`
		switch {
		case token[0] == '[':
			text = strings.ReplaceAll(token, `\`, `\\`)
		case token == `\`, basic && escaped && strings.Contains("123456789", text):
			text = token
		case basic && escaped && strings.Contains("<>", text):
			text = map[string]string{"<": `\m`, ">": `\M`}[text]
		case basic && strings.Contains("(){}", text) && escaped:
		case escaped, basic && strings.Contains("(){}|+?", text),
			basic && (text == "^" && previous != `\(` || text == "$" && !atEnd || text == "*" && (previous == `\(` || previous == "^")):
			text = regexp.QuoteMeta(text)
		case text == "?" && strings.Contains("(*+?}", previous):
			text = "**" // Only advanced expressions give it a meaning here.
		}
		out.WriteString(text)
		previous = token
	}
	return out.String()
}
