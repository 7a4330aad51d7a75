package parse

import "strings"

// maxLiterals bounds the literals lifted from one statement. Larger statements seldom repeat.
const maxLiterals = 4096

// A Shape is a statement with its literals lifted out. Texts with equal keys have the same syntax
// tree, but for the values of those literals. A Shape can be reused, and then does not allocate.
type Shape struct {
	Key      []byte
	Literals []string // the digits of a number, without a sign, or the value of a string
	offsets  []int32  // where each literal begins in the text
	classes  []Class
}

// A Class is the type that a literal has by itself. In a key, a zero byte and the class stand in for it.
type Class byte

// The classes.
const (
	Int4    Class = 'i'
	Int8    Class = 'l'
	Numeric Class = 'n'
	Unknown Class = 's' // a string, which takes its type from its place
)

// Lift sets s to the shape of text, which holds no zero byte. Literals may share text's memory.
// It reports false if text is not a single statement of moderate size without parameters.
func (s *Shape) Lift(text string) bool {
	s.Key, s.Literals, s.offsets, s.classes = s.Key[:0], s.Literals[:0], s.offsets[:0], s.classes[:0]
	lexer := NewLexer(text)
	copied, end := 0, 0
	for t := lexer.Next(); t.Kind != End; t = lexer.Next() {
		var class Class
		value := t.Text
		if value != ";" {
			end = t.End()
		}
		switch t.Kind {
		case Number:
			class = numberClass(value)
		case String:
			class, value = Unknown, strings.ReplaceAll(value[1:len(value)-1], "''", "'")
		case Punctuation:
			if value == ";" && lexer.Next().Kind != End {
				return false
			}
		case Parameter:
			return false
		case Word:
			// The string after this word decides how the one before it is read.
			if t.Is("uescape") {
				return false
			}
		}
		if class == 0 {
			continue
		}
		if len(s.Literals) == maxLiterals {
			return false
		}
		s.Key = append(append(s.Key, text[copied:t.Start]...), 0, byte(class))
		s.Literals, s.offsets = append(s.Literals, value), append(s.offsets, int32(t.Start))
		s.classes = append(s.classes, class)
		copied = t.End()
	}
	// A comment at the end often names a request, and so never repeats.
	s.Key = append(s.Key, text[copied:end]...)
	return true
}

// Split cuts text at every semicolon, and leaves out the empty parts. They are its statements if each parses by itself.
func Split(text string) (parts []Statement) {
	lexer := NewLexer(text)
	for start, empty := 0, true; ; {
		t := lexer.Next()
		if t.Kind != End && !t.Is(";") {
			empty = false
			continue
		}
		if !empty {
			parts = append(parts, Statement{Text: text[start:t.Start], Start: start})
		}
		if start, empty = t.End(), true; t.Kind == End {
			return parts
		}
	}
}

// numberClass returns zero for the numbers that stay in the key: those in unusual
// notations, and the two whose type changes with their sign.
func numberClass(number string) Class {
	const minInt4, minInt8 = "2147483648", "9223372036854775808"
	fraction := false
	for i := range len(number) {
		if c := number[i]; c == '.' {
			fraction = true
		} else if classes[c] != isDigit {
			return 0
		}
	}
	digits := strings.TrimLeft(number, "0")
	below := func(limit string) bool {
		return len(digits) < len(limit) || len(digits) == len(limit) && digits < limit
	}
	switch {
	case fraction:
		return Numeric
	case below(minInt4):
		return Int4
	case digits == minInt4, digits == minInt8:
		return 0
	case below(minInt8):
		return Int8
	}
	return Numeric
}
