package sysview

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/builtin/extension"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/deparse"
	"github.com/spandreldb/spandrel/sql/types"
)

func routineSources() []source {
	return []source{
		{oid: pgProc, name: "pg_proc", rows: procRows, columns: `*oid oid, proname, pronamespace oid, proowner oid, prolang oid, procost float4,
			prorows float4, provariadic oid, prosupport regproc = -, prokind char, prosecdef bool, proleakproof bool, proisstrict bool,
			proretset bool, provolatile char, proparallel char, pronargs int2, pronargdefaults int2, prorettype oid, proargtypes oidvector,
			proallargtypes oid[], proargmodes char[], proargnames text[], proargdefaults pg_node_tree, protrftypes oid[] = null, prosrc text,
			probin text = null, prosqlbody pg_node_tree, proconfig text[], proacl aclitem[]`},
		{oid: 2617, name: "pg_operator", rows: func(o *output) {
			for _, f := range o.sql.Functions.Operators() {
				left, equality := choose(len(f.Args) == 2, f.Args[0], nil), boolean(f.Comparison == builtin.Equal)
				var code catalog.OID
				if f.Proc != nil {
					code = f.Proc.OID
				}
				o.add(oid(f.OID), text(f.Name), integer(choose(left == nil, 'l', 'b')), equality, equality, typeOID(left), oid(f.Args[len(f.Args)-1].OID), oid(f.Result.OID), oid(code))
			}
		}, columns: `oid oid, oprname, oprnamespace oid = 11, oprowner oid = 10, oprkind char, oprcanmerge bool, oprcanhash bool, oprleft oid,
			oprright oid, oprresult oid, oprcom oid = 0, oprnegate oid = 0, oprcode regproc, oprrest regproc = -, oprjoin regproc = -`},
		{oid: 2600, name: "pg_aggregate", rows: aggregateRows, columns: `aggfnoid regproc, aggkind char = n, aggnumdirectargs int2 = 0, aggtransfn regproc,
			aggfinalfn regproc, aggcombinefn regproc = -, aggserialfn regproc = -, aggdeserialfn regproc = -, aggmtransfn regproc = -,
			aggminvtransfn regproc = -, aggmfinalfn regproc = -, aggfinalextra bool = f, aggmfinalextra bool = f, aggfinalmodify char = r,
			aggmfinalmodify char = r, aggsortop oid = 0, aggtranstype oid, aggtransspace int4 = 0, aggmtranstype oid = 0, aggmtransspace int4 = 0,
			agginitval text, aggminitval text = null`},
		{name: "pg_available_extensions", columns: "name, default_version text, installed_version text, comment text", rows: func(o *output) {
			o.add(text("plpgsql"), text("1.0"), text("1.0"), text(plpgsqlComment))
			for _, e := range extension.Available {
				installed := o.view.Lookup(catalog.Extensions, o.view.Database().OID, e.Name) != 0
				o.add(text(e.Name), text(e.Version), when(installed, text(e.Version)), text(e.Comment))
			}
		}},
		{oid: 2612, name: "pg_language", rows: func(o *output) {
			for _, name := range []string{"internal", "sql", "plpgsql"} {
				l, _ := o.view.Database().Language(name) // It is one of LanguageOIDs.
				o.add(oid(l.OID), text(name), boolean(name == "plpgsql"), boolean(name != "internal"), o.acl(l.ACL))
			}
		}, columns: `oid oid, lanname, lanowner oid = 10, lanispl bool, lanpltrusted bool, lanplcallfoid oid = 0, laninline oid = 0,
			lanvalidator oid = 0, lanacl aclitem[]`},
	}
}

// describeBuiltin returns a built-in function in the form of a defined one.
func describeBuiltin(f *builtin.Func) *catalog.Function {
	d := &catalog.Function{
		Header: catalog.Header{OID: f.OID, Name: f.Name, Parent: cmp.Or(systemSchemas[f.Schema], catalog.PgCatalog), Owner: catalog.PostgresRole},
		Kind:   byte(f.Kind), Language: "internal", Result: f.Result.OID, ReturnsSet: f.ReturnsSet, Body: f.Name,
		Volatility: byte(f.Volatility), Parallel: 's', Strict: f.Strict, Cost: 1, Rows: choose[float32](f.ReturnsSet, 1000, 0),
	}
	for i, t := range f.Args {
		p := catalog.Param{Mode: choose[byte](f.Variadic && i == len(f.Args)-1, 'v', 'i'), Type: t.OID}
		if f.ArgNames != nil {
			p.Name = f.ArgNames[i]
		}
		if j := i - len(f.Args) + len(f.Defaults); j >= 0 {
			p.Default = &catalog.Expr{SQL: f.Defaults[j]}
		}
		d.Params = append(d.Params, p)
	}
	for _, c := range f.Columns {
		d.Params = append(d.Params, catalog.Param{Name: c.Name, Mode: 'o', Type: c.Type.OID})
	}
	return d
}

func describeSupport(i int) *catalog.Function {
	name, args := supportFunctions()[i], []*types.Type{types.Internal}
	if stem, ok := strings.CutSuffix(name, "in"); ok {
		args = []*types.Type{types.CString}
		switch stem {
		case "enum_":
			args = append(args, types.Oid)
		case "array_", "record_", "domain_", "range_", "multirange_":
			args = append(args, types.Oid, types.Int4)
		}
	}
	return describeBuiltin(&builtin.Func{
		OID: catalog.OID(firstSupportOID + i), Name: name, Kind: builtin.KindFunction, Volatility: builtin.Stable, Args: args, Result: types.Internal, Strict: true,
	})
}

// function returns any function of pg_proc, or nil.
func (s *Session) function(id catalog.OID) *catalog.Function {
	if i := int(id) - firstSupportOID; i >= 0 && i < len(supportFunctions()) {
		return describeSupport(i)
	}
	if f := s.sql.Functions.FuncByOID(id); f != nil {
		return describeBuiltin(f)
	}
	return catalog.Get[*catalog.Function](s.view.Snapshot, id)
}

func (s *Session) triggerFunction(t *catalog.Trigger) catalog.OID {
	if t.Builtin != "" {
		return s.sql.Functions.Named(t.Builtin)[0].OID
	}
	return t.Function
}

func procRows(o *output) {
	var all []*catalog.Function
	for _, f := range o.sql.Functions.Funcs() {
		if f.Schema != "spandrel" && o.wants(f.OID) {
			all = append(all, describeBuiltin(f))
		}
	}
	for i, name := range supportFunctions() {
		if o.wants(catalog.OID(firstSupportOID+i)) && len(o.sql.Functions.Named(name)) == 0 {
			all = append(all, describeSupport(i))
		}
	}
	for _, f := range append(all, o.functions()...) {
		var variadic catalog.OID
		var defaults []*catalog.Expr
		for _, p := range f.Params {
			if p.Mode == 'v' {
				variadic = cmp.Or(o.view.TypeByOID(p.Type).Elem, types.Any).OID
			}
			if p.Default != nil {
				defaults = append(defaults, p.Default)
			}
		}
		inputs := f.Inputs()
		moded := slices.ContainsFunc(f.Params, func(p catalog.Param) bool { return p.Mode != 'i' })
		named := slices.ContainsFunc(f.Params, func(p catalog.Param) bool { return p.Name != "" })
		o.add(oid(f.OID), text(f.Name), oid(f.Parent), oid(f.Owner), oid(catalog.LanguageOIDs[f.Language]), types.NewFloat(float64(f.Cost)), types.NewFloat(float64(f.Rows)),
			oid(variadic), integer(f.Kind), boolean(f.SecurityDefiner), boolean(f.Leakproof), boolean(f.Strict), boolean(f.ReturnsSet),
			integer(f.Volatility), integer(f.Parallel), integer(len(inputs)), integer(len(defaults)), oid(f.Result), vector(inputs, oid),
			when(moded, array(f.Params, func(p catalog.Param) types.Value { return oid(p.Type) })),
			when(moded, array(f.Params, func(p catalog.Param) types.Value { return integer(p.Mode) })),
			when(named, array(f.Params, func(p catalog.Param) types.Value { return text(p.Name) })),
			tree(deparse.Default, 0, defaults...), text(choose(f.SQLBody, "", f.Body)), tree("", 0, choose(f.SQLBody, &catalog.Expr{SQL: f.Body}, nil)),
			settingsArray(f.Settings, 0), o.acl(f.ACL))
	}
}

const plpgsqlComment = "PL/pgSQL procedural language"

// aggregateRows lists the defined aggregates. The built-in ones are not made of functions.
func aggregateRows(o *output) {
	step := func(s catalog.Step) types.Value {
		if named := o.sql.Functions.Named(s.Builtin); len(named) > 0 {
			return oid(named[0].OID)
		}
		return oid(s.OID)
	}
	for _, f := range o.functions() {
		if a := f.Aggregate; a != nil {
			initial := null
			if a.Initial != nil {
				initial = text(*a.Initial)
			}
			o.add(oid(f.OID), step(a.Transition), step(a.Final), oid(a.State), initial)
		}
	}
}
