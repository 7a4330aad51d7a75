package types_test

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/spandreldb/spandrel/sql/types"
)

// Appends branch off from earlier values, whose room later ones have taken.
func TestAppendingChangesNoOtherValue(t *testing.T) {
	type grown struct {
		text, array types.Value
		parts       []string
	}
	random, all := rand.New(rand.NewPCG(1, 1)), []grown{{text: types.NewText(""), array: types.NewList(nil)}}
	for i := range 500 {
		from, part := all[max(0, i-random.IntN(10)/7)], strings.Repeat(strconv.Itoa(i), random.IntN(20))
		text, err := from.text.Clone().AppendText(part)
		if err != nil {
			t.Fatal(err)
		}
		array, err := from.array.Clone().Array().Append(types.NewText(part))
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, grown{text, array, append(slices.Clip(from.parts), part)})
	}
	for i, g := range all {
		if g.text.Text() != strings.Join(g.parts, "") || !slices.EqualFunc(g.array.Array().Elems, g.parts, func(v types.Value, s string) bool { return v.Text() == s }) {
			t.Fatalf("value %d has changed", i)
		}
	}
}

func TestALoopOfAppendsSeldomCopies(t *testing.T) {
	text, array, copies := types.NewText(strings.Repeat("x", 2000)), types.NewList([]types.Value{types.Null}), 0
	for range 10_000 {
		longer, _ := text.Clone().AppendText("more")
		larger, _ := array.Clone().Array().Set([]int{len(array.Array().Elems) + 1}, types.Null)
		if &longer.Bytes()[0] != &text.Bytes()[0] || &larger.Array().Elems[0] != &array.Array().Elems[0] {
			copies++
		}
		text, array = longer, larger
	}
	if copies > 100 {
		t.Errorf("%d appends copied", copies)
	}
}
