package system

import (
	"crypto/rand"
	"encoding/binary"
	"math"
	"math/big"
	"sync/atomic"
	"time"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/datetime"
	"github.com/spandreldb/spandrel/sql/types/numeric"
)

func declareRandom(t *builtin.Table) {
	t.Func("random() float8 volatile", func(c *call, _ []value) (value, error) { return types.NewFloat(c.Rand().Float64()), nil })
	t.Func("random_normal(mean float8 = 0, stddev float8 = 1) float8 volatile", func(c *call, a []value) (value, error) {
		return types.NewFloat(a[0].Float() + a[1].Float()*c.Rand().NormFloat64()), nil
	})
	for _, name := range []string{"int4", "int8"} {
		t.Func("random(min "+name+", max "+name+") "+name+" volatile", func(c *call, a []value) (value, error) {
			low, high := a[0].Int(), a[1].Int()
			if low > high {
				return types.Null, errBounds
			} else if count := uint64(high-low) + 1; count != 0 {
				return types.NewInt(low + int64(c.Rand().Uint64N(count))), nil
			}
			return types.NewInt(int64(c.Rand().Uint64())), nil
		})
	}
	t.Func("random(min numeric, max numeric) numeric volatile", randomDecimal)
	t.Func("setseed(float8) void volatile", func(c *call, a []value) (value, error) {
		if seed := a[0].Float(); math.Abs(seed) > 1 || math.IsNaN(seed) {
			return types.Null, builtin.BadArgument("setseed parameter %g is out of allowed range [-1,1]", seed)
		}
		c.Seed(math.Float64bits(a[0].Float()))
		return types.NewText(""), nil
	})

	t.Func("gen_random_uuid uuidv4() uuid volatile", func(*call, []value) (value, error) { return randomUUID(4, nil), nil })
	t.Func("uuidv7() uuid volatile", timeUUID)
	t.Func("uuidv7(shift interval) uuid volatile", timeUUID)
	t.Func("uuid_extract_version(uuid) int2", func(_ *call, a []value) (value, error) {
		if u := a[0].UUID(); u[8]>>6 == variant {
			return types.NewInt(int64(u[6] >> 4)), nil
		}
		return types.Null, nil
	})
	t.Func("uuid_extract_timestamp(uuid) timestamptz", builtin.Unary(uuidTime))
}

var errBounds = builtin.BadArgument("lower bound must be less than or equal to upper bound")

func randomDecimal(c *call, a []value) (value, error) {
	low := a[0].Numeric()
	span := a[1].Numeric().Sub(low)
	if span.Form != numeric.Finite || span.Sign() < 0 {
		return types.Null, errBounds
	}
	// A word more than is needed makes the bias of the remainder negligible.
	count, n := new(big.Int).Add(span.Coefficient(), big.NewInt(1)), new(big.Int)
	for range count.BitLen()/64 + 2 {
		n.Lsh(n, 64).Or(n, new(big.Int).SetUint64(c.Rand().Uint64()))
	}
	return types.NewNumeric(low.Add(numeric.FromBig(n.Mod(n, count), int(span.Scale)))), nil
}

// variant is the two bits that mark a UUID of RFC 9562.
const variant = 0b10

func randomUUID(version byte, prefix []byte) value {
	var u [16]byte
	_, _ = rand.Read(u[:]) // It never fails.
	copy(u[:], prefix)
	u[6], u[8] = version<<4|u[6]&0x0f, variant<<6|u[8]&0x3f
	return types.NewUUID(u)
}

// lastTick makes the version 7 UUIDs of a node rise. It counts 4096ths of a millisecond.
var lastTick atomic.Int64

func timeUUID(c *call, a []value) (value, error) {
	now := time.Now()
	tick := now.UnixMilli()<<12 + int64(now.Nanosecond()%1e6)<<12/1e6
	for {
		last := lastTick.Load()
		if tick = max(tick, last+1); lastTick.CompareAndSwap(last, tick) {
			break
		}
	}
	if len(a) > 0 {
		shifted, err := c.Zone.Add(datetime.FromTime(now), a[0].Interval())
		if err != nil {
			return types.Null, err
		}
		tick += (shifted - datetime.FromTime(now)) / 1000 << 12
	}
	return randomUUID(7, binary.BigEndian.AppendUint64(nil, uint64(tick>>12<<16|tick&0xfff))), nil
}

func uuidTime(v value) (value, error) {
	u := v.UUID()
	switch head := int64(binary.BigEndian.Uint64(u[:])); {
	case u[8]>>6 != variant:
	case u[6]>>4 == 7:
		return types.NewInt(datetime.FromTime(time.UnixMilli(int64(uint64(head) >> 16)))), nil
	case u[6]>>4 == 1:
		tenths := head&0xfff<<48 | head>>16&0xffff<<32 | int64(uint64(head)>>32)
		return types.NewInt(datetime.DateOf(1582, 10, 15)*datetime.Day + tenths/10), nil
	}
	return types.Null, nil
}
