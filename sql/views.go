package sql

import (
	"maps"
	"slices"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/settings"
	"github.com/spandreldb/spandrel/sql/sysview"
	"github.com/spandreldb/spandrel/sql/types"
)

// firstViewOID is that of the first of sessionViews. The others follow.
const firstViewOID = 12900

// sessionViews are the system views that show sessions, rather than the catalog.
var sessionViews = []struct {
	name, columns string
	rows          func(s *Session) ([][]types.Value, error)
}{
	{"pg_settings", "name text, setting text, unit text, category text, short_desc text, extra_desc text, context text, vartype text, " +
		"source text, min_val text, max_val text, enumvals text[], boot_val text, reset_val text, sourcefile text, sourceline int4, pending_restart bool",
		(*Session).settingRows},
	{"pg_prepared_statements", "name text, statement text, prepare_time timestamptz, parameter_types regtype[], result_types regtype[], " +
		"from_sql bool, generic_plans int8, custom_plans int8",
		(*Session).preparedRows},
	{"pg_cursors", "name text, statement text, is_holdable bool, is_binary bool, is_scrollable bool, creation_time timestamptz",
		(*Session).cursorRows},
	{"pg_stat_activity", "datid oid, datname name, pid int4, leader_pid int4, usesysid oid, usename name, application_name text, " +
		"client_addr inet, client_hostname text, client_port int4, backend_start timestamptz, xact_start timestamptz, query_start timestamptz, " +
		"state_change timestamptz, wait_event_type text, wait_event text, state text, backend_xid xid, backend_xmin xid, query_id int8, " +
		"query text, backend_type text",
		(*Session).activityRows},
	{"pg_locks", "locktype text, database oid, relation oid, page int4, tuple int2, virtualxid text, transactionid xid, classid oid, objid oid, " +
		"objsubid int2, virtualtransaction text, pid int4, mode text, granted bool, fastpath bool, waitstart timestamptz",
		(*Session).lockRows},
	{"pg_stat_progress_create_index", "pid int4, datid oid, datname name, relid oid, index_relid oid, command text, phase text, lockers_total int8, " +
		"lockers_done int8, current_locker_pid int8, blocks_total int8, blocks_done int8, tuples_total int8, tuples_done int8, partitions_total int8, partitions_done int8",
		progressRows(indexProgress)},
	{"pg_stat_progress_copy", "pid int4, datid oid, datname name, relid oid, command text, type text, bytes_processed int8, bytes_total int8, " +
		"tuples_processed int8, tuples_excluded int8, tuples_skipped int8",
		progressRows(copyProgress)},
	{"spandrel.schema_changes", "pid int4, datid oid, datname name, relid oid, index_name name, phase text, rows_done int8, rows_total int8, query text",
		progressRows(schemaProgress)},
	{"pg_stat_statements", statementColumns, (*Session).statementRows},
	{"pg_replication_slots", slotColumns, (*Session).slotRows},
	{"pg_stat_replication", senderColumns, (*Session).senderRows},
	{"pg_subscription_rel", "srsubid oid, srrelid oid, srsubstate char, srsublsn pg_lsn", subscriptionRows(subscribedTableRows)},
	{"pg_stat_subscription", workerColumns, subscriptionRows(workerRows)},
	{"pg_stat_subscription_stats", failureColumns, subscriptionRows(failureRows)},
	{"spandrel.throughput", throughputColumns, (*Session).throughputRows},
}

func systemRelations() []*catalog.Relation {
	relations := slices.Clone(sysview.Relations())
	for i, view := range sessionViews {
		r := sysview.Define(firstViewOID+catalog.OID(i), view.name, view.columns)
		if r.Name == "pg_subscription_rel" {
			r.Kind = catalog.KindTable // as in PostgreSQL
		}
		relations = append(relations, r)
	}
	return relations
}

// Sysview returns what the functions on the catalog need of a session.
func (s *Session) Sysview() *sysview.Session { return s.sysview }

func (s *Session) virtualRows(r *catalog.Relation, column int, key types.Value) ([][]types.Value, error) {
	if i := int(r.OID) - firstViewOID; i >= 0 && i < len(sessionViews) {
		return sessionViews[i].rows(s)
	}
	return s.sysview.Rows(s.Context(), r, column, key)
}

func textOrNull(text string) types.Value {
	if text == "" {
		return types.Null
	}
	return types.NewText(text)
}

func intOrNull(n int64) types.Value {
	if n == 0 {
		return types.Null
	}
	return types.NewInt(n)
}

func listOf[T any](items []T, value func(T) types.Value) types.Value {
	values := make([]types.Value, len(items))
	for i, item := range items {
		values[i] = value(item)
	}
	return types.NewList(values)
}

func (s *Session) settingRows() (rows [][]types.Value, _ error) {
	for _, setting := range settings.All() {
		value, reset := s.settings.Get(setting), s.settings.ResetValue(setting)
		source := "default"
		if value != reset {
			source = "session"
		} else if value != setting.Default {
			source = "client"
		}
		var low, high, options types.Value
		switch setting.Kind {
		case settings.Integer, settings.Real:
			low, high = types.NewText(setting.FormatNumber(setting.Min)), types.NewText(setting.FormatNumber(setting.Max))
		case settings.Enum:
			options = listOf(setting.Options, types.NewText)
		}
		rows = append(rows, []types.Value{
			types.NewText(setting.Name), types.NewText(value), textOrNull(setting.Unit), types.Null, types.Null, types.Null,
			types.NewText(string(setting.Context)), types.NewText(string(setting.Kind)), types.NewText(source), low, high, options,
			types.NewText(setting.Default), types.NewText(reset), types.Null, types.Null, types.NewBool(false),
		})
	}
	return rows, nil
}

func (s *Session) preparedRows() (rows [][]types.Value, _ error) {
	regtype := func(t *types.Type) types.Value { return types.NewOID(t.OID) }
	for _, name := range slices.Sorted(maps.Keys(s.prepared.named)) {
		p, results := s.prepared.named[name], types.Null
		if p.promised != nil && p.promised.ReturnsRows {
			results = listOf(columnTypes(p.promised.Columns), regtype)
		}
		rows = append(rows, []types.Value{
			types.NewText(name), types.NewText(p.statement.Text), types.NewInt(p.created), listOf(p.params, regtype), results,
			types.NewBool(p.fromSQL), types.Null, types.Null,
		})
	}
	return rows, nil
}

func (s *Session) cursorRows() (rows [][]types.Value, _ error) {
	for _, name := range slices.Sorted(maps.Keys(s.portals.named)) {
		p := s.portals.named[name]
		rows = append(rows, []types.Value{
			types.NewText(name), types.NewText(p.statement.Text),
			types.NewBool(p.holdable), types.NewBool(p.binary), types.NewBool(p.scroll), intOrNull(p.cursor.created),
		})
	}
	return rows, nil
}
