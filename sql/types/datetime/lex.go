package datetime

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

// The ways in which text can fail to be a value. explain turns them into errors that quote it.
var (
	errFormat = errors.New("bad format")
	errField  = errors.New("field out of range")
	errOffset = errors.New("offset out of range")
)

func explain(err error, typeName, input string) error {
	switch {
	case errors.Is(err, errFormat):
		return pgerr.New(pgerr.InvalidDatetimeFormat, `invalid input syntax for type %s: "%s"`, typeName, input)
	case errors.Is(err, errField) && typeName == "interval":
		return pgerr.New(pgerr.IntervalFieldOverflow, `interval field value out of range: "%s"`, input)
	case errors.Is(err, errField):
		return pgerr.New(pgerr.DatetimeFieldOverflow, `date/time field value out of range: "%s"`, input)
	case errors.Is(err, errOffset):
		return pgerr.New(pgerr.InvalidTimeZoneDisplacementValue, `time zone displacement out of range: "%s"`, input)
	}
	return err
}

type tokenKind uint8

const (
	tokenNumber tokenKind = iota // 1999, 19990108, 12.5
	tokenWord                    // january, -infinity
	tokenDate                    // 1999-01-08, 08-jan-99, america/new_york
	tokenTime                    // 04:05:06.789
	tokenSigned                  // +08, -1:30, -1.5
)

type token struct {
	kind tokenKind
	text string
}

const maxTokens = 25

func isDigit(c byte) bool  { return c >= '0' && c <= '9' }
func isLetter(c byte) bool { return c >= 'a' && c <= 'z' }

// skip returns the index of the first byte from i on that is neither of a class nor one of extra.
func skip(s string, i int, class func(byte) bool, extra string) int {
	for i < len(s) && (class(s[i]) || strings.IndexByte(extra, s[i]) >= 0) {
		i++
	}
	return i
}

const digits = "0123456789"

func peek(s string, i int) byte {
	if i < len(s) {
		return s[i]
	}
	return 0
}

// lex appends the tokens of input, in lower case.
func lex(tokens []token, input string) ([]token, error) {
	for s := strings.ToLower(input); s != ""; {
		var t token
		var end int
		switch c := s[0]; {
		case isDigit(c):
			t.kind, end = lexDigits(s)
		case c == '.':
			end = skip(s, 1, isDigit, "")
		case isLetter(c):
			t.kind, end = tokenWord, skip(s, 0, isLetter, "")
			if next := peek(s, end); next == '-' || next == '/' || next == '.' || (next == '+' || isDigit(next)) && keywords[s[:end]].kind == notKeyword {
				t.kind, end = tokenDate, skip(s, end, isLetter, digits+"+-/_.:")
			}
		case c == '+' || c == '-':
			if unsigned := strings.TrimLeft(s[1:], " \t\n\r"); len(unsigned) < len(s)-1 {
				s = s[:1] + unsigned
			}
			if isDigit(peek(s, 1)) {
				t.kind, end = tokenSigned, skip(s, 1, isDigit, ":.-")
			} else if t.kind, end = tokenWord, skip(s, 1, isLetter, ""); end == 1 {
				return nil, errFormat
			}
		case c >= ' ' && c <= '~' || c >= '\t' && c <= '\r':
			s = s[1:]
			continue
		default:
			return nil, errFormat
		}
		if len(tokens) == maxTokens || end > 255 {
			return nil, errFormat
		}
		t.text, s = s[:end], s[end:]
		tokens = append(tokens, t)
	}
	return tokens, nil
}

func lexDigits(s string) (tokenKind, int) {
	end := skip(s, 0, isDigit, "")
	switch separator := peek(s, end); {
	case separator == ':':
		return tokenTime, skip(s, end, isDigit, ":.")
	case separator != '-' && separator != '/' && separator != '.':
		return tokenNumber, end
	case !isDigit(peek(s, end+1)):
		return tokenDate, skip(s, end, isLetter, digits+s[end:end+1])
	default:
		second := skip(s, end+1, isDigit, "")
		if peek(s, second) == separator {
			return tokenDate, skip(s, second, isDigit, s[end:end+1])
		} else if separator == '.' {
			return tokenNumber, second
		}
		return tokenDate, second
	}
}

type keywordKind uint8

const (
	notKeyword keywordKind = iota
	wordNoise
	wordMonth
	wordWeekday
	wordMeridiem // The value is the hours to add.
	wordEra      // The value is 1 for BC.
	wordDaylight
	wordLabel // The value is the Unit of the number that follows.
	wordRelativeDay
	wordNow
	wordMidnight
	wordConstant // The value is the timestamp.
)

type keyword struct {
	kind  keywordKind
	value int64
}

var keywords = func() map[string]keyword {
	words := map[string]keyword{
		"at": {wordNoise, 0}, "on": {wordNoise, 0}, "sept": {wordMonth, 9},
		"tues": {wordWeekday, 0}, "weds": {wordWeekday, 0}, "thur": {wordWeekday, 0}, "thurs": {wordWeekday, 0},
		"am": {wordMeridiem, 0}, "pm": {wordMeridiem, 12}, "ad": {wordEra, 0}, "bc": {wordEra, 1}, "dst": {wordDaylight, 0},
		"t": {wordLabel, int64(Hours)}, "j": {wordLabel, int64(julian)}, "jd": {wordLabel, int64(julian)}, "julian": {wordLabel, int64(julian)},
		"yesterday": {wordRelativeDay, -1}, "today": {wordRelativeDay, 0}, "tomorrow": {wordRelativeDay, 1},
		"now": {wordNow, 0}, "allballs": {wordMidnight, 0}, "epoch": {wordConstant, UnixEpoch * Day},
		"infinity": {wordConstant, Late}, "+infinity": {wordConstant, Late}, "-infinity": {wordConstant, Early},
	}
	// These label nothing in a date, but end a word in an interval such as 1h30m.
	for _, unit := range []string{"y", "m", "d", "h", "mm", "s"} {
		words[unit] = keyword{wordLabel, int64(Days)}
	}
	add := func(name string, k keyword) { words[strings.ToLower(name)], words[strings.ToLower(name[:3])] = k, k }
	for m := time.January; m <= time.December; m++ {
		add(m.String(), keyword{wordMonth, int64(m)})
	}
	for d := time.Sunday; d <= time.Saturday; d++ {
		add(d.String(), keyword{kind: wordWeekday})
	}
	return words
}()

// cutInt reads an optional sign and any digits from the start of s. With no digits it consumes nothing.
func cutInt(s string, bits int) (n int64, rest string, err error) {
	start := 0
	if c := peek(s, 0); c == '-' || c == '+' {
		start = 1
	}
	end := skip(s, start, isDigit, "")
	if end == start {
		return 0, s, nil
	}
	if n, err = strconv.ParseInt(s[:end], 10, bits); err != nil {
		return 0, s, errField
	}
	return n, s[end:], nil
}

// fraction reads all of s, which is empty or a point and digits.
func fraction(s string) (float64, error) {
	if s == "" || s == "." {
		return 0, nil
	} else if s[0] != '.' || skip(s, 1, isDigit, "") < len(s) {
		return 0, errFormat
	}
	return strconv.ParseFloat(s, 64)
}

func fractionMicros(s string) (int64, error) {
	f, err := fraction(s)
	return int64(math.RoundToEven(f * 1e6)), err
}

// readClock reads h:m, h:m:s or m:s.f. With minuteFirst, two fields are always m:s.
func readClock(s string, minuteFirst bool) (hour, minute, micros int64, err error) {
	var parts [3]int64
	count := 0
	for more := true; more; count++ {
		if count == len(parts) {
			return 0, 0, 0, errFormat
		}
		if parts[count], s, err = cutInt(s, 64); err != nil {
			return 0, 0, 0, err
		}
		s, more = strings.CutPrefix(s, ":")
	}
	if micros, err = fractionMicros(s); err != nil || count < 2 {
		return 0, 0, 0, errFormat
	}
	if count == 2 && (minuteFirst || s != "") {
		parts = [3]int64{0, parts[0], parts[1]}
	}
	if min(parts[0], parts[1], parts[2]) < 0 || parts[1] > 59 || parts[2] > 60 {
		return 0, 0, 0, errField
	}
	return parts[0], parts[1], parts[2]*Second + micros, nil
}

// ParseOffset reads +h, +hhmm, +h:m or +h:m:s.
func ParseOffset(s string) (int, error) {
	offset, err := readOffset(s)
	return offset, explain(err, "time zone", s)
}

func readOffset(s string) (int, error) {
	if c := peek(s, 0); c != '+' && c != '-' {
		return 0, errFormat
	}
	var parts [3]int64
	rest, count := s, 0
	for ; count == 0 || count < len(parts) && peek(rest, 0) == ':'; count++ {
		var err error
		if parts[count], rest, err = cutInt(rest[1:], 32); err != nil {
			return 0, errOffset
		}
	}
	if count == 1 && rest == "" && len(s) > 3 {
		parts[0], parts[1] = parts[0]/100, parts[0]%100
	}
	switch offset := int(parts[0]*3600 + parts[1]*60 + parts[2]); {
	case min(parts[0], parts[1], parts[2]) < 0 || parts[0] > 15 || parts[1] > 59 || parts[2] > 59:
		return 0, errOffset
	case rest != "":
		return 0, errFormat
	case s[0] == '-':
		return -offset, nil
	default:
		return offset, nil
	}
}
