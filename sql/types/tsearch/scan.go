package tsearch

import (
	"cmp"
	"strings"
	"unicode/utf8"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

const spaces = " \t\n\r\v\f"

// scanner reads the text forms. After an error nothing is left to read.
type scanner struct {
	input, rest, noun string
	err               error
}

func (s *scanner) fail(err error) { s.err, s.rest = cmp.Or(s.err, err), "" }

func (s *scanner) need(condition bool) {
	if !condition && s.err == nil {
		s.fail(pgerr.New(pgerr.SyntaxError, `syntax error in %s: "%s"`, s.noun, s.input))
	}
}

func (s *scanner) skipSpace() { s.rest = strings.TrimLeft(s.rest, spaces) }

func (s *scanner) take(prefix string) (found bool) {
	s.rest, found = strings.CutPrefix(s.rest, prefix)
	return found
}

func (s *scanner) digits() string {
	all := s.rest
	s.rest = strings.TrimLeft(all, "0123456789")
	return all[:len(all)-len(s.rest)]
}

// atEnd reports whether nothing comes next, or a space, or one of some characters.
func (s *scanner) atEnd(ends string) bool {
	return s.rest == "" || strings.IndexByte(spaces, s.rest[0]) >= 0 || strings.IndexByte(ends, s.rest[0]) >= 0
}

// word reads a word in quotes, or else up to a space or one of ends that is not its first character.
func (s *scanner) word(ends string) string {
	var word []byte
	for quoted := s.take("'"); s.err == nil; {
		if quoted && s.take("'") && !strings.HasPrefix(s.rest, "'") || !quoted && len(word) > 0 && s.atEnd(ends) {
			break
		}
		if s.take(`\`) && s.rest == "" {
			s.fail(pgerr.New(pgerr.SyntaxError, `there is no escaped character: "%s"`, s.input))
		}
		if s.need(s.rest != ""); s.err == nil {
			word, s.rest = append(word, s.rest[0]), s.rest[1:]
		}
	}
	s.need(len(word) > 0)
	return string(word)
}

// reader reads the binary forms.
type reader struct {
	rest   string
	failed bool
}

func (r *reader) number(width int) (n int) {
	if r.failed = r.failed || len(r.rest) < width; r.failed {
		return 0
	}
	for i := range width {
		n = n<<8 | int(r.rest[i])
	}
	r.rest = r.rest[width:]
	return n
}

func (r *reader) word() string {
	word, rest, ended := strings.Cut(r.rest, "\x00")
	r.rest, r.failed = rest, r.failed || !ended || word == "" || len(word) > MaxWord || !utf8.ValidString(word)
	return word
}

func (r *reader) done() bool { return !r.failed && r.rest == "" }
