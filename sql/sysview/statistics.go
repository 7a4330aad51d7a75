package sysview

import (
	"strings"

	"github.com/spandreldb/spandrel/sql/catalog"
)

// unknown declares columns for what Spandrel does not count. They are NULL, which no one can take for a measurement.
func unknown(typ, names string) string {
	return ", " + strings.Join(each(strings.Fields(names), func(name string) string { return name + " " + typ + " = null" }), ", ")
}

// statisticsSources declares the views of pg_stat, which tools also read for their lists of tables and indexes.
func statisticsSources() []source {
	const table, index = "*relid oid, schemaname, *relname", "*relid oid, *indexrelid oid, schemaname, *relname, *indexrelname"
	perStored := func(add func(*output, *catalog.Relation)) func(*output) {
		return perRelation(func(o *output, r *catalog.Relation) {
			if !r.Virtual && (r.IsTable() || r.Storage != 0) {
				add(o, r)
			}
		})
	}
	indexes := perStored(func(o *output, r *catalog.Relation) {
		for _, x := range r.Indexes {
			o.add(oid(r.OID), oid(x.OID), o.nameOf(r.Parent), text(r.Name), text(x.Name))
		}
	})
	sources := []source{{name: "pg_stat_database", rows: func(o *output) {
		for _, d := range o.databases() {
			o.add(oid(d.OID), text(d.Name))
		}
	}, columns: "datid oid, datname" + unknown("int4", "numbackends") + unknown("int8", `xact_commit xact_rollback blks_read blks_hit tup_returned
		tup_fetched tup_inserted tup_updated tup_deleted conflicts temp_files temp_bytes deadlocks`) + unknown("timestamptz", "stats_reset")}}
	for _, scope := range []string{"all", "user"} {
		sources = append(sources,
			source{name: "pg_stat_" + scope + "_tables", live: true, rows: perStored(func(o *output, r *catalog.Relation) {
				o.add(oid(r.OID), o.nameOf(r.Parent), text(r.Name), integer(r.KnownRows()))
			}), columns: table + unknown("int8", "seq_scan") + unknown("timestamptz", "last_seq_scan") + unknown("int8", "seq_tup_read idx_scan") +
				unknown("timestamptz", "last_idx_scan") + unknown("int8", "idx_tup_fetch n_tup_ins n_tup_upd n_tup_del n_tup_hot_upd n_tup_newpage_upd") +
				", n_live_tup int8" + unknown("int8", "n_dead_tup n_mod_since_analyze n_ins_since_vacuum") +
				unknown("timestamptz", "last_vacuum last_autovacuum last_analyze last_autoanalyze") +
				unknown("int8", "vacuum_count autovacuum_count analyze_count autoanalyze_count")},
			source{name: "pg_statio_" + scope + "_tables", rows: perStored(func(o *output, r *catalog.Relation) { o.add(oid(r.OID), o.nameOf(r.Parent), text(r.Name)) }),
				columns: table + unknown("int8", "heap_blks_read heap_blks_hit idx_blks_read idx_blks_hit toast_blks_read toast_blks_hit tidx_blks_read tidx_blks_hit")},
			source{name: "pg_stat_" + scope + "_indexes", rows: indexes,
				columns: index + unknown("int8", "idx_scan") + unknown("timestamptz", "last_idx_scan") + unknown("int8", "idx_tup_read idx_tup_fetch")},
			source{name: "pg_statio_" + scope + "_indexes", rows: indexes, columns: index + unknown("int8", "idx_blks_read idx_blks_hit")})
	}
	return sources
}
