// Package picture prints and reads numbers and times by the templates of to_char, such as
// 'YYYY-MM-DD' and '9,990.00'. Names and signs are those of the C locale.
package picture

import (
	"strings"
	"unicode/utf8"
)

// item is a keyword of a template, or one character that stands for itself.
type item struct {
	// key is the keyword in upper case, or empty. text is what was written.
	key, text string
	quoted    bool
	// bare is set by the prefix FM, and ordinal holds the suffix TH as it was written.
	bare    bool
	ordinal string
}

// split reads a template. Where one keyword starts another, the longer comes first in keywords.
func split(template string, keywords []string) []item {
	var items []item
	quoted := false
	for s := template; s != ""; {
		if s[0] == '"' {
			s, quoted = s[1:], !quoted
			continue
		}
		if s[0] == '\\' && len(s) > 1 && (quoted || s[1] == '"') {
			s = s[1:]
		}
		_, n := utf8.DecodeRuneInString(s)
		it := item{text: s[:n], quoted: quoted}
		for _, k := range keywords {
			if !quoted && (strings.HasPrefix(s, k) || strings.HasPrefix(s, strings.ToLower(k))) {
				it = item{key: strings.ToUpper(k), text: s[:len(k)]}
				break
			}
		}
		items, s = append(items, it), s[len(it.text):]
	}
	return items
}

// cased returns a word that is written with one capital, in the case of the keyword.
func (it item) cased(word string) string {
	switch {
	case it.text == it.key:
		return strings.ToUpper(word)
	case it.text[0] >= 'a':
		return strings.ToLower(word)
	}
	return word
}

// ordinalSuffix returns the letters that follow digits, in the case of th.
func ordinalSuffix(digits, th string) string {
	suffix := "th"
	if n := len(digits); digits[n-1] >= '1' && digits[n-1] <= '3' && (n == 1 || digits[n-2] != '1') {
		suffix = [...]string{"st", "nd", "rd"}[digits[n-1]-'1']
	}
	return item{key: "TH", text: th}.cased(suffix)
}

func isDigit(c byte) bool { return c >= '0' && c <= '9' }

func roman(n int) string {
	var out strings.Builder
	for i, value := range [...]int{1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1} {
		out.WriteString(strings.Repeat([...]string{"M", "CM", "D", "CD", "C", "XC", "L", "XL", "X", "IX", "V", "IV", "I"}[i], n/value))
		n %= value
	}
	return out.String()
}

func skipCharacter(s string) string {
	_, n := utf8.DecodeRuneInString(s)
	return s[n:]
}
