// Package regex runs PostgreSQL's advanced regular expressions.
//
// A pattern is translated for the standard library's engine, whose time is linear in the text.
// Only one with back-references, lookaround or word boundaries goes to a backtracking engine,
// which takes the first match at a position and not the longest, and has a time limit.
package regex

import (
	"iter"
	"regexp"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

const backtrackingLimit = 10 * time.Second

// Regex is a compiled pattern. It is safe for concurrent use.
type Regex struct {
	groups int
	linear *regexp.Regexp
	// resumed is linear after any one character, which gives anchors their context in mid-text.
	resumed      func() (*regexp.Regexp, error)
	backtracking *regexp2.Regexp
}

func invalid(reason string) error {
	return pgerr.New(pgerr.InvalidRegularExpression, "invalid regular expression: %s", reason)
}

var errTooComplex = invalid("regular expression is too complex")

// Compile reads a pattern, with flags such as "in".
func Compile(pattern, flags string) (*Regex, error) {
	t, err := translate(pattern, flags, false)
	if err == nil && t.shortest {
		t, err = translate(pattern, flags, true)
	}
	if err != nil {
		return nil, err
	}
	re := &Regex{groups: t.groups}
	if t.backtracks {
		if re.backtracking, err = regexp2.Compile(t.String()); err != nil {
			return nil, errTooComplex
		}
		re.backtracking.MatchTimeout = backtrackingLimit
		return re, nil
	}
	build := func(source string) (*regexp.Regexp, error) {
		linear, err := regexp.Compile(source)
		if err != nil {
			return nil, errTooComplex
		} else if !t.shortest {
			linear.Longest()
		}
		return linear, nil
	}
	re.resumed = sync.OnceValues(func() (*regexp.Regexp, error) { return build("(?s:.)(" + t.String() + ")") })
	re.linear, err = build(t.String())
	return re, err
}

// Groups returns the number of capturing groups.
func (re *Regex) Groups() int { return re.groups }

// Matches reports whether s contains a match.
func (re *Regex) Matches(s string) (bool, error) {
	if re.linear != nil {
		return re.linear.MatchString(s), nil
	}
	found, err := re.backtracking.MatchString(s)
	if err != nil {
		return false, errTooComplex
	}
	return found, nil
}

// All yields the matches in s from a byte offset on. Each has a pair of offsets for the whole and
// for each group, or -1 for a group that took no part.
func (re *Regex) All(s string, from int) iter.Seq2[[]int, error] {
	return func(yield func([]int, error) bool) {
		find := re.findLinear
		if re.linear == nil {
			find = re.backtracker(s)
		}
		for at := from; at <= len(s); {
			match, err := find(s, at)
			if match == nil && err == nil || !yield(match, err) || err != nil {
				return
			}
			if at = match[1]; match[0] == at {
				_, n := utf8.DecodeRuneInString(s[at:])
				at += max(n, 1)
			}
		}
	}
}

func (re *Regex) findLinear(s string, at int) ([]int, error) {
	if at == 0 {
		return re.linear.FindStringSubmatchIndex(s), nil
	}
	resumed, err := re.resumed()
	if err != nil {
		return nil, err
	}
	_, n := utf8.DecodeLastRuneInString(s[:at])
	match := resumed.FindStringSubmatchIndex(s[at-n:])
	if match == nil {
		return nil, nil
	}
	for i, offset := range match {
		if offset >= 0 {
			match[i] += at - n
		}
	}
	return match[2:], nil
}

// backtracker returns a search of s by the engine that counts in runes.
func (re *Regex) backtracker(s string) func(string, int) ([]int, error) {
	runes, offsets := []rune(s), []int(nil)
	for offset := range s + " " {
		offsets = append(offsets, offset)
	}
	start := 0
	return func(_ string, at int) ([]int, error) {
		for offsets[start] < at {
			start++
		}
		m, err := re.backtracking.FindRunesMatchStartingAt(runes, start)
		if err != nil {
			return nil, errTooComplex
		} else if m == nil {
			return nil, nil
		}
		var match []int
		for _, g := range m.Groups() {
			if len(g.Captures) == 0 {
				match = append(match, -1, -1)
			} else {
				match = append(match, offsets[g.RuneIndex], offsets[g.RuneIndex+g.RuneLength])
			}
		}
		return match, nil
	}
}
