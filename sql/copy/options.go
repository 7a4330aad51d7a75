// Package copy reads and writes the text, CSV and binary formats of COPY.
//
// Invariants:
//   - 1: what a Writer writes, a Reader with the same options reads back unchanged.
//   - 2: a Reader never overwrites input, so the values it returns stay valid.
//   - 3: an error in the input names its line, and its column if it has one.
package copy

import (
	"slices"
	"strconv"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/ianaindex"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/settings"
	"github.com/spandreldb/spandrel/sql/types"
)

const binarySignature = "PGCOPY\n\xff\r\n\x00"

// A Column is a field of each row.
type Column struct {
	Name   string
	Type   *types.Type
	Typmod int32
	// Default computes the value of a field that holds the DEFAULT marker. It is nil if the column has none.
	Default func() (types.Value, error)

	forceQuote, forceNotNull, forceNull bool
}

// Options describe the data of one COPY.
type Options struct {
	Binary, Freeze bool
	Columns        []Column
	// Verbose asks for a notice for each row that is skipped, and Silent for none at all.
	Verbose, Silent bool

	csv, header, matchHeader bool
	delimiter, quote, escape byte
	null                     string
	defaultMarker            *string
	skipBadRows              bool
	rejectLimit              int64             // zero for none
	encoding                 encoding.Encoding // nil for UTF-8
}

// given holds a statement's options by name. An option without a value has a nil node.
type given map[string]*pg.Node

func (g given) has(name string) bool { _, ok := g[name]; return ok }

func (g given) text(name, otherwise string) string {
	switch node := g[name]; {
	case !g.has(name):
		return otherwise
	case node.GetInteger() != nil:
		return strconv.Itoa(int(node.GetInteger().Ival))
	case node.GetBoolean() != nil:
		return strconv.FormatBool(node.GetBoolean().Boolval)
	case node.GetString_() != nil:
		return node.GetString_().Sval
	}
	return "true"
}

type direction uint8

const (
	in direction = 1 << iota
	out
)

var known = map[string]struct {
	direction                 direction
	needsCSV, needsText, bare bool
}{
	"format": {direction: in | out}, "encoding": {direction: in | out},
	"delimiter": {direction: in | out, needsText: true}, "null": {direction: in | out, needsText: true},
	"header": {direction: in | out, bare: true}, "default": {direction: in, needsText: true},
	"quote": {direction: in | out, needsCSV: true}, "escape": {direction: in | out, needsCSV: true},
	"force_quote": {direction: out, needsCSV: true}, "force_not_null": {direction: in, needsCSV: true}, "force_null": {direction: in, needsCSV: true},
	"freeze": {direction: in, bare: true}, "on_error": {direction: in}, "reject_limit": {direction: in}, "log_verbosity": {direction: in | out},
}

func invalid(format string, args ...any) error {
	return pgerr.New(pgerr.InvalidParameterValue, format, args...)
}

// NewOptions checks the options of a statement that copies the given columns.
func NewOptions(stmt *pg.CopyStmt, columns []Column) (*Options, error) {
	g := given{}
	for _, node := range stmt.Options {
		option := node.GetDefElem()
		rule, ok := known[option.Defname]
		switch {
		case !ok:
			return nil, pgerr.New(pgerr.SyntaxError, `option "%s" not recognized`, option.Defname)
		case g.has(option.Defname):
			return nil, pgerr.New(pgerr.SyntaxError, "conflicting or redundant options")
		case option.Arg == nil && !rule.bare:
			return nil, pgerr.New(pgerr.SyntaxError, "%s requires a parameter", option.Defname)
		}
		g[option.Defname] = option.Arg
	}
	format := g.text("format", "text")
	if !slices.Contains([]string{"text", "csv", "binary"}, format) {
		return nil, invalid(`COPY format "%s" not recognized`, format)
	}
	o := &Options{Binary: format == "binary", csv: format == "csv", Columns: columns}
	for _, node := range stmt.Options {
		if err := o.admit(node.GetDefElem().Defname, stmt.IsFrom); err != nil {
			return nil, err
		}
	}
	var valid bool
	if o.Freeze, valid = settings.ParseBool(g.text("freeze", "false")); !valid {
		return nil, pgerr.New(pgerr.SyntaxError, "freeze requires a Boolean value")
	}
	for _, read := range []func(given) error{o.readHeader, o.readMarkers, o.readForced, o.readErrorHandling, o.readEncoding} {
		if err := read(g); err != nil {
			return nil, err
		}
	}
	if o.matchHeader && !stmt.IsFrom {
		return nil, pgerr.New(pgerr.FeatureNotSupported, `cannot use "match" with HEADER in COPY TO`)
	}
	return o, nil
}

func (o *Options) admit(name string, from bool) error {
	switch rule, name := known[name], strings.ToUpper(name); {
	case rule.needsText && o.Binary:
		return pgerr.New(pgerr.SyntaxError, "cannot specify %s in BINARY mode", name)
	case rule.needsCSV && !o.csv:
		return pgerr.New(pgerr.FeatureNotSupported, "COPY %s requires CSV mode", name)
	case from && rule.direction&in == 0:
		return pgerr.New(pgerr.FeatureNotSupported, "COPY %s cannot be used with COPY FROM", name)
	case !from && name == "DEFAULT":
		return pgerr.New(pgerr.FeatureNotSupported, "COPY DEFAULT cannot be used with COPY TO")
	case !from && rule.direction&out == 0:
		return invalid("COPY %s cannot be used with COPY TO", name)
	}
	return nil
}

func (o *Options) readHeader(g given) error {
	value := g.text("header", "false")
	header, ok := settings.ParseBool(value)
	o.matchHeader = strings.EqualFold(value, "match")
	if o.header = header || o.matchHeader; !ok && !o.matchHeader {
		return pgerr.New(pgerr.SyntaxError, `header requires a Boolean value or "match"`)
	}
	if o.header && o.Binary {
		return pgerr.New(pgerr.FeatureNotSupported, "cannot specify HEADER in BINARY mode")
	}
	return nil
}

func (o *Options) readMarkers(g given) error {
	delimiter, null := "\t", `\N`
	if o.csv {
		delimiter, null = ",", ""
	}
	delimiter, o.null = g.text("delimiter", delimiter), g.text("null", null)
	quote := g.text("quote", `"`)
	escape := g.text("escape", quote)
	for _, c := range [][2]string{{"delimiter", delimiter}, {"quote", quote}, {"escape", escape}} {
		if len(c[1]) != 1 {
			return pgerr.New(pgerr.FeatureNotSupported, "COPY %s must be a single one-byte character", c[0])
		}
	}
	o.delimiter, o.quote, o.escape = delimiter[0], quote[0], escape[0]
	switch {
	case delimiter == "\r" || delimiter == "\n":
		return invalid("COPY delimiter cannot be newline or carriage return")
	case !o.csv && strings.Contains(`\.abcdefghijklmnopqrstuvwxyz0123456789`, delimiter):
		return invalid(`COPY delimiter cannot be "%s"`, delimiter)
	case o.csv && delimiter == quote:
		return invalid("COPY delimiter and quote must be different")
	}
	if err := o.checkMarker("NULL", o.null, pgerr.InvalidParameterValue); err != nil || !g.has("default") {
		return err
	}
	if o.defaultMarker = new(g.text("default", "")); *o.defaultMarker == o.null {
		return pgerr.New(pgerr.FeatureNotSupported, "NULL specification and DEFAULT specification cannot be the same")
	}
	return o.checkMarker("DEFAULT", *o.defaultMarker, pgerr.FeatureNotSupported)
}

func (o *Options) checkMarker(name, marker string, code pgerr.Code) error {
	switch {
	case strings.ContainsAny(marker, "\r\n"):
		return invalid("COPY %s representation cannot use newline or carriage return", strings.ToLower(name))
	case strings.IndexByte(marker, o.delimiter) >= 0:
		return pgerr.New(code, "COPY delimiter character must not appear in the %s specification", name)
	case o.csv && strings.IndexByte(marker, o.quote) >= 0:
		return pgerr.New(code, "CSV quote character must not appear in the %s specification", name)
	}
	return nil
}

func (o *Options) readForced(g given) error {
	for name, flag := range map[string]func(*Column) *bool{
		"force_quote":    func(c *Column) *bool { return &c.forceQuote },
		"force_not_null": func(c *Column) *bool { return &c.forceNotNull },
		"force_null":     func(c *Column) *bool { return &c.forceNull },
	} {
		all := g[name].GetAStar() != nil
		if g.has(name) && !all && g[name].GetList() == nil {
			return invalid(`argument to option "%s" must be a list of column names`, name)
		}
		for i := range o.Columns {
			*flag(&o.Columns[i]) = all
		}
		for _, item := range g[name].GetList().GetItems() {
			column := item.GetString_().GetSval()
			i := slices.IndexFunc(o.Columns, func(c Column) bool { return c.Name == column })
			if i < 0 {
				return pgerr.New(pgerr.InvalidColumnReference, `%s column "%s" not referenced by COPY`, strings.ToUpper(name), column)
			}
			*flag(&o.Columns[i]) = true
		}
	}
	return nil
}

func (o *Options) readErrorHandling(g given) error {
	action, verbosity := strings.ToLower(g.text("on_error", "stop")), strings.ToLower(g.text("log_verbosity", "default"))
	o.skipBadRows, o.Verbose, o.Silent = action == "ignore", verbosity == "verbose", verbosity == "silent"
	limit, err := strconv.ParseInt(g.text("reject_limit", "0"), 10, 64)
	switch o.rejectLimit = limit; {
	case !o.skipBadRows && action != "stop":
		return invalid(`COPY ON_ERROR "%s" not recognized`, action)
	case !o.Verbose && !o.Silent && verbosity != "default":
		return invalid(`COPY LOG_VERBOSITY "%s" not recognized`, verbosity)
	case o.skipBadRows && o.Binary:
		return pgerr.New(pgerr.SyntaxError, "only ON_ERROR STOP is allowed in BINARY mode")
	case g.has("reject_limit") && (err != nil || limit <= 0):
		return invalid("REJECT_LIMIT must be greater than zero")
	case g.has("reject_limit") && !o.skipBadRows:
		return invalid("COPY REJECT_LIMIT requires ON_ERROR to be set to IGNORE")
	}
	return nil
}

func (o *Options) readEncoding(g given) error {
	name := strings.ReplaceAll(strings.ToLower(g.text("encoding", "utf8")), "_", "-")
	if slices.Contains([]string{"utf8", "utf-8", "unicode", "sql-ascii"}, name) {
		return nil
	}
	if page, ok := strings.CutPrefix(name, "win"); ok && !strings.HasPrefix(page, "dows") {
		name = "windows-" + page
	}
	// The registry has the exact Latin sets, and browsers' labels have the short names that it lacks.
	if o.encoding, _ = ianaindex.IANA.Encoding(name); o.encoding == nil {
		o.encoding, _ = htmlindex.Get(name)
	}
	if o.encoding == nil {
		return invalid(`argument to option "encoding" must be a valid encoding name`)
	}
	if o.Binary {
		o.encoding = nil
	}
	return nil
}
