package sysview

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/deparse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

const pgPublication, pgPublicationRel, pgPublicationNamespace, pgSubscription = 6104, 6106, 6237, 6100

// publicationSources declares the catalogs of publications and subscriptions.
func publicationSources() []source {
	perPublication := func(add func(*output, *catalog.Publication)) func(*output) {
		return func(o *output) {
			for _, p := range o.view.Publications(o.view.Database().OID) {
				add(o, p)
			}
		}
	}
	return []source{
		{oid: pgPublication, name: "pg_publication", rows: perPublication(func(o *output, p *catalog.Publication) {
			has := func(e catalog.Event) types.Value { return boolean(p.Events&e != 0) }
			o.add(oid(p.OID), text(p.Name), oid(p.Owner), boolean(p.AllTables),
				has(catalog.OnInsert), has(catalog.OnUpdate), has(catalog.OnDelete), has(catalog.OnTruncate), boolean(p.ViaRoot))
		}), columns: "oid oid, pubname, pubowner oid, puballtables bool, pubinsert bool, pubupdate bool, pubdelete bool, pubtruncate bool, pubviaroot bool"},
		{oid: pgPublicationNamespace, name: "pg_publication_namespace", rows: perPublication(func(o *output, p *catalog.Publication) {
			for _, s := range p.Schemas {
				o.add(oid(s.OID), oid(p.OID), oid(s.Schema))
			}
		}), columns: "oid oid, pnpubid oid, pnnspid oid"},
		{oid: pgPublicationRel, name: "pg_publication_rel", rows: perPublication(func(o *output, p *catalog.Publication) {
			for _, t := range p.Tables {
				o.add(oid(t.OID), oid(p.OID), oid(t.Table), tree(deparse.RowFilter, 0, t.Filter), when(t.Columns != nil, vector(t.Columns, integer)))
			}
		}), columns: "oid oid, prpubid oid, prrelid oid, prqual pg_node_tree, prattrs int2vector"},
		{name: "pg_publication_tables", rows: perPublication(func(o *output, p *catalog.Publication) {
			for _, route := range o.routes(p) {
				r := route.As
				d := o.describer(o.ctx, r, false)
				names := array(route.Columns, func(num int) types.Value { return text(r.Columns[num-1].Name) })
				o.add(text(p.Name), o.nameOf(r.Parent), text(r.Name), names, o.must(d.done(d.condition(deparse.RowFilter, route.Filter))))
			}
		}), columns: "pubname, schemaname, tablename, attnames name[], rowfilter text"},
		{oid: pgSubscription, name: "pg_subscription", rows: subscriptionRows, columns: `oid oid, subdbid oid, subskiplsn pg_lsn, subname, subowner oid,
			subenabled bool, subbinary bool, substream char, subtwophasestate char = d, subdisableonerr bool, subpasswordrequired bool,
			subrunasowner bool, subfailover bool = f, subconninfo text, subslotname, subsynccommit text, subpublications text[], suborigin text`},
	}
}

func subscriptionRows(o *output) {
	for _, d := range o.databases() {
		for _, s := range o.view.Subscriptions(d.OID) {
			o.add(oid(s.OID), oid(d.OID), types.NewLSN(types.LSN(s.Skip)), text(s.Name), oid(s.Owner), boolean(s.Enabled), boolean(s.Binary), integer(s.Streaming),
				boolean(s.DisableOnError), boolean(s.PasswordRequired), boolean(s.RunAsOwner), when(o.view.IsSuperuser(o.view.User()), text(s.Connection)),
				optional(s.Slot), text(s.SynchronousCommit), array(s.Publications, text), text(s.Origin))
		}
	}
}

// routes lists the tables as which p publishes, with their columns spelled out.
func (s *Session) routes(p *catalog.Publication) (routes []catalog.Route) {
	seen := map[*catalog.Relation]bool{}
	for _, r := range s.view.PublishedTables(p) {
		if route, _ := s.view.Route(p, r); !seen[route.As] {
			route.Columns = each(route.Published(), func(c *catalog.Column) int { return c.Num })
			routes, seen[route.As] = append(routes, route), true
		}
	}
	return routes
}

func declarePublications(d declarer) {
	d.set("pg_get_publication_tables(variadic pubname text[]) setof (pubid oid, relid oid, attrs int2vector, qual pg_node_tree) stable", publicationTables)
	d.lookup("pg_relation_is_publishable(regclass) bool", func(c call) types.Value {
		r := c.view.RelationByOID(c.args[0].OID())
		return when(r != nil, boolean(r != nil && r.Publishable()))
	})
}

func publicationTables(c call) (rows [][]types.Value, _ error) {
	listed := map[catalog.OID]bool{}
	for _, name := range c.args[0].Array().Elems {
		p := catalog.Get[*catalog.Publication](c.view.Snapshot, c.view.Lookup(catalog.Publications, c.view.Database().OID, name.Text()))
		if p == nil {
			return nil, pgerr.New(pgerr.UndefinedObject, "publication %q does not exist", name.Text())
		}
		for _, route := range c.routes(p) {
			rows = append(rows, []types.Value{oid(p.OID), oid(route.As.OID), vector(route.Columns, integer), tree(deparse.RowFilter, 0, route.Filter)})
			listed[route.As.OID] = true
		}
	}
	// A partition that one publication carries as a table above it must not be copied twice.
	return slices.DeleteFunc(rows, func(row []types.Value) bool {
		return slices.ContainsFunc(c.view.Lineage(c.view.RelationByOID(row[1].OID()))[1:], func(r *catalog.Relation) bool { return listed[r.OID] })
	}), nil
}

// publicationClass is classOf for a publication and its entries.
func publicationClass(p *catalog.Publication, id catalog.OID) catalog.OID {
	switch {
	case id == p.OID:
		return pgPublication
	case slices.ContainsFunc(p.Tables, func(t *catalog.PublishedTable) bool { return t.OID == id }):
		return pgPublicationRel
	}
	return pgPublicationNamespace
}
