package sqltest

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

var statementEnd = regexp.MustCompile(`;\s*(--.*)?$`)

// Examples runs the blocks of a Markdown page that open with "```sql TAG", in order, in a new database of the
// server at url, and returns how many statements that was. A statement ends with a line that ends in a semicolon.
// It must succeed, unless lines that begin with "--> " follow it: they are its output, as in a case.
// The pairs of old and new text are replaced first, to point an example at a server of the test's.
func Examples(t *testing.T, url, page, tag string, oldnew ...string) int {
	text, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	cases := readExamples(strings.NewReplacer(oldnew...).Replace(string(text)), tag)
	if len(cases) == 0 {
		return 0
	}
	r := newRunner(t, url, page+tag)
	for _, c := range cases {
		got := r.run(c)
		if c.want != nil || r.message != "" {
			r.compare(page, c, got)
		}
	}
	return len(cases)
}

func readExamples(text, tag string) (cases []*testCase) {
	inside, open := false, false
	for i, line := range strings.Split(text, "\n") {
		output, isOutput := strings.CutPrefix(line, "--> ")
		switch {
		case strings.HasPrefix(line, "```"):
			inside, open = line == "```sql "+tag, false
		case !inside:
		case isOutput:
			last := cases[len(cases)-1]
			last.want = append(last.want, output)
		case open || line != "" && !strings.HasPrefix(line, "--"):
			if !open {
				cases = append(cases, &testCase{line: i + 1})
			}
			last := cases[len(cases)-1]
			last.sql += line + "\n"
			open = !statementEnd.MatchString(line) || strings.Count(last.sql, "$$")%2 == 1
		}
	}
	return cases
}
