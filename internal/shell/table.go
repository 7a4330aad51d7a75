package shell

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/rivo/uniseg"
)

// A cell is the lines of a value.
type cell []string

func newCell(text string) cell {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = printable(line)
	}
	return lines
}

// table lays a result out in aligned columns.
func (st style) table(fields []pgconn.FieldDescription, rows [][][]byte) string {
	names, numbers := make([]cell, len(fields)), make([]bool, len(fields))
	for i, field := range fields {
		names[i], numbers[i] = newCell(field.Name), isNumber(field)
	}
	var body [][]cell
	for _, row := range rows {
		cells := make([]cell, len(row))
		for i, value := range row {
			if cells[i] = newCell(string(value)); value == nil {
				cells[i] = newCell(st.null)
			}
		}
		body = append(body, cells)
	}

	var out strings.Builder
	if st.expanded && len(rows) > 0 {
		widest := slices.Max(widthsOf([][]cell{names}, len(names)))
		for n, row := range body {
			fmt.Fprintf(&out, "-[ RECORD %d ]-\n", n+1)
			for i, value := range row {
				writeRow(&out, []cell{names[i], value}, []int{widest, widthsOf([][]cell{{value}}, 1)[0]}, []bool{false, false})
			}
		}
		return out.String()
	}
	widths := widthsOf(append([][]cell{names}, body...), len(fields))
	if !st.bare {
		writeRow(&out, names, widths, make([]bool, len(fields)))
		rules := make([]string, len(widths))
		for i, width := range widths {
			rules[i] = strings.Repeat("-", width+2)
		}
		fmt.Fprintln(&out, strings.Join(rules, "+"))
	}
	for _, row := range body {
		writeRow(&out, row, widths, numbers)
	}
	switch {
	case st.bare:
	case len(rows) == 1:
		out.WriteString("(1 row)\n")
	default:
		fmt.Fprintf(&out, "(%d rows)\n", len(rows))
	}
	return out.String()
}

func widthsOf(rows [][]cell, columns int) []int {
	widths := make([]int, columns)
	for _, row := range rows {
		for i, lines := range row {
			for _, line := range lines {
				widths[i] = max(widths[i], uniseg.StringWidth(line))
			}
		}
	}
	return widths
}

// writeRow ends with a + each line of a value that goes on, as psql does.
func writeRow(out *strings.Builder, row []cell, widths []int, rightAligned []bool) {
	for n, more := 0, true; more; n++ {
		more = false
		for i, lines := range row {
			text, mark, last := "", " ", i == len(row)-1
			if n < len(lines) {
				text = lines[n]
			}
			if n+1 < len(lines) {
				mark, more = "+", true
			}
			switch pad := strings.Repeat(" ", widths[i]-uniseg.StringWidth(text)); {
			case rightAligned[i]:
				text = pad + text
			case !last || mark == "+":
				text += pad
			}
			if last {
				out.WriteString(" " + text + strings.TrimSpace(mark) + "\n")
			} else {
				out.WriteString(" " + text + mark + "|")
			}
		}
	}
}
