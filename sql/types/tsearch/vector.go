// Package tsearch holds the values of full-text search: vectors, queries, and the match of one with the other.
//
// Both are kept in the binary forms of PostgreSQL's protocol.
package tsearch

import (
	"cmp"
	"encoding/binary"
	"slices"
	"sort"
	"strconv"
	"strings"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

// PostgreSQL's limits.
const (
	// MaxWord bounds the bytes of a lexeme, and MaxPlace its position.
	MaxWord  = 2046
	MaxPlace = 1<<14 - 1

	maxPositions = 256
	maxSize      = 1<<20 - 1
)

// Weight is 0 for D, the default, up to 3 for A.
type Weight uint8

const weightLetters = "DCBA"

// ParseWeight reads the letter of a weight, in either case.
func ParseWeight(letter byte) (Weight, bool) {
	i := strings.IndexByte(weightLetters+"dcba", letter)
	return Weight(i & 3), i >= 0
}

func (w Weight) String() string { return weightLetters[w : w+1] }

// Position is a place in a document, with a weight.
type Position uint16

// At makes a position. Places past MaxPlace become that one.
func At(place int, w Weight) Position { return Position(min(place, MaxPlace)) | Position(w)<<14 }

// Place counts words from 1.
func (p Position) Place() int { return int(p & MaxPlace) }

// Weight returns the weight.
func (p Position) Weight() Weight { return Weight(p >> 14) }

// Lexeme is a word with the positions at which it occurs, in order. It may have none.
type Lexeme struct {
	Word      string
	Positions []Position
}

// Vector is a document's lexemes, each once, in the order of their bytes.
type Vector []Lexeme

// NewVector sorts and merges lexemes. It takes ownership of them.
func NewVector(lexemes []Lexeme) (Vector, error) {
	slices.SortFunc(lexemes, func(a, b Lexeme) int { return strings.Compare(a.Word, b.Word) })
	v := Vector(lexemes[:0])
	for _, l := range lexemes {
		if last := len(v) - 1; last >= 0 && v[last].Word == l.Word {
			v[last].Positions = append(v[last].Positions, l.Positions...)
		} else {
			v = append(v, Lexeme{l.Word, slices.Clip(l.Positions)})
		}
	}
	for i, l := range v {
		if len(l.Word) > MaxWord {
			return nil, pgerr.New(pgerr.ProgramLimitExceeded, "word is too long (%d bytes, max %d bytes)", len(l.Word), MaxWord)
		}
		slices.SortFunc(l.Positions, func(a, b Position) int { return cmp.Or(a.Place()-b.Place(), cmp.Compare(b, a)) })
		positions := slices.CompactFunc(l.Positions, func(a, b Position) bool { return a.Place() == b.Place() })
		v[i].Positions = positions[:min(len(positions), maxPositions)]
	}
	if size := v.size(); size > maxSize {
		return nil, pgerr.New(pgerr.ProgramLimitExceeded, "string is too long for tsvector (%d bytes, max %d bytes)", size, maxSize)
	}
	return v, nil
}

// size is the bytes that PostgreSQL would need for the words and positions.
func (v Vector) size() (n int) {
	for _, l := range v {
		if n += len(l.Word); len(l.Positions) > 0 {
			n += n%2 + 2 + 2*len(l.Positions)
		}
	}
	return n
}

// Find returns the lexeme that is word, or with prefix set all that begin with it.
func (v Vector) Find(word string, prefix bool) Vector {
	v = v[sort.Search(len(v), func(i int) bool { return v[i].Word >= word }):]
	return v[:sort.Search(len(v), func(i int) bool { return v[i].Word != word && (!prefix || !strings.HasPrefix(v[i].Word, word)) })]
}

// ParseVector reads the text form.
func ParseVector(text string) (Vector, error) {
	s := scanner{input: text, rest: text, noun: "tsvector"}
	var lexemes []Lexeme
	for s.skipSpace(); s.rest != ""; s.skipSpace() {
		l := Lexeme{Word: s.word(":")}
		for more := s.take(":"); more; more = s.take(",") {
			l.Positions = append(l.Positions, s.position())
		}
		lexemes = append(lexemes, l)
	}
	if s.err != nil {
		return nil, s.err
	}
	return NewVector(lexemes)
}

func (s *scanner) position() Position {
	digits := s.digits()
	place, _ := strconv.Atoi(digits) // One that is too large comes back as the largest.
	if s.need(digits != ""); place == 0 {
		s.fail(pgerr.New(pgerr.SyntaxError, `wrong position info in tsvector: "%s"`, s.input))
	}
	var weight Weight
	for ; !s.atEnd(","); s.digits() {
		w, ok := ParseWeight(strings.ReplaceAll(s.rest[:1], "*", "A")[0])
		s.rest = s.rest[1:]
		s.need(ok && weight == 0)
		weight = w
	}
	return At(place, weight)
}

var quoter = strings.NewReplacer(`'`, `''`, `\`, `\\`)

func appendWord(dst []byte, word string) []byte {
	return append(append(append(dst, '\''), quoter.Replace(word)...), '\'')
}

// AppendText appends the text form.
func (v Vector) AppendText(dst []byte) []byte {
	for i, l := range v {
		if i > 0 {
			dst = append(dst, ' ')
		}
		dst = appendWord(dst, l.Word)
		for j, p := range l.Positions {
			if dst = strconv.AppendInt(append(dst, ":,"[min(j, 1)]), int64(p.Place()), 10); p.Weight() != 0 {
				dst = append(dst, p.Weight().String()...)
			}
		}
	}
	return dst
}

// Encode returns the binary form.
func (v Vector) Encode() []byte {
	dst := binary.BigEndian.AppendUint32(nil, uint32(len(v)))
	for _, l := range v {
		dst = binary.BigEndian.AppendUint16(append(append(dst, l.Word...), 0), uint16(len(l.Positions)))
		for _, p := range l.Positions {
			dst = binary.BigEndian.AppendUint16(dst, uint16(p))
		}
	}
	return dst
}

// DecodeVector reads the binary form, whose lexemes it does not put in order. The words alias data.
func DecodeVector(data string) (v Vector, ok bool) {
	r := reader{rest: data}
	count := r.number(4)
	v = make(Vector, 0, min(count, len(data)/3))
	var positions []Position
	for len(v) < count && !r.failed {
		word, start := r.word(), len(positions)
		for n := r.number(2); n > 0 && !r.failed; n-- {
			positions = append(positions, Position(r.number(2)))
		}
		v = append(v, Lexeme{word, slices.Clip(positions[start:])})
	}
	return v, r.done()
}

// AppendKey appends bytes that sort as PostgreSQL orders vectors: by size first.
func (v Vector) AppendKey(dst []byte) []byte {
	dst = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(dst, uint32(4*len(v)+v.size())), uint32(len(v)))
	for _, l := range v {
		dst = append(append(append(dst, ^byte(min(len(l.Positions), 1))), l.Word...), 0)
		dst = binary.BigEndian.AppendUint16(dst, ^uint16(len(l.Positions)))
		for _, p := range l.Positions {
			dst = binary.BigEndian.AppendUint16(dst, ^(uint16(p.Place())<<2 | uint16(p.Weight())))
		}
	}
	return dst
}
