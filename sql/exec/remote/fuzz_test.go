package remote

import (
	"encoding/binary"
	"testing"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

func (f fragment) encoded() []byte {
	c := codec.Encoder(nil)
	f.code(c)
	return c.Output()
}

// storedRow has an integer and a text.
func storedRow(n int64, text string) []byte {
	values := types.Int4.AppendStored(nil, types.NewInt(n))
	first := len(values)
	values = types.Text.AppendStored(values, types.NewText(text))
	row := append(binary.LittleEndian.AppendUint16([]byte{1}, 2), 0, 0, 0, 0)
	return append(append(row, values...), byte(first<<1), byte(len(values)<<1), 1)
}

func evaluate(data, row []byte) ([]wire.Pair, error) {
	reducer, err := Evaluate(data, 10, false)
	if err != nil {
		return nil, err
	}
	reducer.Add([]byte("k"), row, 0, false)
	return reducer.Finish()
}

// A fragment comes from another node. Whatever it holds, this one must live, and reply with little.
func FuzzFragment(f *testing.F) {
	integer, text, boolean := types.Int4.OID, types.Text.OID, types.Bool.OID
	columns := []column{{place: 0, oid: integer}, {place: 1, oid: text}}
	number, name := expr{op: tree.Ref, oid: integer}, expr{op: tree.Ref, oid: text, place: 1}
	five := expr{op: tree.Const, oid: integer, value: types.Int4.AppendFramed(nil, types.NewInt(5))}
	always := expr{op: tree.Const, oid: boolean, value: types.Bool.AppendFramed(nil, types.NewBool(true))}
	large := expr{op: tree.Call, oid: boolean, function: ">", params: []types.OID{integer, integer}, args: []expr{number, five}}
	sum := expr{op: tree.Call, oid: types.Int8.OID, function: "sum", params: []types.OID{integer}, args: []expr{number, always}}
	for _, seed := range []struct {
		fragment
		pairs int
	}{
		{fragment{kept: []int{1}, columns: columns, conditions: []expr{large}}, 1},
		{fragment{kept: []int{0}, columns: columns, sieves: []sieve{{name, text, []byte{0, 0}}}}, 0},
		{fragment{columns: columns, summarize: true, keys: []expr{{op: tree.Cast, oid: text, args: []expr{number}}, name}, calls: []expr{sum}}, 1},
	} {
		data, row := seed.encoded(), storedRow(7, "seven")
		if pairs, err := evaluate(data, row); err != nil || len(pairs) != seed.pairs {
			f.Errorf("%+v: got %d pairs, %v", seed, len(pairs), err)
		}
		f.Add(data, row)
	}
	for _, misfit := range []expr{
		{op: tree.SetSlice, oid: boolean, args: []expr{number, five}},
		{op: tree.Any, oid: boolean, function: ">", params: large.params, args: large.args},
		{op: tree.Call, oid: boolean, function: "=", params: []types.OID{text, text}, args: large.args},
	} {
		data, row := fragment{columns: columns, conditions: []expr{misfit}}.encoded(), storedRow(7, "seven")
		if _, err := evaluate(data, row); err == nil {
			f.Errorf("%+v was evaluated", misfit)
		}
		f.Add(data, row)
	}
	f.Add(fragment{columns: []column{{place: 1 << 36, oid: integer}}}.encoded(), storedRow(0, ""))
	f.Fuzz(func(t *testing.T, data, row []byte) {
		if pairs, _ := evaluate(data, row); len(pairs) > 1 {
			t.Errorf("one row gave %d pairs", len(pairs))
		}
	})
}

func FuzzSummary(f *testing.F) {
	f.Add(codec.AppendBytes(codec.AppendUint(types.Text.AppendFramed(nil, types.NewText("key")), 1), []byte("state")))
	f.Fuzz(func(t *testing.T, summary []byte) {
		if states, _ := ReadSummary(summary, []*types.Type{types.Text}, make([]types.Value, 1)); len(states) > len(summary) {
			t.Errorf("%d bytes gave %d states", len(summary), len(states))
		}
	})
}
