package types

import (
	"github.com/spandreldb/spandrel/sql/types/jsonb"
	"github.com/spandreldb/spandrel/sql/types/jsonpath"
)

// NewJSONB makes a jsonb. A missing document becomes NULL.
func NewJSONB(v jsonb.Value) Value {
	if v == "" {
		return Null
	}
	return NewText(string(v))
}

// JSONB undoes NewJSONB.
func (v Value) JSONB() jsonb.Value { return jsonb.Value(v.Text()) }

var jsonCodec = codec{
	layout: layoutBytes, format: appendRaw, receive: receiveText, send: appendRaw, unordered: true,
	parse: func(_ *Env, _ *Type, s string) (Value, error) { return NewText(s), jsonb.Validate(s) },
}

var jsonbCodec = codec{
	layout: layoutBytes, receive: receiveVersioned, send: sendVersioned,
	parse: func(_ *Env, _ *Type, s string) (Value, error) {
		v, err := jsonb.Parse(s)
		return NewJSONB(v), err
	},
	format:  func(_ *Env, _ *Type, dst []byte, v Value) []byte { return v.JSONB().Append(dst) },
	compare: compareKeys,
	key:     func(_ *Type, dst []byte, v Value, _ *Collation) []byte { return v.JSONB().AppendKey(dst) },
}

// textVersion comes before the text in the binary forms of jsonb and jsonpath.
const textVersion = 1

func receiveVersioned(env *Env, t *Type, b []byte) (Value, error) {
	if len(b) == 0 || b[0] != textVersion {
		return Null, errBinary
	}
	return receiveText(env, t, b[1:])
}

func sendVersioned(env *Env, t *Type, dst []byte, v Value) []byte {
	return t.format(env, t, append(dst, textVersion), v)
}

// A jsonpath is held as its canonical text.
var jsonPathCodec = codec{
	layout: layoutBytes, format: appendRaw, receive: receiveVersioned, send: sendVersioned, unordered: true,
	parse: func(_ *Env, _ *Type, s string) (Value, error) {
		path, err := jsonpath.Parse(s)
		if err != nil {
			return Null, err
		}
		return NewText(path.String()), nil
	},
}
