package shell

import (
	"slices"
	"strings"
)

// A statement is the text up to a top-level semicolon, or a backslash command.
type statement struct {
	// command is the rest of the line from a backslash. If it is one that runs a statement, that is in text.
	command string
	text    string
	line    int // where it starts in its input
	copy    copyKind
}

// copyKind says whether a statement moves data through the client.
type copyKind int

const (
	noCopy copyKind = iota
	copyIn
	copyOut
)

// A splitter cuts SQL, fed to it line by line, into statements. It knows only as much of the
// grammar as it takes to tell which semicolons end one.
type splitter struct {
	current statement
	text    strings.Builder // empty until the statement's first token

	quote     string // what ends the open string or quoted name
	backslash bool   // the open string is an E'' string
	comments  int    // depth of /* */
	parens    int
	blocks    int // depth of BEGIN ATOMIC, and of CASE inside it

	first, previous string // words outside parentheses, in lower case
}

// idle reports whether the input so far ends between statements.
func (s *splitter) idle() bool { return s.text.Len() == 0 && s.comments == 0 }

// feed takes one line with its line end, and returns the statements that it completes.
func (s *splitter) feed(line string, number int) []statement {
	var done []statement
	for line != "" {
		if line[0] == '\\' && s.quote == "" && s.comments == 0 {
			command := statement{line: number}
			if slices.Contains([]string{`\g`, `\gx`, `\watch`}, strings.TrimRight(strings.Fields(line)[0], ";")) {
				command = append(s.flush(), command)[0]
			} else if s.text.Len() > 0 {
				s.text.WriteByte('\n')
			}
			command.command = line
			return append(done, command)
		}
		n, blank := s.scan(line)
		token := line[:n]
		line = line[n:]
		switch {
		case token == ";" && !blank && s.quote == "" && s.parens == 0 && s.blocks == 0:
			done = append(done, s.flush()...)
		case s.text.Len() > 0:
			s.text.WriteString(token)
		case !blank:
			s.current.line = number
			s.text.WriteString(token)
		}
	}
	return done
}

// flush ends the current statement, and returns it unless it is empty.
func (s *splitter) flush() []statement {
	last := s.current
	last.text = s.text.String()
	*s = splitter{}
	if last.text == "" {
		return nil
	}
	return []statement{last}
}

// scan consumes the next piece of rest. It returns its length, and whether it is space or comment.
func (s *splitter) scan(rest string) (n int, blank bool) {
	switch c := rest[0]; {
	case s.quote != "":
		return s.scanQuoted(rest), false
	case strings.HasPrefix(rest, "/*"):
		s.comments++
		return 2, true
	case s.comments > 0 && strings.HasPrefix(rest, "*/"):
		s.comments--
		return 2, true
	case s.comments > 0, strings.IndexByte(" \t\n\r\f\v", c) >= 0:
		return 1, true
	case strings.HasPrefix(rest, "--"):
		if end := strings.IndexAny(rest, "\r\n"); end >= 0 {
			return end, true
		}
		return len(rest), true
	case c == '\'' || c == '"':
		s.quote, s.backslash = rest[:1], false
	case strings.HasPrefix(rest, "E'"), strings.HasPrefix(rest, "e'"):
		s.quote, s.backslash = "'", true
		return 2, false
	case c == '$':
		if end := 1 + nameLength(rest[1:], false); strings.HasPrefix(rest[end:], "$") {
			s.quote, s.backslash = rest[:end+1], false
			return end + 1, false
		}
	case c == '(':
		s.parens++
	case c == ')':
		s.parens = max(s.parens-1, 0)
	default:
		if n := nameLength(rest, true); n > 0 {
			s.word(strings.ToLower(rest[:n]))
			return n, false
		}
	}
	return 1, false
}

func (s *splitter) scanQuoted(rest string) int {
	for i := 0; i < len(rest); i++ {
		switch {
		case s.backslash && (rest[i] == '\\' || strings.HasPrefix(rest[i:], "''")):
			i++
		case strings.HasPrefix(rest[i:], s.quote):
			end := i + len(s.quote)
			s.quote = ""
			return end
		}
	}
	return len(rest)
}

// nameLength measures the identifier at the start of text. Dollar-quote tags cannot contain '$'.
func nameLength(text string, dollars bool) int {
	for i := range len(text) {
		c := text[i]
		letter := c == '_' || c >= 0x80 || 'a' <= c|0x20 && c|0x20 <= 'z'
		continues := '0' <= c && c <= '9' || dollars && c == '$'
		if !letter && (i == 0 || !continues) {
			return i
		}
	}
	return len(text)
}

func (s *splitter) word(w string) {
	if s.parens > 0 {
		return
	}
	switch {
	case s.first == "":
		s.first = w
	case s.first == "copy" && s.previous == "from" && w == "stdin":
		s.current.copy = copyIn
	case s.first == "copy" && s.previous == "to" && w == "stdout":
		s.current.copy = copyOut
	case s.first == "create" && s.previous == "begin" && w == "atomic", s.blocks > 0 && w == "case":
		s.blocks++
	case s.blocks > 0 && w == "end":
		s.blocks--
	}
	s.previous = w
}
