package shell

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/rivo/uniseg"
)

var rightAligned = []uint32{
	pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.OIDOID,
	pgtype.Float4OID, pgtype.Float8OID, pgtype.NumericOID,
}

// formatTable lays rows out in aligned columns. NULL is an empty cell.
func formatTable(fields []pgconn.FieldDescription, rows [][][]byte) string {
	widths := make([]int, len(fields))
	cells := func(text func(column int) string) []string {
		row := make([]string, len(fields))
		for i := range row {
			row[i] = printable(text(i))
			widths[i] = max(widths[i], uniseg.StringWidth(row[i]))
		}
		return row
	}
	table := [][]string{cells(func(i int) string { return fields[i].Name })}
	for _, row := range rows {
		table = append(table, cells(func(i int) string { return string(row[i]) }))
	}

	var out strings.Builder
	for n, row := range table {
		for i, cell := range row {
			pad := strings.Repeat(" ", widths[i]-uniseg.StringWidth(cell))
			if n > 0 && slices.Contains(rightAligned, fields[i].DataTypeOID) {
				row[i] = pad + cell
			} else if i < len(row)-1 {
				row[i] = cell + pad
			}
		}
		fmt.Fprintf(&out, " %s\n", strings.Join(row, " | "))
		if n == 0 {
			for i, width := range widths {
				row[i] = strings.Repeat("-", width+2)
			}
			fmt.Fprintln(&out, strings.Join(row, "+"))
		}
	}
	if len(rows) == 1 {
		return out.String() + "(1 row)\n"
	}
	return fmt.Sprintf("%s(%d rows)\n", out.String(), len(rows))
}

// printable spells out control characters, so that stored text cannot drive the terminal.
func printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsControl(r) {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}
