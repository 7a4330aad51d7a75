package mysql

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
)

// A charset is one of MySQL's character sets.
type charset struct {
	name    string
	table   *charmap.Charmap // nil for UTF-8
	unknown bool
}

var (
	utf8Charset = &charset{name: "utf8mb4"}
	// Text that is said to be binary is in its column's character set.
	binaryCharset = &charset{name: "binary"}

	singleByte = map[string]*charmap.Charmap{
		"latin1": charmap.Windows1252, "latin2": charmap.ISO8859_2, "latin5": charmap.ISO8859_9, "latin7": charmap.ISO8859_13,
		"cp1250": charmap.Windows1250, "cp1251": charmap.Windows1251, "cp1257": charmap.Windows1257,
		"cp850": charmap.CodePage850, "cp852": charmap.CodePage852, "koi8r": charmap.KOI8R, "macroman": charmap.Macintosh,
	}
)

func charsetNamed(name string) *charset {
	switch name = strings.ToLower(name); name {
	case "utf8", "utf8mb3", "utf8mb4", "ascii":
		return utf8Charset
	case "binary":
		return binaryCharset
	}
	return &charset{name, singleByte[name], singleByte[name] == nil}
}

func (cs *charset) refusal() error {
	return fmt.Errorf("text in the character set %.20q cannot be read: dump again with --default-character-set=utf8mb4", cs.name)
}

// decode returns text in UTF-8, which may be text itself.
func (cs *charset) decode(text []byte) ([]byte, error) {
	switch {
	case cs.unknown:
		return nil, cs.refusal()
	case cs.table == nil && !utf8.Valid(text):
		return nil, errors.New("the text is not valid UTF-8: dump again with --default-character-set=utf8mb4, or say what it is by SET NAMES")
	case cs.table == nil:
		return text, nil
	}
	decoded := make([]byte, 0, len(text)+len(text)/4)
	for _, c := range text {
		r := cs.table.DecodeByte(c)
		if r == utf8.RuneError {
			// MySQL fills the gaps of these with the control characters of the same number.
			if r = rune(c); !strings.HasPrefix(cs.name, "latin") {
				return nil, fmt.Errorf("the byte %#x is not a character in %s", c, cs.name)
			}
		}
		decoded = utf8.AppendRune(decoded, r)
	}
	return decoded, nil
}

// settings follows the SET statements that change how the rest of a dump is read.
type settings struct {
	variables map[string]string // the user's begin with @
	client    *charset
	zone      string // of TIMESTAMP values; empty if the dump does not say
	// unfinished is set by the first lines of mysqldump's output, and cleared by the last.
	unfinished bool
}

func variableName(p phrase) string {
	name := ""
	if len(p) > 0 {
		name = strings.ToLower(string(p[len(p)-1].text))
	}
	return strings.TrimPrefix(name, "@@")
}

// apply takes what follows SET.
func (s *settings) apply(p phrase, to *scanner) error {
	for _, part := range p.split() {
		if part.begins("NAMES") {
			// In some that are not known a backslash can be half a character, so not even the ends of values could be found.
			if cs := charsetNamed(string(part.at(1).text)); cs.unknown {
				return cs.refusal()
			}
			s.variables["character_set_client"] = string(part.at(1).text)
		} else if part.begins("CHARACTER", "SET") {
			s.variables["character_set_client"] = string(part.at(2).text)
		}
		equals := slices.IndexFunc(part, func(t token) bool { return t.isSymbol('=') })
		if equals < 0 {
			continue
		}
		name, source := variableName(part[:equals]), part.at(equals+1)
		value := string(source.text)
		if source.kind == word && value[0] == '@' {
			from := variableName(part[equals+1:])
			value, s.unfinished = s.variables[from], (s.unfinished || name == "@old_sql_mode") && from != "@old_sql_mode"
		}
		s.variables[name] = value
	}
	modes := strings.Split(strings.ToUpper(s.variables["sql_mode"]), ",")
	to.noBackslashes = slices.Contains(modes, "NO_BACKSLASH_ESCAPES")
	to.ansiQuotes = slices.ContainsFunc([]string{"ANSI", "ANSI_QUOTES", "POSTGRESQL"}, func(mode string) bool { return slices.Contains(modes, mode) })
	if s.zone = s.variables["time_zone"]; strings.EqualFold(s.zone, "SYSTEM") {
		s.zone = ""
	}
	s.client = charsetNamed(cmp.Or(s.variables["character_set_client"], utf8Charset.name))
	return nil
}

// name returns what a MySQL name is called here.
func (s *settings) name(text []byte) (string, error) {
	decoded, err := s.client.decode(text)
	if err == nil && (len(text) == 0 || slices.Contains(text, 0)) {
		err = fmt.Errorf("%q is not a name", text)
	}
	return strings.ToLower(string(decoded)), err
}
