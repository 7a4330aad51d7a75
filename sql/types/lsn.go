package types

import (
	"fmt"
	"strconv"
	"strings"
)

// An LSN is a position in a stream of changes.
type LSN uint64

// PgLSN is the type pg_lsn. Its values hold an LSN with the top bit flipped, so that they sort as integers do.
var PgLSN = define(Type{OID: 3220, Name: "pg_lsn", Category: 'U', Len: 8, codec: codec{
	layout: layoutInt,
	parse: func(_ *Env, t *Type, s string) (Value, error) {
		lsn, ok := ParseLSN(s)
		if !ok {
			return Null, syntaxError(t, s)
		}
		return NewLSN(lsn), nil
	},
	format:  func(_ *Env, _ *Type, dst []byte, v Value) []byte { return append(dst, v.LSN().String()...) },
	receive: func(_ *Env, _ *Type, b []byte) (Value, error) { return NewLSN(LSN(loadInt(b))), nil },
	send: func(env *Env, t *Type, dst []byte, v Value) []byte {
		return sendInt(env, t, dst, NewInt(int64(v.LSN())))
	},
}}, 3221)

// NewLSN returns a pg_lsn.
func NewLSN(lsn LSN) Value { return NewInt(int64(lsn ^ 1<<63)) }

// LSN returns a pg_lsn's position.
func (v Value) LSN() LSN { return LSN(v.Int()) ^ 1<<63 }

func (lsn LSN) String() string { return fmt.Sprintf("%X/%X", uint32(lsn>>32), uint32(lsn)) }

// ParseLSN reads what String writes.
func ParseLSN(s string) (lsn LSN, ok bool) {
	high, low, _ := strings.Cut(s, "/")
	for _, half := range []string{high, low} {
		n, err := strconv.ParseUint(half, 16, 32)
		if err != nil || len(half) > 8 {
			return 0, false
		}
		lsn = lsn<<32 | LSN(n)
	}
	return lsn, true
}
