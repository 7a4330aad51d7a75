package ddl

import (
	"math"
	"slices"
	"strconv"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// optionsOf returns the options of a statement by name. It refuses one that is given twice.
func optionsOf(nodes []*pg.Node) (map[string]*pg.DefElem, error) {
	options := map[string]*pg.DefElem{}
	for _, n := range nodes {
		option := n.GetDefElem()
		if options[option.Defname] != nil {
			return nil, pgerr.New(pgerr.SyntaxError, "conflicting or redundant options")
		}
		options[option.Defname] = option
	}
	return options, nil
}

// optionText returns an option's value as text. A bare name means true.
func optionText(option *pg.DefElem) string {
	switch arg := option.GetArg().GetNode().(type) {
	case *pg.Node_String_:
		return arg.String_.Sval
	case *pg.Node_Integer:
		return strconv.Itoa(int(arg.Integer.Ival))
	case *pg.Node_Float:
		return arg.Float.Fval
	case *pg.Node_Boolean:
		return strconv.FormatBool(arg.Boolean.Boolval)
	case *pg.Node_TypeName:
		return strings.Join(catalog.Strings(arg.TypeName.Names), ".")
	case *pg.Node_List:
		return strings.Join(catalog.Strings(arg.List.Items), ".")
	}
	return "true"
}

func optionBool(option *pg.DefElem) (bool, error) {
	value, ok := types.ParseBool(optionText(option))
	if !ok {
		return false, pgerr.New(pgerr.SyntaxError, "%s requires a Boolean value", option.Defname)
	}
	return value, nil
}

func optionInt(option *pg.DefElem) (int64, error) {
	value, err := types.Int8.Parse(nil, optionText(option), types.NoTypmod)
	return value.Int(), err
}

// parameters maps the names of storage parameters to tests of their values.
type parameters map[string]func(value string) bool

func between(low, high float64) func(string) bool {
	return func(value string) bool {
		n, err := strconv.ParseFloat(value, 64)
		return err == nil && low <= n && n <= high
	}
}

func wholeBetween(low, high int) func(string) bool {
	return func(value string) bool {
		n, err := strconv.Atoi(value)
		return err == nil && low <= n && n <= high
	}
}

func oneOf(values ...string) func(string) bool {
	return func(value string) bool { return slices.Contains(values, strings.ToLower(value)) }
}

func isName(value string) bool { return value != "" }

var shardCount = wholeBetween(2, catalog.MaxShards)

func isBool(value string) bool {
	_, ok := types.ParseBool(value)
	return ok
}

// PostgreSQL's storage parameters for tables and indexes are kept for dumps. They tune what Spandrel does not have.
var (
	tableParameters = func() parameters {
		p := parameters{
			"fillfactor": between(10, 100), "toast_tuple_target": between(128, 8160), "parallel_workers": between(0, 1024),
			"autovacuum_enabled": isBool, "vacuum_truncate": isBool, "user_catalog_table": isBool,
			"vacuum_index_cleanup":        func(value string) bool { return isBool(value) || value == "auto" },
			"log_autovacuum_min_duration": between(-1, math.MaxInt32),

			hashShards: shardCount, interleaveIn: isName, expireAt: isName,
			"replicas": wholeBetween(1, 9), "read_replicas": wholeBetween(0, 32), "leader_region": isName,
			"regions": func(value string) bool { return !slices.Contains(catalog.Regions(value), "") },
		}
		for _, name := range strings.Fields("vacuum_scale_factor vacuum_insert_scale_factor analyze_scale_factor vacuum_cost_delay") {
			p["autovacuum_"+name] = between(0, 100)
		}
		for _, name := range strings.Fields(`vacuum_threshold vacuum_insert_threshold analyze_threshold vacuum_cost_limit freeze_min_age
			freeze_max_age freeze_table_age multixact_freeze_min_age multixact_freeze_max_age multixact_freeze_table_age`) {
			p["autovacuum_"+name] = between(-1, math.MaxInt32)
		}
		return p
	}()
	indexParameters = map[string]parameters{
		"btree":  {"fillfactor": between(10, 100), "deduplicate_items": isBool, hashShards: shardCount},
		"hash":   {"fillfactor": between(10, 100), hashShards: shardCount},
		"gist":   {"fillfactor": between(10, 100), "buffering": oneOf("on", "off", "auto")},
		"spgist": {"fillfactor": between(10, 100)},
		"gin":    {"fastupdate": isBool, "gin_pending_list_limit": between(64, math.MaxInt32)},
		"brin":   {"pages_per_range": between(1, 131072), "autosummarize": isBool},
	}
	viewParameters   = parameters{"check_option": oneOf("local", "cascaded"), "security_barrier": isBool, "security_invoker": isBool}
	columnParameters = parameters{"n_distinct": between(-1, math.MaxFloat64), "n_distinct_inherited": between(-1, math.MaxFloat64)}
)

func parametersOf(r *catalog.Relation) parameters {
	switch r.Kind {
	case catalog.KindView:
		return viewParameters
	case catalog.KindPartitioned:
		return nil
	}
	return tableParameters
}

// set returns current, a list of name=value, with the given parameters set.
func (p parameters) set(current []string, nodes []*pg.Node) ([]string, error) {
	seen := map[string]bool{}
	for _, n := range nodes {
		option := n.GetDefElem()
		name, value := option.Defname, optionText(option)
		on, _ := types.ParseBool(value)
		switch {
		case name == "oids" && !on:
			continue
		case name == "oids":
			return nil, pgerr.Unsupported("WITH OIDS")
		case option.Defnamespace != "" && option.Defnamespace != "toast":
			return nil, pgerr.New(pgerr.InvalidParameterValue, "unrecognized parameter namespace %q", option.Defnamespace)
		case p == nil:
			return nil, pgerr.New(pgerr.WrongObjectType, "cannot specify storage parameters for a partitioned table")
		case p[name] == nil:
			return nil, pgerr.New(pgerr.InvalidParameterValue, "unrecognized parameter %q", name)
		case !p[name](value):
			return nil, pgerr.New(pgerr.InvalidParameterValue, "invalid value %s for option %q", value, name)
		case option.Defnamespace != "":
			continue
		case seen[name]:
			return nil, pgerr.New(pgerr.InvalidParameterValue, "parameter %q specified more than once", name)
		}
		seen[name] = true
		current = append(withoutParameter(current, name), name+"="+value)
	}
	return current, nil
}

// alter applies SET (…) or RESET (…).
func (p parameters) alter(current []string, cmd *pg.AlterTableCmd) ([]string, error) {
	nodes := cmd.Def.GetList().Items
	if cmd.Subtype == pg.AlterTableType_AT_SetRelOptions || cmd.Subtype == pg.AlterTableType_AT_SetOptions {
		return p.set(current, nodes)
	}
	for _, n := range nodes {
		if n.GetDefElem().Arg != nil {
			return nil, pgerr.New(pgerr.SyntaxError, "RESET must not include values for parameters")
		}
		current = withoutParameter(current, n.GetDefElem().Defname)
	}
	return current, nil
}

func withoutParameter(current []string, name string) []string {
	return slices.DeleteFunc(current, func(p string) bool { return strings.HasPrefix(p, name+"=") })
}

// checkPlacement refuses a new placement that names a region without nodes, or leaves too few nodes for its replicas.
func (s *Session) checkPlacement(r *catalog.Relation, before txn.Rule) error {
	rule := r.Placement()
	if rule == before {
		return nil
	}
	regions := s.view.Catalog().DB().Regions()
	for _, named := range append(catalog.Regions(rule.Regions), rule.LeaderRegion) {
		if named != "" && !slices.Contains(regions, named) {
			return pgerr.New(pgerr.InvalidParameterValue, "no node is in region %q", named).WithHint("Start nodes with --locality region=NAME.")
		}
	}
	if rule.LeaderRegion != "" && !rule.Admits(rule.LeaderRegion) {
		return pgerr.New(pgerr.InvalidParameterValue, "leader_region %q is not one of the table's regions", rule.LeaderRegion)
	}
	// A small cluster holds as many replicas as it can, but a region must not quietly cost a table any.
	wanted := min(rule.Voters(), len(regions))
	if admitted := len(slices.DeleteFunc(regions, func(region string) bool { return !rule.Admits(region) })); admitted < wanted {
		return pgerr.New(pgerr.InvalidParameterValue, "%d replicas need as many nodes in the table's regions, and there are %d", rule.Voters(), admitted).
			WithHint("Add nodes or regions, or set replicas.")
	}
	return nil
}

func checkTablespace(name string) error {
	if name != "" && name != "pg_default" {
		return pgerr.New(pgerr.UndefinedObject, "tablespace %q does not exist", name)
	}
	return nil
}

func checkTableMethod(name string) error {
	if name != "" && name != "heap" {
		return pgerr.New(pgerr.UndefinedObject, "access method %q does not exist", name)
	}
	return nil
}
