package stream

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/stream/pgoutput"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// A publisher is the Sink that turns what some publications carry into the messages of pgoutput.
// Each commit goes by the publications as they were then.
type publisher struct {
	Output
	names  []string
	binary bool

	catalog   *catalog.Snapshot
	outlets   map[catalog.OID]*outlet
	described map[catalog.OID][]byte // the last Relation message of each table

	at      txn.Timestamp
	begun   bool // Begin has been sent, which waits for the first change
	message []byte
	values  []byte
	change  pgoutput.Change
}

// An outlet is how the changes to one table go out.
type outlet struct {
	as      *catalog.Relation
	columns []*catalog.Column
	places  []int // where the table's rows have each of as.Columns
	key     []bool
	// identity is as in pg_class.relreplident.
	identity byte
	// filters has an entry for each event that is published. A row must pass one of them, if there are any.
	filters   map[catalog.Event][]table.Expr
	described bool
	old, row  []types.Value
}

func (p *publisher) publications(s *catalog.Snapshot) []*catalog.Publication {
	return slices.DeleteFunc(s.Publications(p.Session.View.Database().OID), func(each *catalog.Publication) bool {
		return !slices.Contains(p.names, each.Name)
	})
}

// Tables implements Sink.
func (p *publisher) Tables(s *catalog.Snapshot) (tables []*catalog.Relation) {
	for _, publication := range p.publications(s) {
		tables = append(tables, s.PublishedTables(publication)...)
	}
	slices.SortFunc(tables, func(a, b *catalog.Relation) int { return cmp.Compare(a.OID, b.OID) })
	return slices.Compact(tables)
}

// Begin implements Sink.
func (p *publisher) Begin(at txn.Timestamp, s *catalog.Snapshot) {
	if p.at, p.begun = at, false; s != p.catalog {
		p.catalog, p.outlets = s, map[catalog.OID]*outlet{}
	}
}

func (p *publisher) outletOf(r *catalog.Relation) (*outlet, error) {
	if o := p.outlets[r.OID]; o != nil {
		return o, nil
	}
	o, lineage := &outlet{as: r, filters: map[catalog.Event][]table.Expr{}}, p.catalog.Lineage(r)
	publications := p.publications(p.catalog)
	for _, publication := range publications {
		if route, _ := p.catalog.Route(publication, r); slices.Index(lineage, route.As) > slices.Index(lineage, o.as) {
			o.as = route.As
		}
	}
	for _, publication := range publications {
		if route, published := p.catalog.Route(publication, r); published {
			if err := p.addRoute(o, publication.Events, route); err != nil {
				return nil, err
			}
		}
	}
	for _, c := range o.as.Columns {
		place := -1
		if !c.Dropped {
			place = r.Column(c.Name).Num - 1
		}
		o.places = append(o.places, place)
	}
	o.identity = cmp.Or(o.as.ReplicaIdentity, 'd')
	identity := o.as.IdentityColumns()
	for _, c := range o.columns {
		o.key = append(o.key, slices.Contains(identity, c))
	}
	o.old, o.row = make([]types.Value, len(o.places)), make([]types.Value, len(o.places))
	p.outlets[r.OID] = o
	return o, nil
}

// addRoute takes only the events of a publication that carries the table as a lower one than another does.
func (p *publisher) addRoute(o *outlet, events catalog.Event, route catalog.Route) (err error) {
	var filter table.Expr
	if route.As == o.as {
		if o.columns != nil && !slices.Equal(o.columns, route.Published()) {
			return pgerr.New(pgerr.FeatureNotSupported, "cannot use different column lists for table %q in different publications", o.as.Name)
		}
		o.columns, filter = route.Published(), func([]types.Value) (types.Value, error) { return types.NewBool(true), nil }
		if route.Filter != nil {
			filter, err = p.Session.Compile(p.Ctx, o.as, route.Filter.SQL, types.Bool, types.NoTypmod)
		}
	}
	for _, event := range []catalog.Event{catalog.OnInsert, catalog.OnUpdate, catalog.OnDelete, catalog.OnTruncate} {
		if filters := o.filters[event]; events&event != 0 && filter != nil {
			o.filters[event] = append(filters, filter)
		} else if events&event != 0 {
			o.filters[event] = filters
		}
	}
	return err
}

// admit lays a row out in room as o.as has it. It returns nil if the row is, or the filters refuse it.
func (o *outlet) admit(filters []table.Expr, row, room []types.Value) ([]types.Value, error) {
	if row == nil {
		return nil, nil
	}
	for i, place := range o.places {
		if place >= 0 {
			room[i] = row[place]
		}
	}
	for _, filter := range filters {
		if holds, err := filter(room); err != nil || holds.Bool() {
			return room, err
		}
	}
	if len(filters) > 0 {
		return nil, nil
	}
	return room, nil
}

// Change implements Sink. An update that takes a row into or out of the filters goes as an insertion or a deletion.
func (p *publisher) Change(c Change) error {
	o, err := p.outletOf(c.Table)
	if err != nil {
		return err
	}
	filters, published := o.filters[c.event()]
	_, truncates := o.filters[catalog.OnTruncate]
	// Rows with no replica identity expire by themselves in a copy, which would have to search for each.
	if !published || c.Restated && !truncates || c.New == nil && c.Table.ExpireAt != 0 && c.Table.IdentityColumns() == nil {
		return nil
	}
	// The commit has taken the identity away after it changed rows, or rewritten a partition that has none. Only their values can name them.
	if c.Old != nil && o.identity != 'f' && !slices.Contains(o.key, true) {
		o.identity, o.key, o.described = 'f', slices.Repeat([]bool{true}, len(o.key)), false
	}
	old, err := o.admit(filters, c.Old, o.old)
	if err != nil {
		return err
	}
	row, err := o.admit(filters, c.New, o.row)
	if err != nil || old == nil && row == nil {
		return err
	}
	if err := p.describe(o); err != nil {
		return err
	}
	m := &p.change
	*m, p.values = pgoutput.Change{Operation: pgoutput.Update, Relation: o.as.OID, Old: m.Old[:0], New: m.New[:0]}, p.values[:0]
	if m.New = p.appendRow(m.New, o, row, false); row == nil {
		m.Operation = pgoutput.Delete
	}
	m.Old = p.appendRow(m.Old, o, old, true)
	switch {
	case old == nil:
		m.Operation = pgoutput.Insert
	case o.identity == 'f':
		m.OldKind = pgoutput.OldRow
	case row == nil || rekeyed(m):
		m.OldKind = pgoutput.OldKey
	}
	return p.send(m)
}

func rekeyed(m *pgoutput.Change) bool {
	for i, d := range m.Old {
		if d.Kind != pgoutput.Null && !bytes.Equal(d.Data, m.New[i].Data) {
			return true
		}
	}
	return false
}

func (p *publisher) appendRow(dst []pgoutput.Datum, o *outlet, row []types.Value, onlyKey bool) []pgoutput.Datum {
	if row == nil {
		return dst
	}
	for i, c := range o.columns {
		kind, start := byte(pgoutput.Null), len(p.values)
		switch v := row[c.Num-1]; {
		case v.IsNull() || onlyKey && !o.key[i]:
		case p.binary:
			kind, p.values = pgoutput.Binary, c.Type.AppendBinary(p.Session.Env, p.values, v)
		default:
			kind, p.values = pgoutput.Text, c.Type.AppendText(p.Session.Env, p.values, v)
		}
		dst = append(dst, pgoutput.Datum{Kind: kind, Data: p.values[start:]})
	}
	return dst
}

// describe tells the subscriber about a table, unless it knows.
func (p *publisher) describe(o *outlet) error {
	if o.described {
		return nil
	}
	m := &pgoutput.Relation{OID: o.as.OID, Schema: p.catalog.NameOf(o.as.Parent), Name: o.as.Name, Identity: o.identity}
	for i, c := range o.columns {
		m.Columns = append(m.Columns, pgoutput.Column{Key: o.key[i], Name: c.Name, Type: c.TypeOID, Typmod: c.Typmod})
	}
	description := pgoutput.Append(nil, m)
	if o.described = true; bytes.Equal(description, p.described[m.OID]) {
		return nil
	}
	if p.described == nil {
		p.described = map[catalog.OID][]byte{}
	}
	p.described[m.OID] = description
	for _, c := range o.columns {
		if c.TypeOID < catalog.FirstUserOID {
			continue
		}
		named := &pgoutput.Type{OID: c.TypeOID, Name: c.Type.Base().Name}
		if base := p.catalog.Object(c.Type.Base().OID); base != nil {
			named.Schema = p.catalog.NameOf(base.Head().Parent)
		}
		if err := p.send(named); err != nil {
			return err
		}
	}
	return p.send(m)
}

// Truncate implements Sink.
func (p *publisher) Truncate(tables []*catalog.Relation, before *catalog.Snapshot) error {
	return eachTruncation(tables, before, func(tables []*catalog.Relation, restart bool) error { return p.truncate(tables, before, restart) })
}

// truncate names a table whose partitions go by its name only if all are truncated that it had before, and still has.
func (p *publisher) truncate(tables []*catalog.Relation, before *catalog.Snapshot, restart bool) error {
	m := pgoutput.Truncate{Restart: restart}
	spared := func(r *catalog.Relation) bool {
		was := before.RelationByOID(r.OID)
		return r.Partitioning == nil && was != nil && was.Partition != nil && !slices.Contains(tables, r)
	}
	for _, r := range tables {
		o, err := p.outletOf(r)
		if err != nil {
			return err
		}
		if _, published := o.filters[catalog.OnTruncate]; !published || slices.Contains(m.Relations, o.as.OID) || slices.ContainsFunc(p.catalog.WithPartitions(o.as), spared) {
			continue
		}
		if err := p.describe(o); err != nil {
			return err
		}
		m.Relations = append(m.Relations, o.as.OID)
	}
	if m.Relations == nil {
		return nil
	}
	return p.send(&m)
}

func (p *publisher) send(m pgoutput.Message) error {
	if !p.begun {
		p.begun = true
		if err := p.send(&pgoutput.Begin{LSN: types.LSN(p.at), Time: Time(p.at), XID: xidOf(p.at)}); err != nil {
			return err
		}
	}
	p.message = pgoutput.Append(p.message[:0], m)
	return p.Send(types.LSN(p.at), xidOf(p.at), p.message)
}

// Commit implements Sink.
func (p *publisher) Commit() error {
	if !p.begun {
		return nil
	}
	p.message = pgoutput.Append(p.message[:0], &pgoutput.Commit{LSN: types.LSN(p.at), End: After(p.at), Time: Time(p.at)})
	return p.end(p.at, p.message)
}

func newPublisher(out Output, options map[string]string) (Sink, error) {
	p := &publisher{Output: out}
	return p, p.configure(options)
}

// configure takes the options of pgoutput. Those for transactions that are open or prepared, and for
// messages, ask for nothing that there is.
func (p *publisher) configure(options map[string]string) error {
	view := p.Session.View
	database := view.Database().OID
	for name, value := range options {
		valid := true
		switch name {
		case "proto_version":
			if !slices.Contains([]string{"1", "2", "3", "4"}, value) {
				return pgerr.New(pgerr.FeatureNotSupported, "client sent proto_version=%s but server only supports protocols 1 to 4", value)
			}
		case "publication_names":
			p.names, valid = splitNames(value)
		case "binary":
			p.binary, valid = types.ParseBool(value)
		case "messages", "two_phase", "streaming":
			_, valid = types.ParseBool(value)
			valid = valid || name == "streaming" && value == "parallel"
		case "origin":
			if valid = value == "any" || value == "none"; value == "none" && len(view.Subscriptions(database)) > 0 {
				return pgerr.Unsupported("origin = none from a database that has subscriptions").WithDetail("The history does not say which changes they made.")
			}
		default:
			return pgerr.New(pgerr.InvalidParameterValue, "unrecognized pgoutput option: %s", name)
		}
		if !valid {
			return pgerr.New(pgerr.InvalidParameterValue, "invalid value for pgoutput option %q: %q", name, value)
		}
	}
	for _, name := range []string{"proto_version", "publication_names"} {
		if options[name] == "" {
			return pgerr.New(pgerr.InvalidParameterValue, "option %q missing", name)
		}
	}
	for _, name := range p.names {
		if view.Lookup(catalog.Publications, database, name) == 0 {
			return pgerr.New(pgerr.UndefinedObject, "publication %q does not exist", name)
		}
	}
	return nil
}
