package sysview

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/deparse"
	"github.com/spandreldb/spandrel/sql/parse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// splitName reads a dotted name that a string holds, whose parts may be quoted.
func splitName(s string) ([]string, error) {
	var parts []string
	for rest, more := s, true; more; rest, more = strings.CutPrefix(rest, ".") {
		rest = strings.TrimSpace(rest)
		var part string
		if lexer := parse.NewLexer(rest); strings.HasPrefix(rest, `"`) {
			if token := lexer.Next(); token.Kind == parse.QuotedName {
				part, rest = token.Name(), rest[token.End():]
			}
		} else {
			end := strings.IndexAny(rest+".", ". \t\n")
			part, rest = strings.Map(lowerASCII, rest[:end]), rest[end:]
		}
		if rest = strings.TrimSpace(rest); part == "" || rest != "" && rest[0] != '.' {
			return nil, pgerr.New(pgerr.InvalidName, "invalid name syntax")
		}
		parts = append(parts, types.CutName(part))
	}
	return parts, nil
}

func lowerASCII(r rune) rune { return choose(r >= 'A' && r <= 'Z', r+'a'-'A', r) }

func (s *Session) parseName(text string) (catalog.Name, error) {
	parts, err := splitName(text)
	if err != nil {
		return catalog.Name{}, err
	}
	return s.view.NameFrom(parts...)
}

func (s *Session) parseType(text string) (*types.Type, int32, error) {
	name, err := parse.TypeName(text)
	if err != nil {
		return nil, 0, err
	}
	return s.view.ResolveType(name)
}

// ObjectOID implements types.Catalog.
func (s *Session) ObjectOID(reg *types.Type, text string) (catalog.OID, error) {
	switch reg {
	case types.RegType:
		t, _, err := s.parseType(text)
		if err != nil {
			return 0, err
		}
		return t.OID, nil
	case types.RegProc, types.RegProcedure, types.RegOper, types.RegOperator:
		return s.routineOID(reg, text)
	}
	name, err := s.parseName(text)
	if err != nil {
		return 0, err
	}
	var object catalog.Object
	switch {
	case reg == types.RegClass:
		id, err := s.view.Find(catalog.Relations, name)
		if err == nil && id == 0 {
			if err = catalog.UndefinedRelation(name); name.Schema != "" && name.Schema != "pg_temp" {
				_, missing := s.view.Schema(name.Schema)
				err = cmp.Or(missing, err)
			}
		}
		return id, err
	case reg == types.RegCollation:
		if c := types.CollationByName(name.Name); c != nil {
			return c.OID, nil
		}
		return 0, pgerr.New(pgerr.UndefinedObject, `collation %q for encoding "UTF8" does not exist`, name.String())
	case name.Schema != "":
		return 0, pgerr.New(pgerr.InvalidName, "invalid name syntax")
	case reg == types.RegRole:
		object, err = s.view.Role(name.Name)
	default:
		object, err = s.view.Schema(name.Name)
	}
	if err != nil {
		return 0, err
	}
	return object.Head().OID, nil
}

// routinesNamed lists the functions, or the operators, that a name may mean.
func (s *Session) routinesNamed(name catalog.Name, operators bool) ([]*catalog.Function, error) {
	builtins := s.sql.Functions.Named(name.Name)
	if operators {
		builtins = slices.DeleteFunc(slices.Clone(s.sql.Functions.Operators()), func(f *builtin.Func) bool { return f.Name != name.Name })
	}
	found := each(builtins, describeBuiltin)
	if support := supportOID(name.Name); support != 0 && len(found) == 0 {
		found = append(found, s.function(support))
	}
	found = slices.DeleteFunc(found, func(f *catalog.Function) bool {
		return s.view.NameOf(f.Parent) != name.Schema && (name.Schema != "" || f.Parent != catalog.PgCatalog)
	})
	defined, err := s.view.FindFunctions(name)
	return append(found, defined...), err
}

func (s *Session) routineOID(reg *types.Type, text string) (catalog.OID, error) {
	operators, signed := reg == types.RegOper || reg == types.RegOperator, reg == types.RegProcedure || reg == types.RegOperator
	noun, written := choose(operators, "operator", "function"), text
	var inputs []catalog.OID
	if signed {
		var err error
		if written, inputs, err = s.parseSignature(text); err != nil {
			return 0, err
		}
	}
	name, err := s.parseName(written)
	if err != nil {
		return 0, err
	}
	found, err := s.routinesNamed(name, operators)
	found = slices.DeleteFunc(found, func(f *catalog.Function) bool { return signed && !slices.Equal(f.Inputs(), inputs) })
	switch {
	case err != nil:
		return 0, err
	case len(found) == 0 && operators:
		return 0, pgerr.New(pgerr.UndefinedFunction, "operator does not exist: %s", text)
	case len(found) == 0:
		return 0, pgerr.New(pgerr.UndefinedFunction, "%s %q does not exist", noun, text)
	case len(found) > 1 && !signed && operators:
		return 0, pgerr.New(pgerr.AmbiguousFunction, "more than one operator named %s", text)
	case len(found) > 1 && !signed:
		return 0, pgerr.New(pgerr.AmbiguousFunction, "more than one %s named %q", noun, text)
	}
	return found[0].OID, nil
}

// parseSignature splits "name(type, type)".
func (s *Session) parseSignature(text string) (name string, inputs []catalog.OID, err error) {
	lexer, depth, start := parse.NewLexer(text), 0, 0
	for token := lexer.Next(); token.Kind != parse.End; token = lexer.Next() {
		switch {
		case token.Is("("):
			if depth++; depth == 1 {
				name, start = text[:token.Start], token.End()
			}
		case token.Is(")") && depth > 1:
			depth--
		case depth == 1 && (token.Is(")") || token.Is(",")):
			if written := strings.TrimSpace(text[start:token.Start]); written != "" && !strings.EqualFold(written, "none") {
				t, _, err := s.parseType(written)
				if err != nil {
					return "", nil, err
				}
				inputs = append(inputs, t.OID)
			}
			if start = token.End(); token.Is(")") && lexer.Next().Kind == parse.End {
				return name, inputs, nil
			}
		}
	}
	return "", nil, pgerr.New(pgerr.InvalidTextRepresentation, "expected a %s parenthesis", choose(depth == 0, "left", "right"))
}

// ObjectName implements types.Catalog.
func (s *Session) ObjectName(reg *types.Type, id catalog.OID) (string, bool) {
	signature := func(f *catalog.Function) string {
		return "(" + strings.Join(each(f.Inputs(), func(t catalog.OID) string { return s.names.PlainType(s.view.TypeByOID(t)) }), ",") + ")"
	}
	switch reg {
	case types.RegClass:
		if s.isRelation(id) {
			return s.names.Relation(id), true
		}
	case types.RegType:
		if t := s.view.TypeByOID(id); t != nil {
			return s.names.PlainType(t), true
		}
	case types.RegProc, types.RegProcedure:
		f := s.function(id)
		if f == nil {
			break
		}
		if reg == types.RegProcedure {
			return s.names.Function(f) + signature(f), true
		}
		if alike, err := s.routinesNamed(catalog.Name{Name: f.Name}, false); err != nil || len(alike) != 1 {
			return s.names.Qualified(&f.Header), true
		}
		return s.names.Function(f), true
	case types.RegOper, types.RegOperator:
		if f := s.sql.Functions.OperatorByOID(id); f != nil {
			return f.Name + clause(reg == types.RegOperator, signature(describeBuiltin(f))), true
		}
	case types.RegCollation:
		if c := collationByOID(id); c != nil {
			return deparse.Quote(c.Name), true
		}
	case types.RegRole:
		return deparse.Quote(s.view.NameOf(id)), catalog.Get[*catalog.Role](s.view.Snapshot, id) != nil
	case types.RegNamespace:
		return deparse.Quote(s.view.NameOf(id)), catalog.Get[*catalog.Schema](s.view.Snapshot, id) != nil
	}
	return "", false
}

func (s *Session) isRelation(id catalog.OID) bool {
	_, x := s.view.IndexByOID(id)
	return x != nil || s.view.RelationByOID(id) != nil
}

func collationByOID(id catalog.OID) *types.Collation {
	for _, c := range types.Collations() {
		if c.OID == id {
			return c
		}
	}
	return nil
}

func declareNames(d declarer) {
	declareInputChecks(d)
	for _, reg := range []*types.Type{
		types.RegClass, types.RegType, types.RegProc, types.RegProcedure, types.RegOper, types.RegOperator, types.RegNamespace, types.RegRole, types.RegCollation,
	} {
		d.function("to_"+reg.Name+"(text) "+reg.Name+" stable", func(c call) (types.Value, error) {
			value, err := reg.Parse(c.tables.Env, c.args[0].Text(), types.NoTypmod)
			if err == nil || pgerr.Is(err, pgerr.SyntaxError) || pgerr.Is(err, pgerr.InsufficientPrivilege) || pgerr.Is(err, pgerr.FeatureNotSupported) {
				return value, err
			}
			return null, nil
		})
	}
	d.lookup("to_regtypemod(text) int4", func(c call) types.Value {
		_, typmod, err := c.parseType(c.args[0].Text())
		return when(err == nil, integer(typmod))
	})
	d.function("format_type(oid, int4) text stable nonstrict", func(c call) (types.Value, error) {
		if c.args[0].IsNull() {
			return null, nil
		}
		switch t := c.view.TypeByOID(c.args[0].OID()); {
		case t == nil:
			return text(choose(c.args[0].OID() == 0, "-", "???")), nil
		case c.args[1].IsNull():
			return text(c.names.PlainType(t)), nil
		default:
			return text(c.names.Type(t, int32(c.args[1].Int()))), nil
		}
	})
	d.lookup("current_user current_role getpgusername() name", func(c call) types.Value { return c.nameOf(c.view.User()) })
	d.lookup("session_user() name", func(c call) types.Value { return c.nameOf(c.view.SessionUser()) })
	d.lookup("current_database() name", func(c call) types.Value { return text(c.view.Database().Name) })
	d.lookup("current_schema() name", func(c call) types.Value {
		if set := c.view.SearchPathSetting(); len(set) > 0 && set[0] == "pg_temp" && c.view.TempSchema() == nil {
			return text(set[0]) // The schema is made when it is first needed.
		}
		if path := c.view.SearchPath(false); len(path) > 0 {
			return text(path[0].Name)
		}
		return null
	})
	d.lookup("current_schemas(bool) name[]", func(c call) types.Value {
		return types.NewList(each(c.view.SearchPath(c.args[0].Bool()), func(s *catalog.Schema) types.Value { return text(s.Name) }))
	})
	d.lookup("pg_get_userbyid(oid) name", func(c call) types.Value {
		if r := catalog.Get[*catalog.Role](c.view.Snapshot, c.args[0].OID()); r != nil {
			return text(r.Name)
		}
		return text("unknown (OID=" + types.Oid.Text(c.tables.Env, c.args[0]) + ")")
	})
	d.lookup("pg_my_temp_schema() oid", func(c call) types.Value {
		if s := c.view.TempSchema(); s != nil {
			return oid(s.OID)
		}
		return oid(0)
	})
	d.lookup("pg_is_other_temp_schema(oid) bool", func(c call) types.Value {
		s := catalog.Get[*catalog.Schema](c.view.Snapshot, c.args[0].OID())
		return boolean(s != nil && s.TempNode != 0 && s != c.view.TempSchema())
	})
	d.lookup("pg_table_is_visible(oid) bool", func(c call) types.Value {
		return when(c.isRelation(c.args[0].OID()), boolean(c.view.RelationVisible(c.args[0].OID())))
	})
	d.lookup("pg_type_is_visible(oid) bool", func(c call) types.Value {
		if c.view.TypeByOID(c.args[0].OID()) == nil {
			return null
		}
		return boolean(c.view.TypeVisible(c.args[0].OID()))
	})
	d.lookup("pg_function_is_visible(oid) bool", func(c call) types.Value {
		if f := c.function(c.args[0].OID()); f != nil {
			return boolean(c.view.FunctionVisible(f))
		}
		return null
	})
	// These kinds of object are all in pg_catalog.
	d.lookup("pg_ts_config_is_visible pg_ts_dict_is_visible pg_ts_parser_is_visible pg_ts_template_is_visible(oid) bool", func(call) types.Value { return boolean(true) })
	d.lookup("pg_collation_is_visible pg_operator_is_visible pg_opclass_is_visible pg_opfamily_is_visible pg_conversion_is_visible pg_statistics_obj_is_visible(oid) bool", func(call) types.Value { return boolean(true) })
}
