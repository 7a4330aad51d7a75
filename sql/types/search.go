package types

import (
	"strings"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types/tsearch"
)

// NewTSVector makes a tsvector.
func NewTSVector(v tsearch.Vector) Value { return NewBytes(v.Encode()) }

// TSVector undoes NewTSVector. The caller may change the result.
func (v Value) TSVector() tsearch.Vector {
	vector, _ := tsearch.DecodeVector(v.Text()) // Encode wrote it.
	return vector
}

// NewTSQuery makes a tsquery, unless q is too large.
func NewTSQuery(q *tsearch.Query) (Value, error) {
	b, err := q.Encode()
	return NewBytes(b), err
}

// TSQuery undoes NewTSQuery. The caller may change the result.
func (v Value) TSQuery() *tsearch.Query {
	q, _ := tsearch.DecodeQuery(v.Text()) // Encode wrote it.
	return q
}

var tsVectorCodec = codec{
	layout: layoutBytes, send: appendRaw, compare: compareKeys,
	parse: func(_ *Env, _ *Type, s string) (Value, error) {
		v, err := tsearch.ParseVector(s)
		return NewTSVector(v), err
	},
	format: func(_ *Env, _ *Type, dst []byte, v Value) []byte { return v.TSVector().AppendText(dst) },
	receive: func(_ *Env, _ *Type, b []byte) (Value, error) {
		lexemes, ok := tsearch.DecodeVector(string(b))
		if !ok {
			return Null, errBinary
		}
		v, err := tsearch.NewVector(lexemes)
		return NewTSVector(v), err
	},
	key: func(_ *Type, dst []byte, v Value, _ *Collation) []byte { return v.TSVector().AppendKey(dst) },
}

var tsQueryCodec = codec{
	layout: layoutBytes, send: appendRaw, compare: compareKeys,
	parse: func(_ *Env, _ *Type, s string) (Value, error) {
		q, err := tsearch.ParseQuery(s, func(word *tsearch.Query) *tsearch.Query { return word })
		if err != nil {
			return Null, err
		}
		return NewTSQuery(q)
	},
	format: func(_ *Env, _ *Type, dst []byte, v Value) []byte { return v.TSQuery().AppendText(dst) },
	receive: func(_ *Env, _ *Type, b []byte) (Value, error) {
		q, ok := tsearch.DecodeQuery(string(b))
		if !ok {
			return Null, errBinary
		}
		return NewTSQuery(q)
	},
	key: func(_ *Type, dst []byte, v Value, _ *Collation) []byte { return v.TSQuery().AppendKey(dst) },
}

// searchObjectCodec is for the reg* types of text search, whose objects are all built in.
func searchObjectCodec(noun string, object func(*tsearch.Config) (name string, oid uint32)) codec {
	c := oidCodec
	c.parse = func(env *Env, t *Type, s string) (Value, error) {
		if s == "-" || s != "" && strings.Trim(s, "0123456789") == "" {
			return regCodec.parse(env, t, s)
		}
		wanted := tsearch.LocalName(s)
		for _, config := range tsearch.Configs {
			if name, oid := object(config); name == wanted {
				return NewOID(OID(oid)), nil
			}
		}
		return Null, pgerr.New(pgerr.UndefinedObject, `text search %s "%s" does not exist`, noun, s)
	}
	c.format = func(_ *Env, t *Type, dst []byte, v Value) []byte {
		for _, config := range tsearch.Configs {
			if name, oid := object(config); OID(oid) == v.OID() {
				return append(dst, name...)
			}
		}
		return regCodec.format(&Env{}, t, dst, v)
	}
	return c
}

var (
	regConfigCodec     = searchObjectCodec("configuration", func(c *tsearch.Config) (string, uint32) { return c.Name, c.OID })
	regDictionaryCodec = searchObjectCodec("dictionary", func(c *tsearch.Config) (string, uint32) { return c.Dictionary, c.DictionaryOID })
)
