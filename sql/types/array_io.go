package types

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

var arrayCodec = codec{
	parse: parseArray, format: formatArray, receive: receiveArray, send: sendArray,
	store: storeArray, load: loadArray, compare: compareArrays, key: arrayKey,
}

var vectorCodec = codec{
	parse: func(env *Env, t *Type, s string) (Value, error) {
		var elems []Value
		for word := range strings.FieldsSeq(s) {
			e, err := t.Elem.Parse(env, word, NoTypmod)
			if err != nil {
				return Null, err
			}
			elems = append(elems, e)
		}
		return NewVector(elems), nil
	},
	format: func(env *Env, t *Type, dst []byte, v Value) []byte {
		for i, e := range v.Array().Elems {
			if i > 0 {
				dst = append(dst, ' ')
			}
			dst = t.Elem.AppendText(env, dst, e)
		}
		return dst
	},
	receive: receiveArray, send: sendArray, store: storeArray, load: loadArray, compare: compareArrays, key: arrayKey,
}

// NewVector makes an int2vector or an oidvector.
func NewVector(elems []Value) Value {
	v := NewList(elems)
	if len(elems) > 0 {
		v.Array().Dims[0].Lower = 0
	}
	return v
}

// arrayParser reads the text form of an array.
type arrayParser struct {
	env         *Env
	elem        *Type
	input, rest string
	// lengths has an entry for each level of braces met, which is -1 until one has closed.
	lengths []int
	// leafDepth is the level that holds elements, or zero before the first.
	leafDepth int
	elems     []Value
}

func (p *arrayParser) malformed(detail string) error {
	return pgerr.New(pgerr.InvalidTextRepresentation, `malformed array literal: "%s"`, p.input).WithDetail("%s", detail)
}

// take consumes spaces, then c if it comes next.
func (p *arrayParser) take(c byte) bool {
	p.rest = strings.TrimLeft(p.rest, spaces)
	if p.rest == "" || p.rest[0] != c {
		return false
	}
	p.rest = p.rest[1:]
	return true
}

func parseArray(env *Env, t *Type, s string) (Value, error) {
	if len(s) > maxElems && !strings.ContainsAny(s, `"\`) && strings.Count(s, ",") >= maxElems {
		return Null, errTooManyElems
	}
	p := arrayParser{env: env, elem: t.Elem, input: s, rest: s}
	declared, err := p.dimensions()
	if err != nil {
		return Null, err
	}
	switch {
	case declared != nil && !p.take('='):
		return Null, p.malformed(`Missing "=" after array dimensions.`)
	case p.take('{'):
	case declared != nil:
		return Null, p.malformed(`Array contents must start with "{".`)
	default:
		return Null, p.malformed(`Array value must start with "{" or dimension information.`)
	}
	if err := p.level(1); err != nil {
		return Null, err
	}
	if trimSpace(p.rest) != "" {
		return Null, p.malformed("Junk after closing right brace.")
	}
	dims := declared
	if declared == nil {
		for _, n := range p.lengths {
			dims = append(dims, Dim{1, n})
		}
	} else if !slices.EqualFunc(dims, p.lengths, func(d Dim, n int) bool { return d.Len == n }) {
		return Null, p.malformed("Specified array dimensions do not match array contents.")
	}
	if len(p.elems) == 0 {
		dims = nil
	}
	return NewArray(&Array{Dims: dims, Elems: p.elems}), nil
}

func (p *arrayParser) dimensions() ([]Dim, error) {
	var dims []Dim
	for p.take('[') {
		inside, rest, closed := strings.Cut(p.rest, "]")
		first, second, both := strings.Cut(inside, ":")
		if !both {
			first, second = "1", first
		}
		lower, err1 := strconv.ParseInt(first, 10, 32)
		upper, err2 := strconv.ParseInt(second, 10, 32)
		switch err := errors.Join(err1, err2); {
		case errors.Is(err, strconv.ErrRange):
			return nil, pgerr.New(pgerr.ProgramLimitExceeded, "array bound is out of integer range")
		case err != nil || !closed:
			return nil, p.malformed(`"[" must introduce explicitly-specified array dimensions.`)
		case upper < lower:
			return nil, pgerr.New(pgerr.ArraySubscriptError, "upper bound cannot be less than lower bound")
		}
		dims, p.rest = append(dims, Dim{int(lower), int(upper - lower + 1)}), rest
		if _, err := CountElems(dims); err != nil {
			return nil, err
		}
	}
	return dims, nil
}

// level reads up to and including the brace that closes the one just taken.
func (p *arrayParser) level(depth int) error {
	const uneven = "Multidimensional arrays must have sub-arrays with matching dimensions."
	if depth > MaxDims {
		return tooManyDims()
	}
	if depth > len(p.lengths) {
		if p.leafDepth != 0 {
			return p.malformed(uneven)
		}
		p.lengths = append(p.lengths, -1)
	}
	count := 0
	for ; !p.take('}'); count++ {
		var err error
		switch {
		case p.rest == "":
			err = p.malformed("Unexpected end of input.")
		case count > 0 && p.rest[0] == '{':
			err = p.malformed(`Unexpected "{" character.`)
		case count > 0 && !p.take(','):
			err = p.malformed("Unexpected array element.")
		case p.take('{'):
			err = p.level(depth + 1)
		case depth != len(p.lengths):
			err = p.malformed(uneven)
		default:
			p.leafDepth, err = depth, p.element()
		}
		if err != nil {
			return err
		}
	}
	if known := p.lengths[depth-1]; known >= 0 && known != count {
		return p.malformed(uneven)
	}
	p.lengths[depth-1] = count
	return nil
}

func (p *arrayParser) element() error {
	quoted := p.take('"')
	var text []byte
	kept, escaped := 0, false
	for i := 0; i < len(p.rest); i++ {
		switch c := p.rest[i]; {
		case c == '\\' && i+1 < len(p.rest):
			i++
			text = append(text, p.rest[i])
			kept, escaped = len(text), true
		case quoted && c == '"':
			p.rest = p.rest[i+1:]
			return p.add(text, false)
		case c == '"':
			return p.malformed("Incorrectly quoted array element.")
		case !quoted && (c == '{' || i == 0 && (c == ',' || c == '}')):
			return p.malformed(fmt.Sprintf(`Unexpected "%c" character.`, c))
		case !quoted && (c == ',' || c == '}'):
			p.rest = p.rest[i:]
			return p.add(text[:kept], !escaped && bytes.EqualFold(text[:kept], []byte("null")))
		default:
			if text = append(text, c); !isSpace(c) {
				kept = len(text)
			}
		}
	}
	return p.malformed("Unexpected end of input.")
}

func (p *arrayParser) add(text []byte, null bool) error {
	if len(p.elems) == maxElems {
		return errTooManyElems
	}
	v, err := p.elem.parsePart(p.env, text, null, NoTypmod)
	p.elems = append(p.elems, v)
	return err
}

// parsePart reads an element or a field. One that is NULL may still break a domain's constraint.
func (t *Type) parsePart(env *Env, text []byte, null bool, typmod int32) (Value, error) {
	if null {
		return Null, env.Constrain(t, Null)
	}
	return t.Parse(env, NewBytes(text).Text(), typmod)
}

// AppendDims appends dimensions in the form [1:2][0:3].
func AppendDims(dst []byte, dims []Dim) []byte {
	for _, d := range dims {
		dst = fmt.Appendf(dst, "[%d:%d]", d.Lower, d.Upper())
	}
	return dst
}

func formatArray(env *Env, t *Type, dst []byte, v Value) []byte {
	a := v.Array()
	if slices.ContainsFunc(a.Dims, func(d Dim) bool { return d.Lower != 1 }) {
		dst = append(AppendDims(dst, a.Dims), '=')
	}
	return a.AppendNested(dst, "{", ",", "}", func(dst []byte, e Value) []byte {
		if e.IsNull() {
			return append(dst, "NULL"...)
		}
		start := len(dst)
		dst = t.Elem.AppendText(env, dst, e)
		if text := dst[start:]; len(text) == 0 || bytes.ContainsAny(text, `{},"\`+spaces) || bytes.EqualFold(text, []byte("null")) {
			return quoteTail(dst, start, '\\')
		}
		return dst
	})
}

// AppendNested appends the elements in brackets that nest as the dimensions do.
func (a *Array) AppendNested(dst []byte, opening, comma, closing string, elem func([]byte, Value) []byte) []byte {
	dst = append(dst, opening...)
	if len(a.Dims) > 0 {
		for i, size := 0, len(a.Elems)/a.Dims[0].Len; i < len(a.Elems); i += size {
			if i > 0 {
				dst = append(dst, comma...)
			}
			if len(a.Dims) == 1 {
				dst = pgerr.Bounded(elem(dst, a.Elems[i]))
			} else {
				inner := Array{Dims: a.Dims[1:], Elems: a.Elems[i : i+size]}
				dst = inner.AppendNested(dst, opening, ",", closing, elem)
			}
		}
	}
	return append(dst, closing...)
}

// quoteTail puts dst[start:] in double quotes, with escape before each of those and backslashes doubled.
func quoteTail(dst []byte, start int, escape byte) []byte {
	escapes := bytes.Count(dst[start:], []byte{'"'}) + bytes.Count(dst[start:], []byte{'\\'})
	dst, err := pgerr.Grow(dst, escapes+2)
	if err != nil {
		panic(err) // as pgerr.Bounded does
	}
	text := bytes.Clone(dst[start:])
	dst = append(dst[:start], '"')
	for _, c := range text {
		switch c {
		case '"':
			dst = append(dst, escape)
		case '\\':
			dst = append(dst, c)
		}
		dst = append(dst, c)
	}
	return append(dst, '"')
}

// wireReader reads the integers and values inside a binary form. Its first error sticks.
type wireReader struct {
	env  *Env
	rest []byte
	err  error
}

func (r *wireReader) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}

func (r *wireReader) bytes(n int) []byte {
	if n < 0 || n > len(r.rest) {
		r.fail(errBinary)
		return nil
	}
	b := r.rest[:n]
	r.rest = r.rest[n:]
	return b
}

func (r *wireReader) int32() int { return int(loadInt(r.bytes(4))) }

func (r *wireReader) expectType(t *Type) {
	// The OIDs of users' types differ between databases, so only built-in ones are compared.
	if oid := OID(r.int32()); oid != t.OID && oid < 10000 && t.OID < 10000 {
		r.fail(pgerr.New(pgerr.DatatypeMismatch, "binary data has type %d instead of expected %d (%s)", oid, t.OID, t))
	}
}

func (r *wireReader) value(t *Type, typmod int32) (v Value) {
	if n := r.int32(); n == -1 {
		r.fail(r.env.Constrain(t, Null))
	} else if b := r.bytes(n); r.err == nil {
		v, r.err = t.ParseBinary(r.env, b, typmod)
	}
	return v
}

func (r *wireReader) end() error {
	if len(r.rest) > 0 {
		r.fail(errBinary)
	}
	return r.err
}

func appendInt32s(dst []byte, values ...int) []byte {
	for _, v := range values {
		dst = binary.BigEndian.AppendUint32(dst, uint32(v))
	}
	return dst
}

func (t *Type) sendPart(env *Env, dst []byte, v Value) []byte {
	if dst = appendInt32s(dst, -1); v.IsNull() {
		return dst
	}
	start := len(dst)
	dst = t.AppendBinary(env, dst, v)
	binary.BigEndian.PutUint32(dst[start-4:], uint32(len(dst)-start))
	return dst
}

func receiveArray(env *Env, t *Type, b []byte) (Value, error) {
	r := wireReader{env: env, rest: b}
	rank, flags := r.int32(), r.int32()
	if r.expectType(t.Elem); rank < 0 || flags&^1 != 0 {
		return Null, errBinary
	}
	var a Array
	for range min(rank, MaxDims+1) {
		a.Dims = append(a.Dims, Dim{Len: r.int32(), Lower: r.int32()})
	}
	count, err := CountElems(a.Dims)
	for r.fail(err); len(a.Elems) < count && r.err == nil; {
		a.Elems = append(a.Elems, r.value(t.Elem, NoTypmod))
	}
	if count == 0 {
		a.Dims = nil
	}
	return NewArray(&a), r.end()
}

func sendArray(env *Env, t *Type, dst []byte, v Value) []byte {
	a := v.Array()
	dst = appendInt32s(dst, len(a.Dims), int(NewBool(slices.ContainsFunc(a.Elems, Value.IsNull)).a), int(t.Elem.OID))
	for _, d := range a.Dims {
		dst = appendInt32s(dst, d.Len, d.Lower)
	}
	for _, e := range a.Elems {
		dst = t.Elem.sendPart(env, dst, e)
	}
	return dst
}

func storeArray(t *Type, dst []byte, v Value) []byte {
	a := v.Array()
	dst = append(dst, byte(len(a.Dims)))
	for _, d := range a.Dims {
		dst = appendIntKey(appendIntKey(dst, int64(d.Lower)), int64(d.Len))
	}
	for _, e := range a.Elems {
		dst = t.Elem.AppendFramed(dst, e)
	}
	return dst
}

func loadArray(t *Type, b []byte) (Value, error) {
	if len(b) == 0 {
		return Null, errCorrupt
	}
	a := Array{Dims: make([]Dim, b[0])}
	b = b[1:]
	for i := range a.Dims {
		for _, field := range [...]*int{&a.Dims[i].Lower, &a.Dims[i].Len} {
			n, rest, err := decodeIntKey(b, 0)
			if err != nil {
				return Null, err
			}
			*field, b = int(n.Int()), rest
		}
	}
	count, err := CountElems(a.Dims)
	if err != nil || count > len(b) {
		return Null, errCorrupt
	}
	a.Elems = make([]Value, count)
	for i := range a.Elems {
		if a.Elems[i], b, err = t.Elem.LoadFramed(b); err != nil {
			return Null, err
		}
	}
	return NewArray(&a), nil
}
