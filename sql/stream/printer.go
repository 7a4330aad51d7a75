package stream

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/deparse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// A printer is the Sink that writes every table's changes as the plug-in test_decoding does.
type printer struct {
	Output
	xids, times bool

	catalog *catalog.Snapshot
	at      txn.Timestamp
	begun   bool
	line    []byte
}

func newPrinter(out Output, options map[string]string) (Sink, error) {
	p := &printer{Output: out, xids: true}
	// There are no empty transactions to skip, and none that are open to stream.
	flags := map[string]*bool{"include-xids": &p.xids, "include-timestamp": &p.times, "skip-empty-xacts": new(bool), "stream-changes": new(bool)}
	for name, value := range options {
		on, valid := types.ParseBool(value)
		if flags[name] == nil || !valid {
			return nil, pgerr.New(pgerr.InvalidParameterValue, "option %q = %q is unknown", name, value)
		}
		*flags[name] = on
	}
	return p, nil
}

func (p *printer) Tables(s *catalog.Snapshot) []*catalog.Relation {
	return s.PublishedTables(&catalog.Publication{Header: catalog.Header{Parent: p.Session.View.Database().OID}, AllTables: true})
}

func (p *printer) Begin(at txn.Timestamp, s *catalog.Snapshot) {
	p.at, p.catalog, p.begun = at, s, false
}

func (p *printer) mark(word string) []byte {
	if p.xids {
		return fmt.Append(nil, word, " ", xidOf(p.at))
	}
	return []byte(word)
}

func (p *printer) print(line []byte) error {
	if !p.begun {
		p.begun = true
		if err := p.Send(types.LSN(p.at), xidOf(p.at), p.mark("BEGIN")); err != nil {
			return err
		}
	}
	return p.Send(types.LSN(p.at), xidOf(p.at), line)
}

func (p *printer) Commit() error {
	if !p.begun {
		return nil
	}
	line := p.mark("COMMIT")
	if p.times {
		line = fmt.Appendf(line, " (at %s)", types.TimestampTZ.Text(p.Session.Env, types.NewInt(Time(p.at))))
	}
	return p.end(p.at, line)
}

func (p *printer) nameOf(r *catalog.Relation) string {
	return deparse.Quote(p.catalog.NameOf(r.Parent)) + "." + deparse.Quote(r.Name)
}

func (p *printer) Truncate(tables []*catalog.Relation, before *catalog.Snapshot) error {
	return eachTruncation(tables, before, func(tables []*catalog.Relation, restart bool) error {
		names := make([]string, len(tables))
		for i, r := range tables {
			names[i] = p.nameOf(r)
		}
		flags := "(no-flags)"
		if restart {
			flags = "restart_seqs"
		}
		return p.print([]byte("table " + strings.Join(names, ", ") + ": TRUNCATE: " + flags))
	})
}

func (p *printer) Change(c Change) error {
	p.line = fmt.Appendf(p.line[:0], "table %s: %s:", p.nameOf(c.Table), c.Verb())
	identity := c.Table.IdentityColumns()
	switch {
	case c.Old == nil:
	case c.New == nil && len(identity) == 0:
		p.line = append(p.line, " (no-tuple-data)"...)
	case c.New == nil:
		p.addRow(identity, c.Old, false)
	case c.Table.FullIdentity() || !slices.Equal(appendImage(nil, identity, c.Old), appendImage(nil, identity, c.New)):
		p.line = append(p.line, " old-key:"...)
		p.addRow(identity, c.Old, false)
		p.line = append(p.line, " new-tuple:"...)
	}
	if c.New != nil {
		p.addRow(c.Table.LiveColumns(), c.New, true)
	}
	return p.print(p.line)
}

func (p *printer) addRow(columns []*catalog.Column, row []types.Value, withNulls bool) {
	for _, c := range columns {
		v, text := row[c.Num-1], "null"
		switch t := c.Type; {
		case v.IsNull() && !withNulls:
			continue
		case v.IsNull():
		case t == types.Bool:
			text = fmt.Sprint(v.Bool())
		case slices.Contains([]*types.Type{types.Int2, types.Int4, types.Int8, types.Oid, types.Float4, types.Float8, types.Numeric}, t):
			text = t.Text(p.Session.Env, v)
		case t.Category == types.CategoryBitString:
			text = "B'" + t.Text(p.Session.Env, v) + "'"
		default:
			text = deparse.Literal(t.Text(p.Session.Env, v))
		}
		p.line = fmt.Appendf(p.line, " %s[%s]:%s", deparse.Quote(c.Name), c.Type.Format(types.NoTypmod), text)
	}
}
