package table

import (
	"bytes"
	"strings"
	"testing"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/types"
)

func TestRowRoundTrip(t *testing.T) {
	stored := []*catalog.Column{{Type: types.Text}, {Type: types.Text}, {Type: types.Int8}, {Type: types.Text}}
	read := append(stored[:4:4], &catalog.Column{Type: types.Text, Missing: []byte("old")}, &catalog.Column{Type: types.Text})
	// The sizes lie on both sides of each change in the width of the trailer.
	for _, size := range []int{0, 126, 127, 32766, 32767, 1 << 20} {
		long := strings.Repeat("x", size)
		data, err := new(rowEncoder).encode(0, &catalog.Relation{Columns: stored}, []types.Value{types.NewText(long), types.Null, types.NewInt(-7), types.NewText("")})
		if err != nil {
			t.Fatal(err)
		}
		row := make([]types.Value, len(read))
		if err := DecodeRow(read, []int{5, 4, 3, 2, 1, 0}, data, row); err != nil {
			t.Fatal(err)
		}
		if row[0].Text() != long || !row[1].IsNull() || row[2].Int() != -7 || row[3].IsNull() || row[4].Text() != "old" || !row[5].IsNull() {
			t.Errorf("a row with %d bytes of text came back changed", size)
		}
	}
}

func TestDamagedRowsAreRefused(t *testing.T) {
	columns := []*catalog.Column{{Type: types.Text}}
	for _, data := range [][]byte{nil, {2, 1, 0, 0, 1}, {1, 9, 0, 0, 1}, {1, 1, 0, 0, 3}, {1, 1, 0, 'a', 8, 1}} {
		if DecodeRow(columns, []int{0}, data, make([]types.Value, 1)) == nil {
			t.Errorf("%v was read as a row", data)
		}
	}
}

func TestSpanHoldsExactlyItsRange(t *testing.T) {
	values := []types.Value{types.Null, types.NewInt(1), types.NewInt(2), types.NewInt(3)}
	var bounds []Bound
	for _, v := range values {
		bounds = append(bounds, Bound{Value: v}, Bound{Value: v, Inclusive: true})
	}
	admits := func(b Bound, difference int64) bool {
		return b.Value.IsNull() || difference > 0 || difference == 0 && b.Inclusive
	}
	for order := range 4 {
		x := &catalog.Index{Storage: 9, Keys: []catalog.IndexKey{{Desc: order&1 != 0, NullsFirst: order&2 != 0}}}
		x.Keys[0].SetType(types.Int4)
		for _, low := range bounds {
			for _, high := range bounds {
				span := Range{Low: low, High: high, NotNull: true}.span(x)
				for _, v := range values {
					key := append(AppendKey(nil, x, []types.Value{v}), "row"...)
					want := !v.IsNull() && admits(low, v.Int()-low.Value.Int()) && admits(high, high.Value.Int()-v.Int())
					if got := bytes.Compare(span.Start, key) <= 0 && bytes.Compare(key, span.End) < 0; got != want {
						t.Fatalf("order %d, from %v to %v: %v is inside: %v", order, low, high, v, got)
					}
				}
			}
		}
	}
}

// A row that can be read has a projection that gives the same columns.
func FuzzRows(f *testing.F) {
	columns := []*catalog.Column{{Type: types.Text}, {Type: types.Int8}, {Type: types.Text}}
	for _, size := range []int{0, 200} {
		data, err := new(rowEncoder).encode(0, &catalog.Relation{Columns: columns, Tag: catalog.Tag(size % 2)}, []types.Value{types.NewText(strings.Repeat("x", size)), types.NewInt(-7), types.Null})
		if err != nil {
			f.Fatal(err)
		}
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		whole, part, wanted := make([]types.Value, 3), make([]types.Value, 3), []int{0, 2}
		projected, err := AppendProjection(nil, data, wanted)
		if DecodeRow(columns, []int{0, 1, 2}, data, whole) != nil {
			return
		}
		if err == nil {
			err = DecodeRow(columns, wanted, projected, part)
		}
		if err != nil || part[0].Text() != whole[0].Text() || part[2].IsNull() != whole[2].IsNull() {
			t.Errorf("the projection differs: %v", err)
		}
	})
}
