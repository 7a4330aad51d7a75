package sysview

import (
	"cmp"
	"slices"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/deparse"
	"github.com/spandreldb/spandrel/sql/types"
)

// viewSources declares the views of pg_catalog.
func viewSources() []source {
	const userColumns = "usename, usesysid oid, usecreatedb bool, usesuper bool, userepl bool, usebypassrls bool, passwd text, valuntil timestamptz, useconfig text[]"
	users := func(password func(*catalog.Role) types.Value) func(*output) {
		return func(o *output) {
			for _, r := range o.roles() {
				if r.Login {
					o.add(text(r.Name), oid(r.OID), boolean(r.CreateDB), boolean(r.Superuser), boolean(r.Replication), boolean(r.BypassRLS),
						password(r), validUntil(r), settingsArray(r.Settings, 0))
				}
			}
		}
	}
	return []source{
		{name: "pg_user", columns: userColumns, rows: users(func(*catalog.Role) types.Value { return text("********") })},
		{name: "pg_shadow", columns: userColumns, private: true, rows: users(func(r *catalog.Role) types.Value { return optional(r.Verifier) })},
		{name: "pg_group", columns: "groname, grosysid oid, grolist oid[]", rows: groupRows},
		{name: "pg_tables", rows: perRelation(func(o *output, r *catalog.Relation) {
			if r.IsTable() {
				o.add(o.nameOf(r.Parent), text(r.Name), o.nameOf(r.Owner), boolean(len(r.Indexes) > 0), boolean(len(r.Triggers) > 0), boolean(r.RowSecurity))
			}
		}), columns: "schemaname, *tablename, tableowner, tablespace name = null, hasindexes bool, hasrules bool = f, hastriggers bool, rowsecurity bool"},
		{name: "pg_views", columns: "schemaname, *viewname, viewowner, definition text", rows: perRelation(func(o *output, r *catalog.Relation) {
			if r.Kind == catalog.KindView {
				o.add(o.nameOf(r.Parent), text(r.Name), o.nameOf(r.Owner), o.must(o.viewDefinition(o.ctx, r, false)))
			}
		})},
		{name: "pg_matviews", rows: perRelation(func(o *output, r *catalog.Relation) {
			if r.Kind == catalog.KindMaterializedView {
				o.add(o.nameOf(r.Parent), text(r.Name), o.nameOf(r.Owner), boolean(len(r.Indexes) > 0), boolean(!r.Unpopulated), o.must(o.viewDefinition(o.ctx, r, false)))
			}
		}), columns: "schemaname, matviewname, matviewowner, tablespace name = null, hasindexes bool, ispopulated bool, definition text"},
		{name: "pg_indexes", columns: "schemaname, *tablename, *indexname, tablespace name = null, indexdef text", rows: perRelation(func(o *output, r *catalog.Relation) {
			for _, x := range r.Indexes {
				d := o.describer(o.ctx, r, false)
				o.add(o.nameOf(r.Parent), text(r.Name), text(x.Name), o.must(d.done(d.index(x))))
			}
		})},
		{name: "pg_sequences", live: true, rows: perRelation(sequenceRows), columns: `schemaname, *sequencename, sequenceowner, data_type regtype,
			start_value int8, min_value int8, max_value int8, increment_by int8, cycle bool, cache_size int8, last_value int8`},
		{name: "pg_policies", rows: perRelation(policyRows),
			columns: "schemaname, tablename, policyname, permissive text, roles name[], cmd text, qual text, with_check text"},
	}
}

func groupRows(o *output) {
	for _, group := range o.roles() {
		if group.Login {
			continue
		}
		members := slices.DeleteFunc(o.roles(), func(r *catalog.Role) bool {
			return !slices.ContainsFunc(r.MemberOf, func(m catalog.Membership) bool { return m.Role == group.OID })
		})
		o.add(text(group.Name), oid(group.OID), types.NewList(each(members, func(r *catalog.Role) types.Value { return oid(r.OID) })))
	}
}

func sequenceRows(o *output, r *catalog.Relation) {
	q := r.Sequence
	if q == nil {
		return
	}
	last, err := o.lastValue(o.ctx, r)
	o.fail(err)
	o.add(o.nameOf(r.Parent), text(r.Name), o.nameOf(r.Owner), oid(q.TypeOID), integer(q.Start), integer(q.Min), integer(q.Max),
		integer(q.Increment), boolean(q.Cycle), integer(q.Cache), last)
}

func policyRows(o *output, r *catalog.Relation) {
	for _, p := range r.Policies {
		d := o.describer(o.ctx, r, false)
		roles := array(p.Roles, func(role catalog.OID) types.Value { return text(cmp.Or(o.view.NameOf(role), "public")) })
		command := map[byte]string{'r': "SELECT", 'a': "INSERT", 'w': "UPDATE", 'd': "DELETE", '*': "ALL"}[p.Command]
		o.add(o.nameOf(r.Parent), text(r.Name), text(p.Name), text(choose(p.Restrictive, "RESTRICTIVE", "PERMISSIVE")), roles, text(command),
			o.must(d.done(d.condition(deparse.Policy, p.Using))), o.must(d.done(d.condition(deparse.Policy, p.WithCheck))))
	}
}

// emptySources declares the catalogs of what Spandrel does not have. Clients read them all the same.
func emptySources() []source {
	return []source{
		{oid: 2602, name: "pg_amop", columns: "oid oid, amopfamily oid, amoplefttype oid, amoprighttype oid, amopstrategy int2, amoppurpose char, amopopr oid, amopmethod oid, amopsortfamily oid"},
		{oid: 2603, name: "pg_amproc", columns: "oid oid, amprocfamily oid, amproclefttype oid, amprocrighttype oid, amprocnum int2, amproc regproc"},
		{oid: 2607, name: "pg_conversion", columns: "oid oid, conname, connamespace oid, conowner oid, conforencoding int4, contoencoding int4, conproc regproc, condefault bool"},
		{oid: 3466, name: "pg_event_trigger", columns: "oid oid, evtname, evtevent, evtowner oid, evtfoid oid, evtenabled char, evttags text[]"},
		{oid: 2613, name: "pg_largeobject", columns: "loid oid, pageno int4, data bytea"},
		{oid: 2995, name: "pg_largeobject_metadata", columns: "oid oid, lomowner oid, lomacl aclitem[]"},
		{oid: 6243, name: "pg_parameter_acl", columns: "oid oid, parname text, paracl aclitem[]"},
		{oid: 6000, name: "pg_replication_origin", columns: "roident oid, roname text"},
		{oid: 3596, name: "pg_seclabel", columns: "objoid oid, classoid oid, objsubid int4, provider text, label text"},
		{oid: 3592, name: "pg_shseclabel", columns: "objoid oid, classoid oid, provider text, label text"},
		{oid: 2619, name: "pg_statistic", private: true, columns: "starelid oid, staattnum int2, stainherit bool, stanullfrac float4, stawidth int4, stadistinct float4"},
		{oid: 3429, name: "pg_statistic_ext_data", private: true, columns: "stxoid oid, stxdinherit bool"},
		{oid: 3381, name: "pg_statistic_ext", columns: "oid oid, stxrelid oid, stxname, stxnamespace oid, stxowner oid, stxkeys int2vector, stxstattarget int2, stxkind char[], stxexprs pg_node_tree"},
		{oid: 3576, name: "pg_transform", columns: "oid oid, trftype oid, trflang oid, trffromsql regproc, trftosql regproc"},
		{oid: 3764, name: "pg_ts_template", columns: "oid oid, tmplname, tmplnamespace oid, tmplinit regproc, tmpllexize regproc"},
		{name: "pg_prepared_xacts", columns: "transaction xid, gid text, prepared timestamptz, owner, database"},
		{name: "pg_stat_progress_vacuum", columns: `pid int4, datid oid, datname, relid oid, phase text, heap_blks_total int8, heap_blks_scanned int8,
			heap_blks_vacuumed int8, index_vacuum_count int8`},
		{name: "pg_rules", columns: "schemaname, tablename, rulename, definition text"},
		{name: "pg_seclabels", columns: "objoid oid, classoid oid, objsubid int4, objtype text, objnamespace oid, objname text, provider text, label text"},
		{name: "pg_stats", columns: `schemaname, tablename, attname, inherited bool, null_frac float4, avg_width int4, n_distinct float4,
			most_common_vals text[], most_common_freqs float4[], histogram_bounds text[], correlation float4, most_common_elems text[],
			most_common_elem_freqs float4[], elem_count_histogram float4[], range_length_histogram text[], range_empty_frac float4,
			range_bounds_histogram text[]`},
	}
}
