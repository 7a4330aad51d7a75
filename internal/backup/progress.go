package backup

import (
	"fmt"
	"io"
	"time"

	"github.com/dustin/go-humanize"
)

// A Progress hears how many bytes of a step are done. The total is zero if it is not known.
type Progress func(step string, done, total int64)

// NewProgress reports to out: on one line that is rewritten if that is a terminal, and otherwise
// on a new line now and then. Call end before printing anything else.
func NewProgress(out io.Writer, terminal bool) (report Progress, end func()) {
	const clearLine = "\r\x1b[K"
	every, before, after := 5*time.Second, "", "\n"
	if terminal {
		every, before, after = 200*time.Millisecond, clearLine, ""
	}
	start := time.Now()
	next := start.Add(every)
	return func(step string, done, total int64) {
		if time.Now().Before(next) {
			return
		}
		next = time.Now().Add(every)
		amount := humanize.IBytes(uint64(done))
		if total > 0 {
			amount += fmt.Sprintf(" of %s (%d%%)", humanize.IBytes(uint64(total)), 100*done/total)
		}
		fmt.Fprintf(out, "%s%s: %s after %s%s", before, step, amount, time.Since(start).Round(time.Second), after)
	}, func() { fmt.Fprint(out, before) }
}
