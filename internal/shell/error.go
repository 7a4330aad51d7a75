package shell

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/rivo/uniseg"
)

// A serverError prints the position, detail, hint and context that pgconn leaves out.
type serverError struct {
	*pgconn.PgError
	sql string
}

func (e serverError) Unwrap() error { return e.PgError }

func (e serverError) Error() string {
	text := printable(e.PgError.Error()) + caret([]rune(e.sql), int(e.Position)-1)
	for _, field := range [][2]string{{"DETAIL", e.Detail}, {"HINT", e.Hint}, {"CONTEXT", e.Where}} {
		if field[1] != "" {
			text += "\n" + field[0] + ": " + printableLines(field[1])
		}
	}
	return text
}

// caret shows the line of sql that holds a position, and points at that.
func caret(sql []rune, position int) string {
	const mostBefore, mostAfter = 60, 30
	if position < 0 || position > len(sql) {
		return ""
	}
	lines := strings.Split(string(sql[:position]), "\n")
	before, after := []rune(lines[len(lines)-1]), sql[position:]
	if end := slices.Index(after, '\n'); end >= 0 {
		after = after[:end]
	}
	if len(before) > mostBefore {
		before = append([]rune("..."), before[len(before)-mostBefore:]...)
	}
	if len(after) > mostAfter {
		after = append(after[:mostAfter:mostAfter], []rune("...")...)
	}
	show := func(text []rune) string { return printable(strings.ReplaceAll(string(text), "\t", " ")) }
	lead := fmt.Sprintf("LINE %d: %s", len(lines), show(before))
	return "\n" + lead + show(after) + "\n" + strings.Repeat(" ", uniseg.StringWidth(lead)) + "^"
}
