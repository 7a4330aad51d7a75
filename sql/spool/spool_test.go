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
	text := func(i int) string { return strings.Repeat("x", i*i%4999+i/2900*bufferSize) }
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

func TestReadingWhileAppending(t *testing.T) {
	s, random := New([]*types.Type{types.Int8}, t.TempDir()), rand.New(rand.NewPCG(2, 2))
	defer s.Close()
	for n := range int64(100_000) {
		if err := s.Append([]types.Value{types.NewInt(n)}); err != nil {
			t.Fatal(err)
		}
		for _, i := range []int64{n, n / 2, random.Int64N(n + 1)}[:1+random.IntN(40)/19] {
			if row, err := s.Row(i); err != nil || row[0].Int() != i {
				t.Fatalf("row %d of %d is wrong (%v)", i, n+1, err)
			}
		}
	}
}

func TestAnonymousRecordsKeepTheirFields(t *testing.T) {
	record := func(t *types.Type, v types.Value) types.Value {
		return types.NewRecord(types.RecordOf([]types.Field{{Name: "f1", Type: t}}), []types.Value{v})
	}
	number, word := record(types.Int4, types.NewInt(7)), record(types.Text, types.NewText("x"))
	s := New([]*types.Type{types.Record, types.Record.Array}, t.TempDir())
	for i, test := range []struct {
		row  []types.Value
		want string
	}{
		{[]types.Value{number, types.NewList([]types.Value{word, types.Null, number})}, "(7) {(x),NULL,(7)}"},
		{[]types.Value{record(types.Record, word), types.NewList(nil)}, `("(x)") {}`},
	} {
		if err := s.Append(test.row); err != nil {
			t.Fatal(err)
		}
		row, err := s.Row(int64(i))
		if err != nil {
			t.Fatal(err)
		}
		if got := types.Record.Text(types.NewEnv(), row[0]) + " " + types.Record.Array.Text(types.NewEnv(), row[1]); got != test.want {
			t.Errorf("got %s, want %s", got, test.want)
		}
	}
}
