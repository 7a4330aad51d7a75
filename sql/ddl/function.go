package ddl

import (
	"context"
	"slices"
	"strconv"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/ddl/option"
	"github.com/spandreldb/spandrel/sql/deparse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

const maxParams = 100

func invalidFunction(format string, args ...any) error {
	return pgerr.New(pgerr.InvalidFunctionDefinition, format, args...)
}

func functionTag(n *pg.CreateFunctionStmt) string {
	if n.IsProcedure {
		return "CREATE PROCEDURE"
	}
	return "CREATE FUNCTION"
}

// createFunction creates a function or a procedure, as a member of an extension if that is not zero.
func (s *Session) createFunction(ctx context.Context, n *pg.CreateFunctionStmt, extension catalog.OID) error {
	h, err := s.newHeader(ctx, n.Funcname)
	if err != nil {
		return err
	}
	f := &catalog.Function{Header: h, Kind: 'f', Volatility: 'v', Parallel: 'u', Cost: 100, ReturnsSet: n.ReturnType.GetSetof()}
	if f.ACL, f.Extension = s.view.InitialACL(f), extension; n.IsProcedure {
		f.Kind = 'p'
	}
	if f.ReturnsSet {
		f.Rows = 1000
	}
	if err := s.setFunctionOptions(f, n.Options); err != nil {
		return err
	}
	if err := s.defineParams(ctx, f, n.Parameters); err != nil {
		return err
	}
	if err := s.defineResult(f, n.ReturnType); err != nil {
		return err
	}
	if err := s.defineBody(ctx, f, n); err != nil {
		return err
	}
	if extension == 0 {
		if err := s.view.CheckLanguage(f.Language); err != nil {
			return err
		}
	}
	if err := s.storeFunction(ctx, f, n.Replace); err != nil {
		return err
	}
	return s.host.CheckFunction(ctx, catalog.Get[*catalog.Function](s.view.Snapshot, f.OID))
}

func (s *Session) storeFunction(ctx context.Context, f *catalog.Function, replace bool) error {
	err := s.reserveFor(ctx, f, f.Parent, f.Name)
	if replace && pgerr.Is(err, pgerr.DuplicateFunction) {
		err = s.supersede(ctx, f)
	}
	if err != nil {
		return err
	}
	return s.view.Put(ctx, f)
}

func (s *Session) setFunctionOptions(f *catalog.Function, nodes []*pg.Node) (err error) {
	if _, err := option.ByName(slices.DeleteFunc(slices.Clone(nodes), func(n *pg.Node) bool { return n.GetDefElem().Defname == "set" })); err != nil {
		return err
	}
	for _, node := range nodes {
		opt := node.GetDefElem()
		value := option.Text(opt)
		if f.Kind == 'p' && !option.OneOf("as", "language", "security", "set")(opt.Defname) {
			return invalidFunction("invalid attribute in procedure definition")
		}
		switch opt.Defname {
		case "as":
			if len(opt.Arg.GetList().Items) > 1 {
				err = invalidFunction("only one AS item is needed")
			}
			f.Body = opt.Arg.GetList().Items[0].GetString_().Sval
		case "language":
			f.Language = value
		case "volatility":
			f.Volatility = value[0]
		case "strict":
			f.Strict = value == "true"
		case "security":
			f.SecurityDefiner = value == "true"
		case "leakproof":
			if f.Leakproof = value == "true"; f.Leakproof && !s.view.IsSuperuser(s.view.User()) {
				err = pgerr.New(pgerr.InsufficientPrivilege, "only superuser can define a leakproof function")
			}
		case "parallel":
			if !option.OneOf("safe", "restricted", "unsafe")(value) {
				return pgerr.New(pgerr.SyntaxError, `parameter "parallel" must be SAFE, RESTRICTED, or UNSAFE`)
			}
			f.Parallel = strings.ToLower(value)[0]
		case "cost":
			f.Cost, err = positive(opt)
		case "rows":
			if f.Rows, err = positive(opt); !f.ReturnsSet {
				err = pgerr.New(pgerr.InvalidParameterValue, "ROWS is not applicable when function does not return a set")
			}
		case "set":
			if name := opt.Arg.GetVariableSetStmt().Name; option.OneOf("transaction_isolation", "transaction_read_only", "transaction_deferrable")(name) {
				return pgerr.New(pgerr.FeatureNotSupported, "parameter %q cannot be set locally in functions", name)
			}
			f.Settings, err = s.applySet(f.Settings, 0, opt.Arg.GetVariableSetStmt())
		default:
			err = pgerr.Unsupported("the function attribute %s", strings.ToUpper(opt.Defname))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func positive(opt *pg.DefElem) (float32, error) {
	value, err := strconv.ParseFloat(option.Text(opt), 32)
	if err != nil || value <= 0 {
		return 0, pgerr.New(pgerr.InvalidParameterValue, "%s must be positive", strings.ToUpper(opt.Defname))
	}
	return float32(value), nil
}

var paramModes = map[pg.FunctionParameterMode]byte{
	pg.FunctionParameterMode_FUNC_PARAM_DEFAULT: 'i', pg.FunctionParameterMode_FUNC_PARAM_IN: 'i', pg.FunctionParameterMode_FUNC_PARAM_OUT: 'o',
	pg.FunctionParameterMode_FUNC_PARAM_INOUT: 'b', pg.FunctionParameterMode_FUNC_PARAM_VARIADIC: 'v', pg.FunctionParameterMode_FUNC_PARAM_TABLE: 't',
}

func (s *Session) defineParams(ctx context.Context, f *catalog.Function, nodes []*pg.Node) error {
	for _, node := range nodes {
		n := node.GetFunctionParameter()
		t, _, err := s.view.ResolveType(n.ArgType)
		if err != nil {
			return err
		}
		if err := s.checkTypeUsage(t); err != nil {
			return err
		}
		p := catalog.Param{Name: n.Name, Mode: paramModes[n.Mode], Type: t.OID}
		earlier := func(match func(catalog.Param) bool) bool { return slices.ContainsFunc(f.Params, match) }
		switch passed := p.IsInput() || f.Kind == 'p'; {
		case n.ArgType.Setof:
			return invalidFunction("functions cannot accept set arguments")
		case passed && earlier(func(q catalog.Param) bool { return q.Mode == 'v' }):
			return invalidFunction("VARIADIC parameter must be the last input parameter")
		case p.Mode == 'v' && t.Elem == nil && t != types.AnyArray && t != types.AnyCompatibleArray:
			return invalidFunction("VARIADIC parameter must be an array")
		case p.Name != "" && earlier(func(q catalog.Param) bool {
			return q.Name == p.Name && (p.IsInput() && q.IsInput() || p.IsOutput() && q.IsOutput())
		}):
			return invalidFunction("parameter name %q used more than once", p.Name)
		case n.Defexpr != nil && !p.IsInput():
			return invalidFunction("only input parameters can have default values")
		case n.Defexpr == nil && passed && earlier(func(q catalog.Param) bool { return q.Default != nil }):
			return invalidFunction("input parameters after one with a default value must also have defaults")
		case t == types.Any || t == types.Internal || t == types.CString || t == types.Trigger || t == types.Unknown || t == types.Void:
			return invalidFunction("functions cannot have arguments of type %s", t)
		case n.Defexpr != nil:
			bound, err := s.sql.Expr(ctx, n.Defexpr, deparse.ParamPlace(t))
			if err != nil {
				return err
			}
			p.Default = bound.Store()
		}
		f.Params = append(f.Params, p)
	}
	if len(f.Inputs()) > maxParams {
		return pgerr.New(pgerr.TooManyArguments, "functions cannot have more than %d arguments", maxParams)
	}
	return nil
}

func outputsOf(f *catalog.Function) []catalog.Param {
	return slices.DeleteFunc(slices.Clone(f.Params), func(p catalog.Param) bool { return !p.IsOutput() })
}

func (s *Session) defineResult(f *catalog.Function, declared *pg.TypeName) error {
	outputs := outputsOf(f)
	switch {
	case len(outputs) == 1 && f.Kind != 'p':
		f.Result = outputs[0].Type
	case len(outputs) > 0:
		f.Result = types.Record.OID
	case f.Kind == 'p':
		f.Result = types.Void.OID
	case declared == nil:
		return invalidFunction("function result type must be specified")
	}
	if declared != nil {
		t, _, err := s.view.ResolveType(declared)
		switch {
		case err != nil:
			return err
		case f.Result != 0 && f.Result != t.OID:
			return invalidFunction("function result type must be %s because of OUT parameters", s.view.TypeByOID(f.Result))
		case t == types.Any || t == types.Internal || t == types.CString || t == types.Unknown:
			return invalidFunction("functions cannot return type %s", t)
		}
		if err := s.checkTypeUsage(t); err != nil {
			return err
		}
		f.Result = t.OID
	}
	for _, output := range append(outputs, catalog.Param{Type: f.Result}) {
		if t := s.view.TypeByOID(output.Type); builtin.IsPolymorphic(t) && !slices.ContainsFunc(f.Inputs(), func(input catalog.OID) bool { return decides(s.view.TypeByOID(input), t) }) {
			return invalidFunction("cannot determine result data type")
		}
	}
	return nil
}

// decides reports whether an argument of one polymorphic type fixes another.
func decides(input, output *types.Type) bool {
	family := func(t *types.Type) bool { return strings.HasPrefix(t.Name, "anycompatible") }
	ranged := func(t *types.Type) bool { return strings.HasSuffix(t.Name, "range") }
	return builtin.IsPolymorphic(input) && family(input) == family(output) && (ranged(input) || !ranged(output))
}

func (s *Session) defineBody(ctx context.Context, f *catalog.Function, n *pg.CreateFunctionStmt) error {
	quoted := slices.ContainsFunc(n.Options, func(o *pg.Node) bool { return o.GetDefElem().Defname == "as" })
	if f.SQLBody = n.SqlBody != nil; f.SQLBody && f.Language == "" {
		f.Language = "sql"
	}
	switch {
	case f.Language == "":
		return invalidFunction("no language specified")
	case f.Language == "c" || f.Language == "internal":
		return pgerr.Unsupported("the language %s", f.Language)
	case f.Language != "sql" && f.Language != "plpgsql":
		return pgerr.New(pgerr.UndefinedObject, "language %q does not exist", f.Language)
	case quoted == f.SQLBody:
		return invalidFunction("exactly one function body must be specified")
	case f.Result == types.Trigger.OID && (f.Language == "sql" || len(f.Params) > 0):
		return invalidFunction("trigger functions must be in PL/pgSQL, and have no declared arguments")
	case quoted:
		return nil
	case f.Language != "sql":
		return invalidFunction("inline SQL function body only valid for language SQL")
	case slices.ContainsFunc(f.Inputs(), func(t catalog.OID) bool { return types.ByOID(t) != nil && builtin.IsPolymorphic(types.ByOID(t)) }):
		return invalidFunction("SQL function with unquoted function body cannot have polymorphic arguments")
	}
	statements := []*pg.Node{n.SqlBody}
	if f.Returns = n.SqlBody.GetReturnStmt() != nil; !f.Returns {
		statements = n.SqlBody.GetList().Items[0].GetList().GetItems()
	}
	statements = slices.Clone(statements)
	for i, statement := range statements {
		if r := statement.GetReturnStmt(); r != nil {
			statement = &pg.Node{Node: &pg.Node_SelectStmt{SelectStmt: &pg.SelectStmt{
				Op: pg.SetOperation_SETOP_NONE, LimitOption: pg.LimitOption_LIMIT_OPTION_DEFAULT, TargetList: []*pg.Node{pg.MakeResTargetNodeWithVal(r.Returnval, -1)},
			}}}
		}
		if statement.GetSelectStmt() == nil && statement.GetInsertStmt() == nil && statement.GetUpdateStmt() == nil && statement.GetDeleteStmt() == nil && statement.GetMergeStmt() == nil {
			return pgerr.Unsupported("%s in an unquoted SQL function body", statementName(statement))
		}
		statements[i] = statement
	}
	body, err := s.sql.Body(ctx, f, statements)
	if err == nil {
		f.Body, f.Uses = body.SQL, body.Uses
	}
	return err
}

// supersede makes f the new definition of the function that has its name and arguments.
func (s *Session) supersede(ctx context.Context, f *catalog.Function) error {
	named := s.view.Named(catalog.Functions, f.Parent, f.Name)
	old := catalog.Get[*catalog.Function](s.view.Snapshot, named[slices.IndexFunc(named, func(oid catalog.OID) bool {
		return slices.Equal(catalog.Get[*catalog.Function](s.view.Snapshot, oid).Inputs(), f.Inputs())
	})])
	old, err := catalog.Edit(ctx, s.view, old)
	if err != nil {
		return err
	}
	if err := s.view.CheckOwner(old); err != nil {
		return err
	}
	sameOutput := func(a, b catalog.Param) bool { return a.Type == b.Type && a.Name == b.Name }
	switch {
	case old.Kind != f.Kind:
		return pgerr.New(pgerr.WrongObjectType, "cannot change routine kind")
	case old.Result != f.Result || old.ReturnsSet != f.ReturnsSet || f.Result == types.Record.OID && !slices.EqualFunc(outputsOf(old), outputsOf(f), sameOutput):
		return invalidFunction("cannot change return type of existing function")
	}
	inputs := slices.DeleteFunc(slices.Clone(f.Params), func(p catalog.Param) bool { return !p.IsInput() })
	for i, p := range slices.DeleteFunc(old.Params, func(p catalog.Param) bool { return !p.IsInput() }) {
		if p.Name != "" && p.Name != inputs[i].Name {
			return invalidFunction("cannot change name of input parameter %q", p.Name)
		}
		if p.Default != nil && inputs[i].Default == nil {
			return invalidFunction("cannot remove parameter defaults from existing function")
		}
	}
	f.Header, f.Uses = old.Header, slices.DeleteFunc(f.Uses, func(ref catalog.Ref) bool { return ref.OID == old.OID })
	return nil
}

func (s *Session) alterFunction(ctx context.Context, n *pg.AlterFunctionStmt) error {
	ref, err := s.address(ctx, n.Objtype, &pg.Node{Node: &pg.Node_ObjectWithArgs{ObjectWithArgs: n.Func}}, txn.AccessShare)
	if err != nil {
		return err
	}
	return update(ctx, s, catalog.Get[*catalog.Function](s.view.Snapshot, ref.OID), func(f *catalog.Function) error {
		return s.setFunctionOptions(f, n.Actions)
	})
}
