package network

import (
	"bytes"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

func declareMACs(t *builtin.Table) {
	// each makes an address from the bytes of the first argument, and those of the last.
	each := func(signature string, f func(i int, x, y byte) byte) {
		t.Func(signature, func(_ *call, a []value) (value, error) {
			octets := bytes.Clone(a[0].Bytes())
			for i, x := range octets {
				octets[i] = f(i, x, a[len(a)-1].Bytes()[i])
			}
			return types.NewBytes(octets), nil
		})
	}
	const makerBytes = 3
	for _, mac := range []string{"macaddr", "macaddr8"} {
		each("~ "+mac+"_not("+mac+") "+mac, func(_ int, x, _ byte) byte { return ^x })
		each("& "+mac+"_and("+mac+", "+mac+") "+mac, func(_ int, x, y byte) byte { return x & y })
		each("| "+mac+"_or("+mac+", "+mac+") "+mac, func(_ int, x, y byte) byte { return x | y })
		each("trunc("+mac+") "+mac, func(i int, x, _ byte) byte { return x * byte(types.NewBool(i < makerBytes).Int()) })
	}
	each("macaddr8_set7bit(macaddr8) macaddr8", func(i int, x, _ byte) byte { return x | 2>>(8*i) })
	t.Cast(builtin.Cast{From: types.MACAddr, To: types.MACAddr8, Convert: func(_ *types.Env, v value) (value, error) { return types.WidenMAC(v), nil }})
	t.Cast(builtin.Cast{From: types.MACAddr8, To: types.MACAddr, Convert: func(_ *types.Env, v value) (value, error) {
		narrow := types.NewText(v.Text()[:makerBytes] + v.Text()[makerBytes+2:])
		if types.WidenMAC(narrow).Text() != v.Text() {
			return types.Null, pgerr.New(pgerr.NumericValueOutOfRange, "macaddr8 data out of range to convert to macaddr")
		}
		return narrow, nil
	}})
}
