package copy

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"github.com/spandreldb/spandrel/sql/parse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

func options(t rapid.TB, list string, columnTypes ...*types.Type) *Options {
	node, err := parse.One("COPY t FROM STDIN (" + list + ")")
	if err != nil {
		t.Fatal(err)
	}
	var columns []Column
	for i, typ := range columnTypes {
		columns = append(columns, Column{Name: string(rune('a' + i)), Type: typ, Typmod: types.NoTypmod})
	}
	o, err := NewOptions(node.GetCopyStmt(), columns)
	if err != nil {
		t.Fatal(err)
	}
	return o
}

func show(o *Options, row []types.Value) string {
	var fields []string
	for i, v := range row {
		if v.IsNull() {
			fields = append(fields, "NULL")
		} else {
			fields = append(fields, fmt.Sprintf("%q", o.Columns[i].Type.Text(types.NewEnv(), v)))
		}
	}
	return strings.Join(fields, " ")
}

// readAll takes its input a byte at a time, so that every lookahead meets the end of the buffer.
func readAll(o *Options, data string) (rows []string, err error) {
	r := NewReader(iotest.OneByteReader(strings.NewReader(data)), o, types.NewEnv(), "t")
	for {
		row, err := r.Next()
		if row == nil {
			return rows, err
		}
		rows = append(rows, show(o, row))
	}
}

func TestRoundTrip(t *testing.T) {
	formats := []string{"FORMAT text", "FORMAT csv", "FORMAT binary", "FORMAT csv, ESCAPE '\\', NULL 'x', HEADER", "DELIMITER ',', ENCODING 'latin1'"}
	pieces := rapid.SampledFrom([]string{`\`, `"`, ",", "\t", "\n", "\r", ".", "N", "x", "é", "1"})
	rapid.Check(t, func(t *rapid.T) {
		width := rapid.IntRange(1, 3).Draw(t, "width")
		o := options(t, rapid.SampledFrom(formats).Draw(t, "format"), slices.Repeat([]*types.Type{types.Text}, width)...)
		var data bytes.Buffer
		w, err := NewWriter(o, types.NewEnv(), func(line []byte) error { _, err := data.Write(line); return err })
		if err != nil {
			t.Fatal(err)
		}
		var want []string
		for range rapid.IntRange(0, 20).Draw(t, "rows") {
			row := make([]types.Value, width)
			for i := range row {
				if parts := rapid.SliceOfN(pieces, 0, 4).Draw(t, "value"); len(parts) < 4 {
					row[i] = types.NewText(strings.Join(parts, ""))
				}
			}
			if err := w.Row(row); err != nil {
				t.Fatal(err)
			}
			want = append(want, show(o, row))
		}
		if err := w.Close(); err != nil {
			t.Fatal(err)
		}
		if got, err := readAll(o, data.String()); err != nil || !slices.Equal(got, want) {
			t.Fatalf("%q read as %v (%v), want %v", data.String(), got, err, want)
		}
	})
}

func TestFilesAsUsersSaveThem(t *testing.T) {
	for _, data := range []string{"1,é\n2,\n", "1,é\r\n2,\r\n", "1,é\r2,\r", "\ufeff1,é\n2,", "\"1\",\"é\"\n2,\n\\.\n"} {
		if got, err := readAll(options(t, "FORMAT csv", types.Int4, types.Text), data); err != nil || !slices.Equal(got, []string{`"1" "é"`, `"2" NULL`}) {
			t.Errorf("%q read as %v (%v)", data, got, err)
		}
	}
}

func TestRefusalsNameTheirCause(t *testing.T) {
	for _, c := range []struct{ format, data, want string }{
		{"csv", "1,\"a\nb\"\nx,c\n", `22P02 COPY t, line 3, column a: "x"`},
		{"csv", "a,b\n", "Give the option HEADER"},
		{"csv", "1;a\n", "seems to use ';'"},
		{"csv", "1,a\n\n", "The line is blank"},
		{"csv", "1,a\n2,b\r\n", "mixes kinds of line ending"},
		{"csv", "1,\"a\n", "unterminated CSV quoted field"},
		{"csv", "1,a,b\n", "extra data"},
		{"csv", "1,\xe9\n", "ENCODING 'win1252'"},
		{"csv", "\xff\xfe1\x00", "UTF-16"},
		{"text", "1\t\\xff\n", "22021 COPY t, line 1, column b"},
		{"text", "1\ta\\.\n", "end-of-copy marker"},
		{"binary", "1\ta\n", "signature not recognized"},
		{"binary", binarySignature + "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x7f\xff\xff\xff", "line 1, column a unexpected EOF"},
	} {
		_, err := readAll(options(t, "FORMAT "+c.format, types.Int4, types.Text), c.data)
		if err == nil {
			t.Errorf("%q was accepted", c.data)
		} else if e := pgerr.From(err); !strings.Contains(fmt.Sprint(e.Code, " ", e.Where, " ", e.Message, " ", e.Hint), c.want) {
			t.Errorf("%q: got %#v, want %q", c.data, e, c.want)
		}
	}
}

func BenchmarkReader(b *testing.B) {
	line := "123456\t2\t0\t" + strings.Repeat(" ", 84) + "\n"
	var source io.Reader = strings.NewReader(strings.Repeat(line, b.N))
	r := NewReader(source, options(b, "FORMAT text", types.Int4, types.Int4, types.Int4, types.Text), types.NewEnv(), "t")
	b.ResetTimer()
	for range b.N {
		if row, err := r.Next(); row == nil {
			b.Fatal(err)
		}
	}
}
