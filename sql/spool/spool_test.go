package spool

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/spandreldb/spandrel/sql/types"
)

func TestRowsComeBackInAnyOrder(t *testing.T) {
	s := New([]*types.Type{types.Int8, types.Text}, t.TempDir())
	defer s.Close()
	const rows = 3000
	text := func(i int) string { return strings.Repeat("x", i*i%4999+i/2900*readSize) }
	for i := range rows {
		if err := s.Append([]types.Value{types.NewInt(int64(i)), types.NewText(text(i))}); err != nil {
			t.Fatal(err)
		}
	}
	if s.file == nil {
		t.Fatal("nothing was spilled")
	}
	for _, i := range rand.New(rand.NewPCG(1, 1)).Perm(rows) {
		if row, err := s.Row(int64(i)); err != nil || row[0].Int() != int64(i) || row[1].Text() != text(i) {
			t.Fatalf("row %d is wrong (%v)", i, err)
		}
	}
}
