package sql

import (
	"maps"
	"slices"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/monitor"
	"github.com/spandreldb/spandrel/sql/settings"
	"github.com/spandreldb/spandrel/sql/sysview"
	"github.com/spandreldb/spandrel/sql/types"
)

// firstViewOID is that of the first of sessionViews. The others follow, and then monitor.Views.
const firstViewOID = 12900

// sessionViews are the system views that show a session's own state.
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
}

func systemRelations() []*catalog.Relation {
	relations := slices.Clone(sysview.Relations())
	for i, view := range sessionViews {
		relations = append(relations, sysview.Define(firstViewOID+catalog.OID(i), view.name, view.columns))
	}
	for i, view := range monitor.Views {
		r := sysview.Define(firstViewOID+catalog.OID(len(sessionViews)+i), view.Name, view.Columns)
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
	if i := int(r.OID) - firstViewOID - len(sessionViews); i >= 0 && i < len(monitor.Views) {
		return monitor.Views[i].Rows(monitor.Observer{Ctx: s.Context(), View: s.view, DB: s.engine.db, Usage: s.engine.usage, Census: s.census})
	}
	return s.sysview.Rows(s.Context(), r, column, key)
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
			options = types.ListOf(setting.Options, types.NewText)
		}
		rows = append(rows, []types.Value{
			types.NewText(setting.Name), types.NewText(value), types.TextOrNull(setting.Unit), types.Null, types.Null, types.Null,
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
			results = types.ListOf(columnTypes(p.promised.Columns), regtype)
		}
		rows = append(rows, []types.Value{
			types.NewText(name), types.NewText(p.statement.Text), types.NewInt(p.created), types.ListOf(p.params, regtype), results,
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
			types.NewBool(p.holdable), types.NewBool(p.binary), types.NewBool(p.scroll), types.IntOrNull(p.cursor.created),
		})
	}
	return rows, nil
}
