package tsearch

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"iter"
	"math"
	"strconv"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

// Op is the kind of a query's node. The numbers are those of the binary form.
type Op uint8

// The kinds of node.
const (
	Word Op = iota
	Not
	And
	Or
	Phrase
)

// MaxDistance bounds the distance of a phrase, and MaxNodes the size of a query.
const (
	MaxDistance = MaxPlace + 1
	MaxNodes    = 100000
)

// Query is a tree of conditions on lexemes. The empty query is nil, and matches nothing.
type Query struct {
	Op Op
	// Left is nil under Not. Under Phrase, Right comes Distance places after it.
	Left, Right *Query
	Distance    int

	Word   string
	Prefix bool
	// Weights has a bit for each weight that is wanted, or none for any.
	Weights uint8
}

// Join applies an operator to two queries. With an empty one, it returns the other.
func Join(op Op, distance int, left, right *Query) *Query {
	if left == nil {
		return right
	} else if right == nil {
		return left
	}
	return &Query{Op: op, Distance: distance, Left: left, Right: right}
}

// Nodes yields each node before its right side, and that before its left, as the binary form has them.
func (q *Query) Nodes() iter.Seq[*Query] {
	return func(yield func(*Query) bool) {
		for stack := []*Query{q}; len(stack) > 0; {
			n := stack[len(stack)-1]
			if stack = stack[:len(stack)-1]; n == nil {
				continue
			} else if !yield(n) {
				return
			}
			stack = append(stack, n.Left, n.Right)
		}
	}
}

// Words returns the leaves.
func (q *Query) Words() (words []*Query) {
	for n := range q.Nodes() {
		if n.Op == Word {
			words = append(words, n)
		}
	}
	return words
}

// Accepts reports whether a word of a query accepts a weight.
func (q *Query) Accepts(w Weight) bool { return q.Weights == 0 || q.Weights>>w&1 != 0 }

var priorities = [...]int{Or: 1, And: 2, Phrase: 3, Not: 4, Word: 5}

// AppendText appends the text form.
func (q *Query) AppendText(dst []byte) []byte { return q.print(dst, 0) }

// print encloses q if it binds less tightly than least.
func (q *Query) print(dst []byte, least int) []byte {
	if q == nil {
		return dst
	}
	priority := priorities[q.Op]
	switch {
	case priority < least:
		return append(q.print(append(dst, "( "...), 0), " )"...)
	case q.Op == Not:
		return q.Right.print(append(dst, '!'), priority)
	case q.Op == Phrase && q.Distance == 1:
		return q.Right.print(append(q.Left.print(dst, priority), " <-> "...), priority+1)
	case q.Op == Phrase:
		return q.Right.print(fmt.Appendf(q.Left.print(dst, priority), " <%d> ", q.Distance), priority+1)
	case q.Op != Word:
		return q.Right.print(append(q.Left.print(dst, priority), ' ', "&|"[q.Op-And], ' '), priority)
	}
	if dst = appendWord(dst, q.Word); q.Prefix {
		dst = append(dst, ":*"...)
	} else if q.Weights != 0 {
		dst = append(dst, ':')
	}
	for w := len(weightLetters) - 1; w >= 0; w-- {
		if q.Weights>>w&1 != 0 {
			dst = append(dst, weightLetters[w])
		}
	}
	return dst
}

// The tags of the binary form.
const (
	tagWord     = 1
	tagOperator = 2
)

// Encode returns the binary form.
func (q *Query) Encode() ([]byte, error) {
	dst, count := make([]byte, 4), 0
	for n := range q.Nodes() {
		switch count++; {
		case count > MaxNodes:
			return nil, pgerr.TooDeep()
		case len(n.Word) > MaxWord || len(dst) > 2*maxSize:
			return nil, pgerr.New(pgerr.ProgramLimitExceeded, "word or value is too long in tsquery")
		case n.Distance > math.MaxInt16:
			return nil, errDistance
		case n.Op == Word && n.Prefix:
			dst = append(append(append(dst, tagWord, n.Weights, 1), n.Word...), 0)
		case n.Op == Word:
			dst = append(append(append(dst, tagWord, n.Weights, 0), n.Word...), 0)
		case n.Op == Phrase:
			dst = binary.BigEndian.AppendUint16(append(dst, tagOperator, byte(n.Op)), uint16(n.Distance))
		default:
			dst = append(dst, tagOperator, byte(n.Op))
		}
	}
	binary.BigEndian.PutUint32(dst, uint32(count))
	return dst, nil
}

var errDistance = pgerr.New(pgerr.InvalidParameterValue, "distance in phrase operator must be an integer value between zero and %d inclusive", MaxDistance)

// CheckDistance refuses a distance that a phrase cannot have.
func CheckDistance(distance int) error {
	if distance < 0 || distance > MaxDistance {
		return errDistance
	}
	return nil
}

// DecodeQuery reads the binary form. The words alias data.
func DecodeQuery(data string) (q *Query, ok bool) {
	r := reader{rest: data}
	left := r.number(4)
	var read func() *Query
	read = func() *Query {
		left--
		tag, n := r.number(1), &Query{}
		if r.failed = r.failed || left < 0; tag == tagWord {
			n.Weights, n.Prefix, n.Word = uint8(r.number(1)), r.number(1) != 0, r.word()
			r.failed = r.failed || n.Weights > 15
			return n
		}
		if n.Op = Op(r.number(1)); n.Op == Phrase {
			n.Distance = r.number(2)
		}
		if r.failed = r.failed || tag != tagOperator || n.Op < Not || n.Op > Phrase; r.failed {
			return nil
		}
		if n.Right = read(); n.Op != Not {
			n.Left = read()
		}
		return n
	}
	if left > 0 && left <= MaxNodes {
		q = read()
	}
	return q, r.done() && left == 0
}

// Checksum is what PostgreSQL orders the words of queries by: a CRC-32 that shifts the wrong way for its table.
func Checksum(word string) int32 {
	crc := ^uint32(0)
	for i := range len(word) {
		crc = crc32.IEEETable[byte(crc>>24)^word[i]] ^ crc<<8
	}
	return int32(^crc)
}

// AppendKey appends bytes that sort as PostgreSQL orders queries, which leaves out weights and prefixes.
func (q *Query) AppendKey(dst []byte) []byte {
	var nodes, size uint32
	for n := range q.Nodes() {
		if nodes++; n.Op == Word {
			size += uint32(len(n.Word)) + 1
		}
	}
	return q.appendKey(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(dst, nodes), size))
}

func (q *Query) appendKey(dst []byte) []byte {
	if q == nil {
		return dst
	} else if dst = append(dst, ^byte(q.Op)); q.Op == Word {
		return append(append(binary.BigEndian.AppendUint32(dst, uint32(Checksum(q.Word))^math.MaxInt32), q.Word...), 0)
	}
	return binary.BigEndian.AppendUint16(q.Left.appendKey(q.Right.appendKey(dst)), ^uint16(q.Distance))
}

// ParseQuery reads the text form. It passes each word through expand, and drops stop words from what that returns.
func ParseQuery(text string, expand func(word *Query) *Query) (*Query, error) {
	p := queryParser{scanner: scanner{input: text, rest: text, noun: "tsquery"}, expand: expand}
	if p.skipSpace(); p.rest == "" {
		return nil, nil
	}
	q := p.binary(Or)
	if p.need(p.rest == ""); p.err != nil {
		return nil, p.err
	}
	return q.WithoutStops(), nil
}

type queryParser struct {
	scanner
	expand func(*Query) *Query
	tokens int
}

func (p *queryParser) binary(op Op) *Query {
	if op == Not {
		return p.unary()
	}
	tighter := [...]Op{Or: And, And: Phrase, Phrase: Not}[op]
	for q := p.binary(tighter); ; {
		distance := 0
		switch p.skipSpace(); {
		case op == Or && p.take("|"), op == And && p.take("&"):
		case op == Phrase && p.take("<->"):
			distance = 1
		case op == Phrase && p.take("<"):
			digits := p.digits()
			distance, _ = strconv.Atoi(digits) // One that is too large comes back as the largest.
			if err := CheckDistance(distance); err != nil {
				p.fail(err)
			}
			p.need(digits != "" && p.take(">") && p.rest != "")
		default:
			return q
		}
		q = Join(op, distance, q, p.binary(tighter))
	}
}

// Operators are the characters that end a word in a query.
const Operators = "!&|()<"

func (p *queryParser) unary() *Query {
	if p.tokens++; p.tokens > MaxNodes {
		p.fail(pgerr.TooDeep())
	}
	switch p.skipSpace(); {
	case p.take("!"):
		return &Query{Op: Not, Right: p.unary()}
	case p.take("("):
		q := p.binary(Or)
		p.need(p.take(")"))
		return q
	case p.rest == "":
		p.fail(pgerr.New(pgerr.SyntaxError, `no operand in tsquery: "%s"`, p.input))
	}
	p.need(!p.atEnd(Operators + ":"))
	q := &Query{Word: p.word(Operators + ":")}
	for more := p.take(":"); more && p.rest != ""; {
		if w, ok := ParseWeight(p.rest[0]); ok {
			q.Weights, p.rest = q.Weights|1<<w, p.rest[1:]
		} else if more = p.take("*"); more {
			q.Prefix = true
		}
	}
	return p.expand(q)
}

// WithoutStops removes the words that are empty, which stand for stop words. Phrases widen to span them.
func (q *Query) WithoutStops() *Query {
	kept, _, _ := q.dropStops()
	return kept
}

// dropStops also returns how many places were dropped before and after what is kept, or in all if that is nil.
func (q *Query) dropStops() (kept *Query, before, after int) {
	switch {
	case q == nil || q.Op == Word && q.Word == "":
		return nil, 0, 0
	case q.Op == Word:
		return q, 0, 0
	}
	right, rightBefore, rightAfter := q.Right.dropStops()
	if q.Op == Not {
		if right != nil {
			right = &Query{Op: Not, Right: right}
		}
		return right, rightBefore, rightAfter
	}
	left, leftBefore, leftAfter := q.Left.dropStops()
	gap := leftAfter + q.Distance + rightBefore
	switch {
	case q.Op == Phrase && left == nil && right == nil:
		return nil, gap, gap
	case q.Op == Phrase && left == nil:
		return right, gap, rightAfter
	case q.Op == Phrase && right == nil:
		return left, leftBefore, gap
	case q.Op == Phrase:
		return Join(Phrase, gap, left, right), leftBefore, rightAfter
	case left == nil && (right != nil || leftBefore == rightBefore):
		return right, rightBefore, rightAfter
	case left != nil && right == nil:
		return left, leftBefore, leftAfter
	}
	return Join(q.Op, 0, left, right), 0, 0
}
