package foreign

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// A Place is a kind of object or statement that has options.
type Place map[string]func(value string) bool

func anything(string) bool { return true }

func isBool(value string) bool {
	_, ok := types.ParseBool(value)
	return ok
}

func isCount(value string) bool {
	n, err := strconv.ParseInt(value, 10, 32)
	return err == nil && n > 0
}

func isCost(value string) bool {
	cost, err := strconv.ParseFloat(value, 64)
	return err == nil && cost >= 0
}

// The places. Options that only steer PostgreSQL's planner, its writes or TCP's keep-alives are accepted, and have no effect.
var (
	OnServer = Place{
		"host": anything, "hostaddr": anything, "port": anything, "dbname": anything, "connect_timeout": anything, "options": anything,
		"application_name": anything, "target_session_attrs": anything, "channel_binding": anything, "sslmode": anything,
		"sslnegotiation": anything, "sslsni": anything, "sslrootcert": anything, "sslcert": anything, "sslkey": anything,
		"fetch_size": isCount, "keep_connections": isBool,
		"use_remote_estimate": isBool, "fdw_startup_cost": isCost, "fdw_tuple_cost": isCost, "extensions": anything, "analyze_sampling": anything,
		"async_capable": isBool, "updatable": isBool, "truncatable": isBool, "batch_size": isCount, "parallel_commit": isBool, "parallel_abort": isBool,
		"keepalives": anything, "keepalives_idle": anything, "keepalives_interval": anything, "keepalives_count": anything,
	}
	OnMapping = Place{"user": anything, "password": anything, "password_required": isBool, "sslcert": anything, "sslkey": anything, "sslpassword": anything}
	OnTable   = Place{
		"schema_name": anything, "table_name": anything, "fetch_size": isCount,
		"use_remote_estimate": isBool, "analyze_sampling": anything, "async_capable": isBool, "updatable": isBool, "truncatable": isBool, "batch_size": isCount,
	}
	OnColumn = Place{"column_name": anything}
	OnImport = Place{"import_collate": isBool, "import_default": isBool, "import_generated": isBool, "import_not_null": isBool}
)

// Check refuses an option that the place does not have, or a value that it cannot take.
func (p Place) Check(name, value string) error {
	switch valid := p[name]; {
	case valid == nil:
		return pgerr.New(pgerr.FDWInvalidOptionName, "invalid option %q", name).
			WithHint("The options here are %s.", strings.Join(slices.Sorted(maps.Keys(p)), ", "))
	case valid(value):
		return nil
	case valid("on"):
		return pgerr.New(pgerr.SyntaxError, "%s requires a Boolean value", name)
	}
	return pgerr.New(pgerr.InvalidParameterValue, "invalid value for option %q: %s", name, value)
}

// CheckUnprivileged refuses the options of a mapping that only a superuser may give: they would log in by the node's address or files.
func CheckUnprivileged(options catalog.Options) error {
	if !options.Bool("password_required", true) || options.Get("sslcert", "")+options.Get("sslkey", "") != "" {
		return pgerr.New(pgerr.InsufficientPrivilege, "password_required=false, sslcert and sslkey are superuser-only").
			WithHint("A user mapping that has them may only be created or changed by a superuser.")
	}
	return nil
}

// A target is all that decides a connection.
type target struct{ keywords, application, options, address string }

// targetOf gives every keyword a value, so that none is taken from the environment (invariant 3).
func targetOf(server *catalog.Server, mapping *catalog.UserMapping, user string, trusted bool) (target, error) {
	given := slices.Concat(mapping.Options, server.Options)
	address, methods := given.Get("hostaddr", ""), ""
	if !trusted {
		// The other server might let the node in for its address, whoever is asking.
		if methods = "password,md5,scram-sha-256"; given.Get("password", "") == "" {
			return target{}, pgerr.New(pgerr.ProhibitedSQLStatementInRoutine, "password is required").
				WithDetail("Non-superusers must provide a password in the user mapping.")
		}
	}
	var keywords strings.Builder
	escape := strings.NewReplacer(`\`, `\\`, `'`, `\'`)
	for _, k := range [][2]string{
		{"host", cmp.Or(address, "localhost")}, {"port", "5432"}, {"user", user}, {"dbname", user}, {"password"}, {"passfile"}, {"require_auth", methods},
		{"connect_timeout", "10"}, {"target_session_attrs", "any"}, {"channel_binding", "prefer"}, {"min_protocol_version", "3.0"}, {"max_protocol_version", "3.0"},
		{"sslmode", "prefer"}, {"sslnegotiation", "postgres"}, {"sslsni", "1"}, {"sslcertmode", "allow"}, {"sslrootcert"}, {"sslcert"}, {"sslkey"}, {"sslpassword"},
	} {
		fmt.Fprintf(&keywords, "%s='%s' ", k[0], escape.Replace(cmp.Or(given.Get(k[0], ""), k[1])))
	}
	return target{keywords.String(), given.Get("application_name", "postgres_fdw"), given.Get("options", ""), address}, nil
}
