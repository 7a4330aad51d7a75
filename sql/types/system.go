package types

import (
	"encoding/binary"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
)

// The types of system columns and transactions.
var (
	// TID holds the key of a row. It is written as the number that its bytes spell, cut into PostgreSQL's block and offset.
	TID  = define(Type{OID: 27, Name: "tid", Category: 'U', Len: -1, codec: tidCodec}, 1010)
	XID8 = define(Type{OID: 5069, Name: "xid8", Category: 'U', Len: 8, codec: intCodec}, 271)
)

const tidSize, offsetSize = 6, 2

var tidCodec = codec{
	layout: layoutBytes,
	parse:  parseTID,
	format: func(_ *Env, _ *Type, dst []byte, v Value) []byte {
		block, offset := v.Bytes()[:len(v.Bytes())-offsetSize], v.Bytes()[len(v.Bytes())-offsetSize:]
		return fmt.Appendf(dst, "(%d,%d)", new(big.Int).SetBytes(block), binary.BigEndian.Uint16(offset))
	},
	receive: func(_ *Env, _ *Type, b []byte) (Value, error) {
		if len(b) < tidSize {
			return Null, errBinary
		}
		return NewBytes(b), nil
	},
	send: appendRaw,
}

var tidSyntax = regexp.MustCompile(`^\s*\(\s*(\d+),\s*(\d+)\)\s*$`)

func parseTID(_ *Env, t *Type, s string) (Value, error) {
	parts := tidSyntax.FindStringSubmatch(s)
	if parts == nil {
		return Null, syntaxError(t, s)
	}
	block, _ := new(big.Int).SetString(parts[1], 10) // The pattern has matched digits.
	offset, err := strconv.ParseUint(parts[2], 10, 16)
	if err != nil {
		return Null, syntaxError(t, s)
	}
	b := block.FillBytes(make([]byte, max(tidSize-offsetSize, len(block.Bytes()))))
	return NewBytes(binary.BigEndian.AppendUint16(b, uint16(offset))), nil
}

var aclItemCodec = func() codec {
	c := textCodec
	c.parse = parseACLItem
	return c
}()

var aclItemSyntax = regexp.MustCompile(`^("(?:[^"]|"")+"|\w*)=((?:[arwdDxtXUCTcsAm]\*?)*)(?:/("(?:[^"]|"")+"|\w+))?$`)

func parseACLItem(env *Env, t *Type, s string) (Value, error) {
	parts := aclItemSyntax.FindStringSubmatch(s)
	if parts == nil {
		return Null, syntaxError(t, s)
	}
	for _, role := range []string{parts[1], parts[3]} {
		if role == "" || env == nil || env.Catalog == nil {
			continue
		}
		if role[0] != '"' {
			role = `"` + role + `"` // Its case counts.
		}
		if _, err := env.Catalog.ObjectOID(RegRole, role); err != nil {
			return Null, err
		}
	}
	return NewText(s), nil
}
