package builtin

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/types"
)

// Table collects declarations. Its methods panic on a malformed signature, which is a bug that any
// test finds. A signature reads:
//
//	names(arguments) [setof] result [stable|volatile] [nonstrict]
//
// The names are separated by spaces. Each is an operator or a function, whose schema is pg_catalog
// unless it gives one. An argument is "[variadic] [name] type [= default]", with the type's name in
// pg_type and [] for an array. The result is a type, or columns in parentheses. For example:
//
//	^ power pow(float8, float8) float8
//	jsonb_each(from_json jsonb) setof (key text, value jsonb)
type Table struct {
	funcs, operators []*Func
	casts            []*Cast
}

// Func declares a scalar function or an operator.
func (t *Table) Func(signature string, eval Scalar) {
	t.Add(signature, Func{Kind: KindFunction, Eval: eval})
}

// Set declares a set-returning function.
func (t *Table) Set(signature string, rows SetFunc) {
	t.Add(signature, Func{Kind: KindFunction, Rows: rows})
}

// Aggregate declares a plain aggregate.
func (t *Table) Aggregate(signature string, start func(*Call) Accumulator) {
	t.Add(signature, Func{Kind: KindAggregate, Aggregate: &Aggregate{New: start}})
}

// Add declares f, with the fields that the signature gives filled in.
func (t *Table) Add(signature string, f Func) {
	names, rest, _ := strings.Cut(signature, "(")
	args, result, _ := strings.Cut(rest, ") ")
	f.parseArgs(args)
	f.parseResult(result)
	var proc *Func
	first := len(t.operators)
	for name := range strings.FieldsSeq(names) {
		entry := f
		entry.Schema, entry.Name = "pg_catalog", name
		if schema, local, ok := strings.Cut(name, "."); ok {
			entry.Schema, entry.Name = schema, local
		}
		if strings.ContainsAny(name, "+-*/<>=~!@#%^&|?") {
			t.operators = append(t.operators, &entry)
			continue
		}
		if t.funcs = append(t.funcs, &entry); proc == nil {
			proc = &entry
		}
	}
	for _, op := range t.operators[first:] {
		op.Proc = proc
	}
}

// Register declares a function whose fields are all filled in.
func (t *Table) Register(f *Func) { t.funcs = append(t.funcs, f) }

// Declared returns a function that has been declared, by its name and its arguments.
func (t *Table) Declared(signature string) *Func {
	name, args, _ := strings.Cut(strings.TrimSuffix(signature, ")"), "(")
	var wanted Func
	wanted.parseArgs(args)
	return t.funcs[slices.IndexFunc(t.funcs, func(f *Func) bool { return f.Name == name && slices.Equal(f.Args, wanted.Args) })]
}

// Converter returns that of a cast that has been declared.
func (t *Table) Converter(from, to *types.Type) Converter {
	return t.casts[slices.IndexFunc(t.casts, func(c *Cast) bool { return c.From == from && c.To == to })].Convert
}

// Cast declares a cast. One that converts is also a function, named for its target.
func (t *Table) Cast(c Cast) {
	if c.Volatility == 0 {
		c.Volatility = Immutable
	}
	t.casts = append(t.casts, &c)
	if c.Convert != nil && !c.generic() {
		c.Proc = &Func{
			Schema: "pg_catalog", Name: c.To.Name, Kind: KindFunction, Volatility: c.Volatility, Strict: true,
			Args: []*types.Type{c.From}, Result: c.To,
			Eval: func(call *Call, args []types.Value) (types.Value, error) { return c.Convert(call.Env, args[0]) },
		}
		t.funcs = append(t.funcs, c.Proc)
	}
}

func (f *Func) parseArgs(list string) {
	if list == "" {
		return
	}
	for arg := range strings.SplitSeq(list, ",") {
		arg, value, optional := strings.Cut(arg, " = ")
		if optional {
			f.Defaults = append(f.Defaults, value)
		}
		arg, f.Variadic = strings.CutPrefix(strings.TrimSpace(arg), "variadic ")
		if name, typ, named := strings.Cut(arg, " "); named {
			f.ArgNames, arg = append(f.ArgNames, name), typ
		}
		f.Args = append(f.Args, typeNamed(arg))
	}
	if f.ArgNames != nil && len(f.ArgNames) != len(f.Args) {
		panic(fmt.Sprintf("builtin: only some arguments are named in %q", list))
	}
}

func (f *Func) parseResult(result string) {
	result, nonstrict := strings.CutSuffix(result, " nonstrict")
	result, stable := strings.CutSuffix(result, " stable")
	result, volatile := strings.CutSuffix(result, " volatile")
	result, f.ReturnsSet = strings.CutPrefix(result, "setof ")
	f.Strict, f.Volatility = !nonstrict, Immutable
	if stable {
		f.Volatility = Stable
	} else if volatile {
		f.Volatility = Volatile
	}
	if !strings.HasPrefix(result, "(") {
		f.Result = typeNamed(result)
		return
	}
	for column := range strings.SplitSeq(strings.Trim(result, "()"), ", ") {
		name, typ, _ := strings.Cut(column, " ")
		f.Columns = append(f.Columns, types.Field{Name: name, Type: typeNamed(typ), Typmod: types.NoTypmod})
	}
	if f.Result = types.Record; len(f.Columns) == 1 {
		f.Result = f.Columns[0].Type
	}
}

func typeNamed(name string) *types.Type {
	if elem, ok := strings.CutSuffix(name, "[]"); ok {
		return typeNamed(elem).Array
	}
	t := types.ByName(name)
	if name == types.Citext.Name {
		return types.Citext
	} else if t == nil {
		panic(fmt.Sprintf("builtin: a signature names the unknown type %q", name))
	}
	return t
}

// Registry holds every declaration of an engine.
type Registry struct {
	// listed leaves out what is declared for types.Citext.
	table, listed                Table
	funcsByName, operatorsByName map[string][]*Func
	castsByTypes                 map[[2]types.OID]*Cast
}

// firstOID starts the OIDs of functions, and those of operators, which follow the order of
// declaration. Users' objects start at 16384.
const firstOID = 10000

// NewRegistry gathers what the given functions declare.
func NewRegistry(families ...func(*Table)) *Registry {
	r := &Registry{castsByTypes: map[[2]types.OID]*Cast{}}
	for _, declare := range families {
		declare(&r.table)
	}
	r.funcsByName, r.operatorsByName = index(r.table.funcs), index(r.table.operators)
	r.listed = Table{
		slices.DeleteFunc(slices.Clone(r.table.funcs), (*Func).generic),
		slices.DeleteFunc(slices.Clone(r.table.operators), (*Func).generic),
		slices.DeleteFunc(slices.Clone(r.table.casts), (*Cast).generic),
	}
	for _, c := range r.table.casts {
		r.castsByTypes[[2]types.OID{c.From.OID, c.To.OID}] = c
	}
	return r
}

func index(funcs []*Func) map[string][]*Func {
	byName := map[string][]*Func{}
	for i, f := range funcs {
		f.OID = types.OID(firstOID + i)
		byName[f.Name] = append(byName[f.Name], f)
	}
	return byName
}

// Funcs lists the functions and aggregates, for pg_proc.
func (r *Registry) Funcs() []*Func { return r.listed.funcs }

// Operators lists the operators, for pg_operator. A prefix operator has one argument.
func (r *Registry) Operators() []*Func { return r.listed.operators }

// Casts lists the declared casts, for pg_cast.
func (r *Registry) Casts() []*Cast { return r.listed.casts }

// Named returns the functions of all schemas that have this name.
func (r *Registry) Named(name string) []*Func {
	return slices.DeleteFunc(slices.Clone(r.funcsByName[name]), (*Func).generic)
}

// FuncByOID returns a function, or nil.
func (r *Registry) FuncByOID(oid types.OID) *Func { return byOID(r.table.funcs, oid) }

// OperatorByOID returns an operator, or nil.
func (r *Registry) OperatorByOID(oid types.OID) *Func { return byOID(r.table.operators, oid) }

func byOID(funcs []*Func, oid types.OID) *Func {
	if i := int(oid) - firstOID; i >= 0 && i < len(funcs) {
		return funcs[i]
	}
	return nil
}
