package sysview

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/deparse"
	"github.com/spandreldb/spandrel/sql/types"
)

func typeSources() []source {
	return []source{
		{oid: pgType, name: "pg_type", rows: typeRows, columns: `*oid oid, typname, typnamespace oid, typowner oid, typlen int2, typbyval bool,
			typtype char, typcategory char, typispreferred bool, typisdefined bool = t, typdelim char, typrelid oid, typsubscript regproc,
			typelem oid, typarray oid, typinput regproc, typoutput regproc, typreceive regproc, typsend regproc, typmodin regproc = -,
			typmodout regproc = -, typanalyze regproc = -, typalign char, typstorage char, typnotnull bool, typbasetype oid, typtypmod int4,
			typndims int4 = 0, typcollation oid, typdefaultbin pg_node_tree, typdefault text, typacl aclitem[]`},
		{oid: 3501, name: "pg_enum", columns: "oid oid, *enumtypid oid, enumsortorder float4, enumlabel", rows: func(o *output) {
			for _, t := range o.types() {
				for _, l := range t.Labels {
					o.add(oid(l.OID), oid(t.OID), types.NewFloat(float64(l.Order)), text(l.Name))
				}
			}
		}},
		{oid: 3541, name: "pg_range", rows: rangeTypeRows,
			columns: "rngtypid oid, rngsubtype oid, rngmultitypid oid, rngcollation oid, rngsubopc oid, rngcanonical regproc = -, rngsubdiff regproc"},
		{oid: 3456, name: "pg_collation", rows: func(o *output) {
			for _, c := range types.Collations() {
				locale, icu := strings.CutSuffix(c.Name, "-x-icu")
				provider := choose(c == types.DefaultCollation, 'd', choose(icu, 'i', 'c'))
				o.add(oid(c.OID), text(c.Name), integer(provider), when(provider == 'c', text(locale)), when(provider == 'c', text(locale)), when(icu, text(locale)))
			}
		}, columns: `oid oid, collname, collnamespace oid = 11, collowner oid = 10, collprovider char, collisdeterministic bool = t,
			collencoding int4 = -1, collcollate text, collctype text, colllocale text, collicurules text = null, collversion text = null`},
		{oid: 2605, name: "pg_cast", columns: "oid oid, castsource oid, casttarget oid, castfunc oid, castcontext char, castmethod char", rows: castRows},
		{oid: 2601, name: "pg_am", columns: "oid oid, amname, amhandler regproc = -, amtype char", rows: func(o *output) {
			for _, name := range slices.Sorted(maps.Keys(accessMethods)) {
				o.add(oid(accessMethods[name]), text(name), integer(choose(name == "heap", 't', 'i')))
			}
		}},
		{oid: 2616, name: "pg_opclass", rows: func(o *output) {
			for _, c := range catalog.Opclasses() {
				o.add(oid(c.OID), oid(accessMethods[c.Method]), text(c.Name), oid(c.OID), oid(c.Type.OID), boolean(c.Default))
			}
		}, columns: "oid oid, opcmethod oid, opcname, opcnamespace oid = 11, opcowner oid = 10, opcfamily oid, opcintype oid, opcdefault bool, opckeytype oid = 0"},
		{oid: 2753, name: "pg_opfamily", columns: "oid oid, opfmethod oid, opfname, opfnamespace oid = 11, opfowner oid = 10", rows: func(o *output) {
			for _, c := range catalog.Opclasses() {
				o.add(oid(c.OID), oid(accessMethods[c.Method]), text(c.Name))
			}
		}},
	}
}

func rangeTypeRows(o *output) {
	add := func(t *types.Type, collation string, difference catalog.Step) {
		class, err := catalog.FindOpclass("btree", "", t.Subtype)
		if difference.Builtin != "" {
			difference.OID = o.sql.Functions.Named(difference.Builtin)[0].OID
		}
		o.add(oid(t.OID), oid(t.Subtype.OID), typeOID(t.Multirange), collationOID(cmp.Or(types.CollationByName(collation), t.Subtype.Collation)),
			when(err == nil, oid(class.OID)), oid(difference.OID))
	}
	for _, t := range types.All() {
		if t.Kind == types.KindRange {
			add(t, "", catalog.Step{})
		}
	}
	for _, t := range o.types() {
		if t.Kind == catalog.Range {
			add(t.Type, t.Collation, t.Difference)
		}
	}
}

func castRows(o *output) {
	const firstOID = 10000
	for i, c := range o.sql.Functions.Casts() {
		var function catalog.OID
		if c.Proc != nil {
			function = c.Proc.OID
		}
		context := map[builtin.CastContext]rune{builtin.Implicit: 'i', builtin.Assignment: 'a', builtin.Explicit: 'e'}[c.Context]
		o.add(integer(firstOID+i), oid(c.From.OID), oid(c.To.OID), oid(function), integer(context), integer(choose(function == 0, 'b', 'f')))
	}
}

// physical returns how PostgreSQL would lay a type out, which its length decides for nearly all.
func physical(t *types.Type) (byValue bool, align, storage byte) {
	switch t.Len {
	case 1, 2, 4, 8:
		return true, map[int16]byte{1: 'c', 2: 's', 4: 'i', 8: 'd'}[t.Len], 'p'
	case -1:
		return false, 'i', choose[byte](t.Base() == types.Numeric || t.Category == types.CategoryNetwork, 'm', 'x')
	}
	return false, choose[byte](t.Category == types.CategoryDateTime || t.Category == types.CategoryTimespan, 'd', 'c'), 'p'
}

// ioStem returns what the names of a type's input and output functions begin with.
// Drivers tell arrays, enums and the rest apart by those names.
func ioStem(t *types.Type) string {
	stems := map[types.Kind]string{
		types.KindComposite: "record_", types.KindDomain: "domain_", types.KindEnum: "enum_", types.KindRange: "range_", types.KindMultirange: "multirange_",
	}
	const underscored = " date time timetz timestamp timestamptz interval numeric uuid json jsonb jsonpath inet cidr bit varbit macaddr pg_node_tree "
	switch {
	case stems[t.Kind] != "":
		return stems[t.Kind]
	case strings.HasPrefix(t.Name, "_"):
		return "array_"
	case t == types.Money:
		return "cash_"
	case t.Kind == types.KindPseudo || strings.Contains(underscored, " "+t.Name+" "):
		return t.Name + "_"
	}
	return t.Name
}

const firstSupportOID = 7000

// supportFunctions lists the names that pg_type gives for reading and writing values, and pg_trigger for enforcing constraints. They cannot be called.
var supportFunctions = sync.OnceValue(func() []string {
	names := []string{"array_subscript_handler", "unique_key_recheck", "RI_FKey_check_ins", "RI_FKey_check_upd"}
	for _, action := range []catalog.Action{catalog.Cascade, catalog.Restrict, catalog.SetNull, catalog.SetDefault, catalog.NoAction} {
		names = append(names, actionFunction(action, "del"), actionFunction(action, "upd"))
	}
	stems := append(each(types.All(), ioStem), "domain_", "enum_", "range_", "multirange_")
	for _, stem := range stems {
		names = append(names, stem+"in", stem+"out", stem+"recv", stem+"send")
	}
	slices.Sort(names)
	return slices.Compact(names)
})

func supportOID(name string) catalog.OID {
	if i, found := slices.BinarySearch(supportFunctions(), name); found {
		return catalog.OID(firstSupportOID + i)
	}
	return 0
}

func typeOID(t *types.Type) types.Value {
	if t == nil {
		return oid(0)
	}
	return oid(t.OID)
}

func typeRows(o *output) {
	add := func(t *types.Type, h *catalog.Header, relation catalog.OID, domain *catalog.Type) {
		byValue, align, storage := physical(t)
		in, out, fallback := ioStem(t), ioStem(t.Base()), null
		if domain == nil {
			domain = &catalog.Type{Typmod: types.NoTypmod}
		} else if domain.Default != nil {
			fallback = text(domain.Default.SQL)
		}
		o.add(oid(t.OID), text(t.Name), oid(h.Parent), oid(h.Owner), integer(t.Len), boolean(byValue), integer(t.Kind), integer(t.Category),
			boolean(t.Preferred), integer(','), oid(relation), oid(choose(t.Elem != nil, supportOID("array_subscript_handler"), 0)), typeOID(t.Elem), typeOID(t.Array),
			oid(supportOID(in+"in")), oid(supportOID(out+"out")), oid(supportOID(in+"recv")), oid(supportOID(out+"send")), integer(align), integer(storage),
			boolean(domain.NotNull()), oid(domain.BaseOID), integer(domain.Typmod), collationOID(t.Collation),
			tree(deparse.Default, domain.BaseOID, domain.Default), fallback, o.acl(h.ACL))
	}
	withArray := func(t *types.Type, h catalog.Header, relation catalog.OID, domain *catalog.Type) {
		add(t, &h, relation, domain)
		h.ACL = nil
		add(t.Array, &h, 0, nil)
	}
	for _, t := range types.All() {
		if o.wants(t.OID) {
			add(t, &catalog.Header{Parent: catalog.PgCatalog, Owner: catalog.PostgresRole}, 0, nil)
		}
	}
	for _, t := range o.types() {
		withArray(t.Type, t.Header, 0, choose(t.Kind == catalog.Domain, t, nil))
	}
	for _, r := range o.relations() {
		if h := r.Header; r.RowTypeOID != 0 {
			h.ACL = choose(r.Kind == catalog.KindComposite, h.ACL, nil)
			withArray(r.RowType, h, r.OID, nil)
		}
	}
}
