package types

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"strings"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

var recordCodec = codec{
	parse: parseRecord, format: formatRecord, receive: receiveRecord, send: sendRecord,
	store: storeRecord, load: loadRecord, compare: compareRecords, key: recordKey,
}

var errAnonymous = pgerr.New(pgerr.FeatureNotSupported, "input of anonymous composite types is not implemented")

// cutField reads a field of a record or a bound of a range, up to one of ends outside quotes.
// It is NULL if nothing at all comes before that. rest is empty if the input runs out.
func cutField(s, ends string) (text []byte, null bool, rest string) {
	quoted := false
	for i := 0; i < len(s); i++ {
		switch c := s[i]; {
		case !quoted && strings.IndexByte(ends, c) >= 0:
			return text, i == 0, s[i:]
		case i+1 < len(s) && (c == '\\' || quoted && c == '"' && s[i+1] == '"'):
			i++
			text = append(text, s[i])
		case c == '"':
			quoted = !quoted
		default:
			text = append(text, c)
		}
	}
	return nil, false, ""
}

// appendField undoes cutField.
func (t *Type) appendField(env *Env, dst []byte, v Value, special string) []byte {
	if v.IsNull() {
		return dst
	}
	start := len(dst)
	if dst = t.AppendText(env, dst, v); len(dst) == start || bytes.ContainsAny(dst[start:], special) {
		return quoteTail(dst, start, '"')
	}
	return dst
}

func parseRecord(env *Env, t *Type, s string) (Value, error) {
	if t.Fields == nil {
		return Null, errAnonymous
	}
	malformed := func(detail string) (Value, error) {
		return Null, pgerr.New(pgerr.InvalidTextRepresentation, `malformed record literal: "%s"`, s).WithDetail("%s", detail)
	}
	rest, ok := strings.CutPrefix(strings.TrimLeft(s, spaces), "(")
	if !ok {
		return malformed("Missing left parenthesis.")
	}
	fields := make([]Value, len(t.Fields))
	for i, f := range t.Fields {
		if i > 0 {
			if rest, ok = strings.CutPrefix(rest, ","); !ok {
				return malformed("Too few columns.")
			}
		}
		text, null, after := cutField(rest, ",)")
		if rest = after; rest == "" {
			return malformed("Unexpected end of input.")
		}
		var err error
		if fields[i], err = f.Type.parsePart(env, text, null, f.Typmod); err != nil {
			return Null, err
		}
	}
	if rest, ok = strings.CutPrefix(rest, ")"); !ok {
		return malformed("Too many columns.")
	} else if trimSpace(rest) != "" {
		return malformed("Junk after right parenthesis.")
	}
	return NewRecord(t, fields), nil
}

func formatRecord(env *Env, _ *Type, dst []byte, v Value) []byte {
	r := v.Record()
	dst = append(dst, '(')
	for i, field := range r.Fields {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = pgerr.Bounded(r.Type.Fields[i].Type.appendField(env, dst, field, `(),"\`+spaces))
	}
	return append(dst, ')')
}

func receiveRecord(env *Env, t *Type, b []byte) (Value, error) {
	if t.Fields == nil {
		return Null, errAnonymous
	}
	r := wireReader{env: env, rest: b}
	if n := r.int32(); n != len(t.Fields) {
		r.fail(pgerr.New(pgerr.DatatypeMismatch, "wrong number of columns: %d, expected %d", n, len(t.Fields)))
	}
	fields := make([]Value, len(t.Fields))
	for i, f := range t.Fields {
		r.expectType(f.Type)
		fields[i] = r.value(f.Type, f.Typmod)
	}
	return NewRecord(t, fields), r.end()
}

func sendRecord(env *Env, _ *Type, dst []byte, v Value) []byte {
	r := v.Record()
	dst = appendInt32s(dst, len(r.Fields))
	for i, f := range r.Type.Fields {
		dst = f.Type.sendPart(env, appendInt32s(dst, int(f.Type.OID)), r.Fields[i])
	}
	return dst
}

func (t *Type) fieldID(i int) uint64 { return cmp.Or(uint64(t.Fields[i].ID), uint64(i+1)) }

// storeRecord writes each field after its ID. Loading needs a type that knows the fields.
func storeRecord(_ *Type, dst []byte, v Value) []byte {
	r := v.Record()
	for i, f := range r.Type.Fields {
		if !r.Fields[i].IsNull() {
			dst = f.Type.AppendFramed(binary.AppendUvarint(dst, r.Type.fieldID(i)), r.Fields[i])
		}
	}
	return dst
}

func loadRecord(t *Type, b []byte) (Value, error) {
	if t.Fields == nil {
		return Null, errAnonymous
	}
	fields := make([]Value, len(t.Fields))
	for i := 0; len(b) > 0; {
		id, n := binary.Uvarint(b)
		if n <= 0 {
			return Null, errCorrupt
		}
		for i < len(fields) && t.fieldID(i) < id {
			i++
		}
		var err error
		if i < len(fields) && t.fieldID(i) == id {
			fields[i], b, err = t.Fields[i].Type.LoadFramed(b[n:])
		} else {
			_, b, err = skipped.LoadFramed(b[n:])
		}
		if err != nil {
			return Null, err
		}
	}
	return NewRecord(t, fields), nil
}

// skipped reads the value of a field that was dropped.
var skipped = &Type{codec: codec{layout: layoutBytes}}

// compareRecords is total, even over records whose fields differ in type or have no order.
// The operators refuse those before they come here.
func compareRecords(_ *Type, x, y Value, _ *Collation) int {
	a, b := x.Record(), y.Record()
	for i, f := range a.Type.Fields[:min(len(a.Fields), len(b.Fields))] {
		other, order := b.Type.Fields[i].Type, Order{Collation: f.Collation}
		var sign int
		if f.Type.Is(other) {
			sign = f.Type.CompareIn(a.Fields[i], b.Fields[i], order)
		} else {
			sign = bytes.Compare(f.Type.AppendKey(nil, a.Fields[i], order), other.AppendKey(nil, b.Fields[i], order))
		}
		if sign != 0 {
			return sign
		}
	}
	return cmp.Compare(len(a.Fields), len(b.Fields))
}

func recordKey(_ *Type, dst []byte, v Value, _ *Collation) []byte {
	r := v.Record()
	for i, f := range r.Type.Fields {
		dst = f.Type.AppendKey(dst, r.Fields[i], Order{Collation: f.Collation})
	}
	return dst
}

// IsRow reports whether t is a composite type, a domain over one, or record.
func (t *Type) IsRow() bool { return t.Base().Kind == KindComposite || t.Is(Record) }
