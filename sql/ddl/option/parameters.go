package option

import (
	"math"
	"slices"
	"strconv"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// The parameters that decide how a table is stored.
const (
	HashShards   = "hash_shards"
	InterleaveIn = "interleave_in"
	ExpireAt     = "expire_at"
)

// Parameters maps the names of storage parameters to tests of their values.
type Parameters map[string]func(value string) bool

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

// OneOf returns a test for some words, in any case.
func OneOf(values ...string) func(string) bool {
	return func(value string) bool { return slices.Contains(values, strings.ToLower(value)) }
}

func isName(value string) bool { return value != "" }

var shardCount = wholeBetween(2, catalog.MaxShards)

func isBool(value string) bool {
	_, ok := types.ParseBool(value)
	return ok
}

// What each kind of object takes. PostgreSQL's own for tables and indexes tune what Spandrel does not have, and are kept for dumps.
var (
	OfTables = func() Parameters {
		p := Parameters{
			"fillfactor": between(10, 100), "toast_tuple_target": between(128, 8160), "parallel_workers": between(0, 1024),
			"autovacuum_enabled": isBool, "vacuum_truncate": isBool, "user_catalog_table": isBool,
			"vacuum_index_cleanup":        func(value string) bool { return isBool(value) || value == "auto" },
			"log_autovacuum_min_duration": between(-1, math.MaxInt32),

			HashShards: shardCount, InterleaveIn: isName, ExpireAt: isName,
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
	OfIndexes = map[string]Parameters{
		"btree":  {"fillfactor": between(10, 100), "deduplicate_items": isBool, HashShards: shardCount},
		"hash":   {"fillfactor": between(10, 100), HashShards: shardCount},
		"gist":   {"fillfactor": between(10, 100), "buffering": OneOf("on", "off", "auto")},
		"spgist": {"fillfactor": between(10, 100)},
		"gin":    {"fastupdate": isBool, "gin_pending_list_limit": between(64, math.MaxInt32)},
		"brin":   {"pages_per_range": between(1, 131072), "autosummarize": isBool},
	}
	OfViews   = Parameters{"check_option": OneOf("local", "cascaded"), "security_barrier": isBool, "security_invoker": isBool}
	OfColumns = Parameters{"n_distinct": between(-1, math.MaxFloat64), "n_distinct_inherited": between(-1, math.MaxFloat64)}
)

// ParametersOf returns those that a table or a view takes.
func ParametersOf(r *catalog.Relation) Parameters {
	switch r.Kind {
	case catalog.KindView:
		return OfViews
	case catalog.KindPartitioned:
		return nil
	}
	return OfTables
}

// Set returns current, a list of name=value, with the given parameters set.
func (p Parameters) Set(current []string, nodes []*pg.Node) ([]string, error) {
	seen := map[string]bool{}
	for _, n := range nodes {
		option := n.GetDefElem()
		name, value := option.Defname, Text(option)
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
		current = append(Without(current, name), name+"="+value)
	}
	return current, nil
}

// Alter applies SET (…) or RESET (…).
func (p Parameters) Alter(current []string, cmd *pg.AlterTableCmd) ([]string, error) {
	nodes := cmd.Def.GetList().Items
	if cmd.Subtype == pg.AlterTableType_AT_SetRelOptions || cmd.Subtype == pg.AlterTableType_AT_SetOptions {
		return p.Set(current, nodes)
	}
	for _, n := range nodes {
		if n.GetDefElem().Arg != nil {
			return nil, pgerr.New(pgerr.SyntaxError, "RESET must not include values for parameters")
		}
		current = Without(current, n.GetDefElem().Defname)
	}
	return current, nil
}

// Without removes a parameter from a list of name=value.
func Without(current []string, name string) []string {
	return slices.DeleteFunc(current, func(p string) bool { return strings.HasPrefix(p, name+"=") })
}
