package deparse

import (
	"strings"

	"github.com/spandreldb/spandrel/sql/bind"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/types"
)

// A printer prints one definition, in the layout of PostgreSQL's pg_get_* functions.
type printer struct {
	*Bound
	Namer
	notes  *bind.Notes
	values *types.Env
	pretty bool
	indent int
	// results, if set, replaces the names of the next query's results.
	results []string
	// unnamed says that nothing uses the names of the next query's results.
	unnamed bool

	// levels holds the sources of the enclosing queries, innermost last.
	levels  [][]*bind.Source
	aliases map[*bind.Source]string
	ctes    []string
	// keepsNames says that the statement matches columns by name, so renamed ones must keep their old names in it.
	keepsNames bool

	read map[bind.Origin]bool
	uses []catalog.Ref
	// unknown names syntax that could not be printed.
	unknown string
}

func (b *Bound) printer(pretty, stored bool) *printer {
	p := &printer{
		Bound: b, Namer: Namer{b.env.Catalog, stored}, notes: b.env.Notes, values: b.env.Call.Env,
		pretty: pretty, aliases: map[*bind.Source]string{},
	}
	if stored {
		p.values = types.NewEnv()
		p.values.Catalog = b.env.Call.Catalog
	}
	p.read = map[bind.Origin]bool{}
	for _, origin := range p.notes.Origins {
		p.read[origin] = true
	}
	for _, using := range p.notes.Using {
		p.keepsNames = p.keepsNames || len(using) > 0
	}
	for node := range p.notes.Sources {
		p.keepsNames = p.keepsNames || node.GetJoinExpr() != nil
	}
	return p
}

// lineBreak stands for a new line until the end, when it takes the spaces before it away. No literal can hold it.
const lineBreak = "\x00"

func (p *printer) definition() string {
	var text string
	if p.place.Kind == Query {
		text = p.query(p.node.GetSelectStmt())
	} else {
		p.enter(p.notes.Roots)
		text = p.result(p.node)
	}
	lines := strings.Split(text, lineBreak)
	for i := range len(lines) - 1 {
		lines[i] = strings.TrimRight(lines[i], " ")
	}
	return strings.Join(lines, "\n")
}

// maxIndent keeps the size of a deep definition in proportion.
const maxIndent = 80

// line starts a line, some way from the present indentation.
func (p *printer) line(offset int) string {
	return lineBreak + strings.Repeat(" ", min(max(p.indent+offset, 0), maxIndent))
}
