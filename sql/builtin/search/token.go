package search

import (
	"iter"
	"strings"
	"unicode"
	"unicode/utf8"
)

// kind is a type of token, by PostgreSQL's number.
type kind int

const (
	asciiWord kind = iota + 1
	word
	numWord
	email
	url
	host
	scientific
	version
	numPart
	wordPart
	asciiPart
	blank
	tag
	protocol
	numCompound
	asciiCompound
	compound
	urlPath
	file
	decimal
	signed
	unsigned
	entity
)

// kinds has the alias and the description of each kind.
var kinds = [...][2]string{
	asciiWord: {"asciiword", "Word, all ASCII"}, word: {"word", "Word, all letters"}, numWord: {"numword", "Word, letters and digits"},
	email: {"email", "Email address"}, url: {"url", "URL"}, host: {"host", "Host"},
	scientific: {"sfloat", "Scientific notation"}, version: {"version", "Version number"},
	numPart:  {"hword_numpart", "Hyphenated word part, letters and digits"},
	wordPart: {"hword_part", "Hyphenated word part, all letters"}, asciiPart: {"hword_asciipart", "Hyphenated word part, all ASCII"},
	blank: {"blank", "Space symbols"}, tag: {"tag", "XML tag"}, protocol: {"protocol", "Protocol head"},
	numCompound:   {"numhword", "Hyphenated word, letters and digits"},
	asciiCompound: {"asciihword", "Hyphenated word, all ASCII"}, compound: {"hword", "Hyphenated word, all letters"},
	urlPath: {"url_path", "URL path"}, file: {"file", "File or path name"}, decimal: {"float", "Decimal notation"},
	signed: {"int", "Signed integer"}, unsigned: {"uint", "Unsigned integer"}, entity: {"entity", "XML entity"},
}

// whole reports whether the parts of a token of this kind follow it as tokens of their own.
func (k kind) whole() bool {
	return k == url || k == numCompound || k == asciiCompound || k == compound
}

type token struct {
	kind kind
	text string
}

// tokens splits text as PostgreSQL's default parser does.
func tokens(text string) iter.Seq[token] {
	return func(yield func(token) bool) {
		s, more := splitter{text: text, lastClose: strings.LastIndexByte(text, '>'), lastComment: strings.LastIndex(text, "-->")}, true
		emit := func(k kind, text string) { more = more && yield(token{k, text}) }
		for at := 0; at < len(text) && more; {
			k, end := s.next(at)
			t := text[at:end]
			if emit(k, t); k == url {
				slash := strings.IndexByte(t, '/')
				emit(host, t[:slash])
				emit(urlPath, t[slash:])
			} else if k.whole() {
				for i, part := range strings.Split(t, "-") {
					if i > 0 {
						emit(blank, "-")
					}
					emit(wordKind(part, asciiPart, wordPart, numPart), part)
				}
				// This hyphen is not a minus sign.
				if s.is(end, '-') && s.run(end+1, isWordRune) > end+1 {
					emit(blank, "-")
					end++
				}
			}
			at = end
		}
	}
}

func isDigit(r rune) bool       { return r >= '0' && r <= '9' }
func isASCIILetter(r rune) bool { return r|0x20 >= 'a' && r|0x20 <= 'z' }
func isASCIIAlnum(r rune) bool  { return isDigit(r) || isASCIILetter(r) }

func isLetter(r rune) bool {
	if r < utf8.RuneSelf {
		return isASCIILetter(r)
	}
	return unicode.In(r, unicode.L, unicode.Nl, unicode.Nd, unicode.Other_Alphabetic)
}

func isAlnum(r rune) bool { return isDigit(r) || isLetter(r) }

// isWordRune also takes the marks that combine with a letter.
func isWordRune(r rune) bool { return isAlnum(r) || r >= utf8.RuneSelf && unicode.IsMark(r) }

func oneOf(class func(rune) bool, others string) func(rune) bool {
	return func(r rune) bool { return class(r) || strings.ContainsRune(others, r) }
}

var (
	startsFileName = oneOf(isASCIIAlnum, "_")
	inFileName     = oneOf(isASCIIAlnum, "_-")
	startsXMLName  = oneOf(isASCIILetter, ":_")
	inXMLName      = oneOf(isAlnum, ":_.-")
	inTag          = oneOf(func(r rune) bool { return isASCIIAlnum(r) || unicode.IsSpace(r) }, "=-_#/:.&?%~")
	isHexDigit     = oneOf(isDigit, "abcdefABCDEF")
)

func inURL(r rune) bool { return r > ' ' && r < 0x7f && !strings.ContainsRune("\"<>\\^`{|}", r) }

func wordKind(text string, ascii, letters, digits kind) kind {
	if strings.ContainsFunc(text, isDigit) {
		return digits
	} else if len(text) == utf8.RuneCountInString(text) {
		return ascii
	}
	return letters
}

// splitter finds tokens. Its methods take offsets, and return 0 for the end of a token that is not there.
type splitter struct {
	text string
	// inScript is set within a script or style element, all of whose text is blank.
	inScript bool
	// These keep a failed search from being repeated, which would take quadratic time.
	lastClose, lastComment, noHostBefore, noTagBefore, noPathBefore int
}

func (s *splitter) is(at int, c byte) bool { return at < len(s.text) && s.text[at] == c }

func (s *splitter) has(at int, class func(rune) bool) bool {
	r, n := utf8.DecodeRuneInString(s.text[min(at, len(s.text)):])
	return n > 0 && class(r)
}

func (s *splitter) run(at int, class func(rune) bool) int {
	return len(s.text) - len(strings.TrimLeftFunc(s.text[at:], class))
}

func (s *splitter) next(at int) (k kind, end int) {
	switch c := s.text[at]; {
	case c == '<':
		k, end = tag, s.tag(at)
	case s.inScript:
	case s.has(at, isDigit):
		return s.number(at)
	case s.has(at, isLetter):
		return s.word(at)
	case (c == '-' || c == '+') && s.has(at+1, isDigit):
		if k, end = s.fraction(s.run(at+1, isDigit), signed); k == version {
			return blank, at + 1
		}
	case c == '&':
		k, end = entity, s.entity(at+1)
	case c == '/' || c == '~' || c == '.':
		k, end = file, s.path(at)
	}
	if end > 0 {
		return k, end
	}
	_, n := utf8.DecodeRuneInString(s.text[at:])
	return blank, s.run(at+n, func(r rune) bool { return r != '<' && (s.inScript || !isAlnum(r) && !strings.ContainsRune("-+&/", r)) })
}

// fraction reads what may follow the digits of an integer.
func (s *splitter) fraction(at int, k kind) (kind, int) {
	for points := 0; s.is(at, '.') && s.has(at+1, isDigit); points++ {
		k, at = [...]kind{decimal, version}[min(points, 1)], s.run(at+1, isDigit)
	}
	if k != version && (s.is(at, 'e') || s.is(at, 'E')) {
		digits := at + 1
		if s.is(digits, '+') || s.is(digits, '-') {
			digits++
		}
		if s.has(digits, isDigit) {
			return scientific, s.run(digits, isDigit)
		}
	}
	return k, at
}

func (s *splitter) number(start int) (kind, int) {
	at := s.run(start, isDigit)
	numberKind, numberEnd := s.fraction(at, unsigned)
	if numberKind == scientific && !s.is(at, '.') {
		return numberKind, numberEnd
	} else if k, end := s.address(start); end > 0 {
		return k, end
	} else if numberKind != unsigned {
		return numberKind, numberEnd
	} else if s.has(at, isWordRune) {
		return s.word(start)
	} else if s.is(at, '/') {
		if end := s.path(at); end > 0 {
			return file, end
		}
	}
	return unsigned, at
}

func (s *splitter) word(start int) (kind, int) {
	if k, end := s.address(start); end > 0 {
		return k, end
	}
	at := s.run(start, isWordRune)
	k := wordKind(s.text[start:at], asciiWord, word, numWord)
	end := 0
	switch {
	case k == word:
	case k == asciiWord && strings.HasPrefix(s.text[at:], "://"):
		return protocol, at + len("://")
	case s.is(at, '@'):
		if end := s.mailHost(at + 1); end > 0 {
			return email, end
		}
	case s.is(at, '/'):
		end = s.path(at)
	case s.is(at, '.') && s.has(at+1, startsFileName):
		end = s.path(at + 1)
	}
	if end > 0 {
		return file, end
	}
	for end = at; s.is(end, '-'); end = s.run(end+1, isWordRune) {
		if digits := s.run(end+1, isDigit); !s.has(digits, isLetter) && (digits == end+1 || !s.has(digits, isWordRune)) {
			break
		}
	}
	if end > at {
		return wordKind(s.text[start:end], asciiCompound, compound, numCompound), end
	}
	return k, at
}

// host reads labels joined by dots, dashes and underscores. It returns the end of the last that can
// be a top-level domain, with any port after it, and where it stopped.
func (s *splitter) host(at int) (end, stop int) {
	for afterDot := false; s.has(at, isASCIIAlnum); at++ {
		letters := s.run(at, isASCIILetter)
		stop = s.run(letters, isASCIIAlnum)
		if afterDot && letters == stop && letters-at >= 2 {
			if end = stop; s.is(end, ':') && s.has(end+1, isDigit) {
				return s.run(end+1, isDigit), end
			}
		}
		if at, afterDot = stop, s.is(stop, '.'); !afterDot && !s.is(at, '-') && !s.is(at, '_') {
			break
		}
	}
	return end, stop
}

// address reads a host, a URL or an email address.
func (s *splitter) address(start int) (kind, int) {
	if start < s.noHostBefore {
		return host, 0
	}
	end, stop := s.host(start)
	if stop > 0 && s.is(stop, '@') {
		if end := s.mailHost(stop + 1); end > 0 {
			return email, end
		}
	}
	if end == 0 {
		s.noHostBefore = stop
	} else if s.is(end, '/') && s.has(end+1, inURL) {
		return url, s.run(end, inURL)
	}
	return host, end
}

func (s *splitter) mailHost(at int) int {
	if digits := s.run(at, isDigit); digits > at && !s.is(digits, '.') {
		if k, _ := s.fraction(digits, unsigned); k == scientific {
			return 0
		}
	}
	end, _ := s.host(at)
	return end
}

// path reads a file's path, from the start of a component or from a slash.
func (s *splitter) path(at int) (end int) {
	if at < s.noPathBefore {
		return 0
	}
	start := at
	for first := true; ; at, first = at+1, false {
		if s.is(at, '~') && (s.is(at+1, '/') || s.has(at+1, startsFileName)) || !first && s.is(at, '.') && s.has(at+1, startsFileName) {
			at++
		} else if s.is(at, '.') && s.is(at+1, '/') {
			at++
		} else if s.is(at, '.') && s.is(at+1, '.') && (at+2 == len(s.text) || s.is(at+2, '/') || s.has(at+2, unicode.IsSpace)) {
			at += 2
			end = at
		} else if !first && s.is(at, '/') {
			break
		}
		for s.has(at, startsFileName) {
			at = s.run(at, inFileName)
			if end = at; s.is(at, '.') && s.has(at+1, startsFileName) {
				at++
			}
		}
		if !s.is(at, '/') {
			break
		}
	}
	if end == 0 && at-start > maxRescan {
		s.noPathBefore = at - len("..")
	}
	return end
}

func (s *splitter) entity(at int) int {
	end := at
	switch {
	case s.has(at, startsXMLName):
		end = s.run(at, inXMLName)
	case s.is(at, '#') && s.has(at+1, isDigit):
		end = s.run(at+1, isDigit)
	case s.is(at, '#') && (s.is(at+1, 'x') || s.is(at+1, 'X')) && s.has(at+2, isHexDigit):
		end = s.run(at+2, isHexDigit)
	}
	if end > at && s.is(end, ';') {
		return end + 1
	}
	return 0
}

func (s *splitter) tag(start int) int {
	at, rest := start+1, s.text[start+1:]
	switch {
	case strings.HasPrefix(rest, "!--"):
		if at += len("!--"); at > s.lastComment {
			return 0
		}
		return at + strings.Index(s.text[at:], "-->") + len("-->")
	case strings.HasPrefix(rest, "?x") || strings.HasPrefix(rest, "!d") || strings.HasPrefix(rest, "!D"):
		return s.attributes(at + 2)
	case s.is(at, '/') && s.has(at+1, isASCIILetter):
		at++
	case !s.has(at, startsXMLName):
		return 0
	}
	if at = s.run(at, inXMLName); s.is(at, '/') && s.is(at+1, '>') {
		return at + 2
	} else if !s.is(at, '>') && !s.has(at, unicode.IsSpace) {
		return 0
	}
	if name, closing := strings.CutPrefix(strings.ToLower(s.text[start+1:at]), "/"); name == "script" || name == "style" {
		s.inScript = !closing
	}
	return s.attributes(at)
}

// attributes reads the rest of a tag.
func (s *splitter) attributes(at int) int {
	if at < s.noTagBefore {
		return 0
	}
	start := at
	for ; at <= s.lastClose; at++ {
		if at = s.run(at, inTag); s.is(at, '>') {
			return at + 1
		} else if !s.is(at, '"') && !s.is(at, '\'') {
			break
		}
		quote := s.text[at]
		for at++; at < len(s.text) && s.text[at] != quote; at++ {
			if s.text[at] == '\\' {
				at++
			}
		}
	}
	if at-start > maxRescan {
		s.noTagBefore = at
	}
	return 0
}

// maxRescan bounds the bytes of a malformed tag or path within which others are still looked for.
const maxRescan = 1 << 12
