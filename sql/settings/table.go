package settings

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spandreldb/spandrel/sql/parse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/stream/slot"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// Severity ranks a notice for client_min_messages.
type Severity uint8

// The severities, least first.
const (
	Debug Severity = iota + 4
	Log
	Notice
	Warning
	Error
	Info // always sent
)

var severityNames = []string{"debug5", "debug4", "debug3", "debug2", "debug", "log", "notice", "warning", "error", "info"}

// String returns the severity as the protocol spells it.
func (s Severity) String() string { return strings.ToUpper(severityNames[s]) }

// ServerVersion is the version of PostgreSQL whose grammar and catalogs clients can rely on.
const ServerVersion = "17.0"

// The parameters that the engine names.
var (
	TransactionIsolation  = isolation("transaction_isolation", currentTransaction).with(keptByResetAll)
	TransactionReadOnly   = flagOf("transaction_read_only", func(v *Values) *bool { return &v.Transaction.ReadOnly }).with(keptByResetAll)
	TransactionDeferrable = flagOf("transaction_deferrable", func(v *Values) *bool { return &v.Transaction.Deferrable }).with(keptByResetAll)
	Locking               = enum("spandrel.locking", "pessimistic", "optimistic").then(func(v *Values, s string) { v.Optimistic = s == "optimistic" })

	SessionAuthorization = text("session_authorization", "").with(reported | keptByResetAll).then(func(v *Values, s string) { v.SessionUser = s })
	Role                 = text("role", "none").with(keptByResetAll).then(func(v *Values, s string) { v.Role = s })
	IsSuperuser          = boolean("is_superuser", false).with(reported | keptByResetAll).by(Internal)
	SlowStatement        = integer("log_min_duration_statement", -1, -1, math.MaxInt32, "ms").by(Superuser).then(func(v *Values, s string) { v.SlowStatement = time.Duration(number(s)) * time.Millisecond })
	MaxConnections       = integer("max_connections", 0, 0, math.MaxInt32, "").with(keptByResetAll).by(Internal)
)

var table = slices.Concat(clusterSettings, []*Setting{
	TransactionIsolation, TransactionReadOnly, TransactionDeferrable, Locking, text("spandrel.read_at", "").checked(readAt),
	SessionAuthorization, Role, IsSuperuser, MaxConnections, SlowStatement,

	isolation("default_transaction_isolation", func(v *Values) *Characteristics { return &v.Defaults }),
	flagOf("default_transaction_read_only", func(v *Values) *bool { return &v.Defaults.ReadOnly }).with(reported),
	flagOf("default_transaction_deferrable", func(v *Values) *bool { return &v.Defaults.Deferrable }),

	timeout("statement_timeout", func(v *Values) *time.Duration { return &v.StatementTimeout }),
	timeout("lock_timeout", func(v *Values) *time.Duration { return &v.LockTimeout }),
	timeout("transaction_timeout", func(v *Values) *time.Duration { return &v.TransactionTimeout }),
	timeout("idle_in_transaction_session_timeout", func(v *Values) *time.Duration { return &v.IdleInTransactionTimeout }),
	timeout("idle_session_timeout", func(v *Values) *time.Duration { return &v.IdleSessionTimeout }),

	text("search_path", `"$user", public`).with(reported | list | quotedList).checked(setSearchPath),
	text("application_name", "").with(reported).checked(setApplicationName),
	text("client_encoding", "UTF8").with(reported).checked(checkEncoding),
	text("TimeZone", "UTC").with(reported).checked(func(v *Values, s string) (string, error) { return v.env.SetTimeZone(s) }),
	text("DateStyle", "ISO, MDY").with(reported | list).checked(func(v *Values, s string) (string, error) { return v.env.SetDateStyle(s) }),
	enum("IntervalStyle", "postgres", "postgres_verbose", "sql_standard", "iso_8601").with(reported).
		checked(func(v *Values, s string) (string, error) { return v.env.SetIntervalStyle(s) }),
	integer("extra_float_digits", 1, -15, 3, "").then(func(v *Values, s string) { v.env.ExtraFloatDigits = number(s) }),
	enum("bytea_output", "hex", "escape").then(func(v *Values, s string) { v.env.ByteaEscape = s == "escape" }),
	text("default_text_search_config", "pg_catalog.english").checked(func(v *Values, s string) (string, error) { return v.env.SetSearchConfig(s) }),
	enum("client_min_messages", "notice", "debug5", "debug4", "debug3", "debug2", "debug1", "debug", "log", "info", "warning", "error").then(setMinSeverity),
	boolean("plpgsql.check_asserts", true),
	enum("plpgsql.variable_conflict", "error", "use_column", "use_variable").by(Superuser),
	text("plpgsql.extra_warnings", "none").with(list),
	text("plpgsql.extra_errors", "none").with(list),
	boolean("check_function_bodies", true).then(func(v *Values, s string) { v.CheckBodies = s == "on" }),
	enum("session_replication_role", "origin", "replica", "local").by(Superuser).then(func(v *Values, s string) { v.Replica = s == "replica" }),
	boolean("row_security", true).then(func(v *Values, s string) { v.RowSecurity = s == "on" }),
	text("restrict_nonsystem_relation_kind", "").with(list).then(func(v *Values, s string) {
		v.RestrictViews, v.RestrictForeign = strings.Contains(strings.ToLower(s), "view"), strings.Contains(strings.ToLower(s), "foreign-table")
	}),
	integer("spandrel.plan_seed", 0, 0, math.MaxInt32, "").then(func(v *Values, s string) { v.PlanSeed = uint64(number(s)) }),

	// Other values of these would change results, and are not implemented.
	boolean("standard_conforming_strings", true).with(reported).only(),
	boolean("array_nulls", true).only(),
	boolean("transform_null_equals", false).only(),
	boolean("quote_all_identifiers", false).only(),
	boolean("default_with_oids", false).only(),
	enum("backslash_quote", "safe_encoding", "on", "off").only("on"),
	enum("password_encryption", "scram-sha-256", "md5").only(),
	text("createrole_self_grant", "").only(),
	text("default_tablespace", "").only("pg_default"),
	text("temp_tablespaces", "").only("pg_default"),
	text("default_table_access_method", "heap").only(),
	text("timezone_abbreviations", "Default").only(),
	locale("lc_monetary"), locale("lc_numeric"), locale("lc_time"),
	text("lc_messages", "C.UTF-8"),

	// Facts about the server.
	fact("server_version", ServerVersion).with(reported),
	integer("server_version_num", 170000, 170000, 170000, "").by(Internal),
	fact("server_encoding", "UTF8").with(reported),
	boolean("integer_datetimes", true).with(reported).by(Internal),
	boolean("in_hot_standby", false).with(reported).by(Internal),
	integer("scram_iterations", 4096, 4096, 4096, "").with(reported).by(Internal),
	integer("max_identifier_length", 63, 63, 63, "").by(Internal),
	integer("max_index_keys", 32, 32, 32, "").by(Internal),
	integer("max_function_args", 100, 100, 100, "").by(Internal),
	integer("max_prepared_transactions", 0, 0, 0, "").by(Internal),
	integer("block_size", 8192, 8192, 8192, "").by(Internal),
	boolean("fsync", true).by(Internal),
	boolean("ssl", true).by(Internal),
	boolean("hot_standby", false).by(Internal),
	boolean("autovacuum", false).by(Internal),
	boolean("track_commit_timestamp", false).by(Internal),
	integer("max_wal_senders", slot.Most, slot.Most, slot.Most, "").by(Internal),
	integer("max_replication_slots", slot.Most, slot.Most, slot.Most, "").by(Internal),
	integer("superuser_reserved_connections", 0, 0, 0, "").by(Internal),
	fact("wal_level", "logical"),
	fact("data_directory_mode", "0700"),
	fact("shared_preload_libraries", ""),

	// These tune PostgreSQL. They are accepted so that scripts run, and change nothing here.
	enum("synchronous_commit", "on", "off", "local", "remote_write", "remote_apply"),
	enum("xmloption", "content", "document"),
	enum("xmlbinary", "base64", "hex"),
	enum("constraint_exclusion", "partition", "on", "off"),
	enum("plan_cache_mode", "auto", "force_generic_plan", "force_custom_plan"),
	enum("debug_parallel_query", "off", "on", "regress"),
	enum("compute_query_id", "auto", "regress", "on", "off"),
	enum("default_toast_compression", "pglz", "lz4"),
	enum("log_statement", "none", "ddl", "mod", "all").by(Superuser),
	enum("track_functions", "none", "pl", "all").by(Superuser),
	text("log_min_messages", "warning").by(Superuser),
	text("log_min_error_statement", "error").by(Superuser),
	integer("deadlock_timeout", 1000, 1, math.MaxInt32, "ms").by(Superuser),
	integer("client_connection_check_interval", 0, 0, math.MaxInt32, "ms"),
	integer("tcp_user_timeout", 0, 0, math.MaxInt32, "ms"),
	integer("temp_file_limit", -1, -1, math.MaxInt32, "kB").by(Superuser),
	integer("vacuum_cost_delay", 0, 0, 100, "ms"),
	integer("work_mem", 4096, 64, math.MaxInt32, "kB"),
	integer("maintenance_work_mem", 65536, 64, math.MaxInt32, "kB"),
	integer("max_stack_depth", 2048, 100, math.MaxInt32, "kB").by(Superuser),
	integer("default_statistics_target", 100, 1, 10000, ""),
}, each(func(name string) *Setting { return boolean(name, true) }, `
	enable_async_append enable_bitmapscan enable_gathermerge enable_group_by_reordering enable_hashagg enable_hashjoin
	enable_incremental_sort enable_indexonlyscan enable_indexscan enable_material enable_memoize enable_mergejoin
	enable_nestloop enable_parallel_append enable_parallel_hash enable_partition_pruning enable_presorted_aggregate
	enable_seqscan enable_sort enable_tidscan escape_string_warning geqo parallel_leader_participation
	synchronize_seqscans track_activities track_counts`,
), each(func(name string) *Setting { return boolean(name, false) }, `
	enable_partitionwise_aggregate enable_partitionwise_join jit track_io_timing`,
), each(func(name string) *Setting { return integer(name, 0, 0, math.MaxInt32, "") }, `
	effective_io_concurrency from_collapse_limit geqo_threshold join_collapse_limit max_parallel_maintenance_workers
	max_parallel_workers max_parallel_workers_per_gather tcp_keepalives_count`,
), each(func(name string) *Setting { return integer(name, 0, 0, math.MaxInt32, "s") }, `
	tcp_keepalives_idle tcp_keepalives_interval`,
), each(func(name string) *Setting { return integer(name, 0, 0, math.MaxInt32, "kB") }, `
	effective_cache_size min_parallel_index_scan_size min_parallel_table_scan_size temp_buffers`,
), each(func(name string) *Setting {
	return &Setting{Name: name, Kind: Real, Context: User, Default: "1", Min: -1, Max: math.MaxFloat64}
}, `
	cpu_index_tuple_cost cpu_operator_cost cpu_tuple_cost cursor_tuple_fraction hash_mem_multiplier jit_above_cost
	jit_inline_above_cost jit_optimize_above_cost parallel_setup_cost parallel_tuple_cost random_page_cost seq_page_cost`,
))

var byName = func() map[string]*Setting {
	m := map[string]*Setting{}
	for _, s := range table {
		m[strings.ToLower(s.Name)] = s
	}
	return m
}()

func each(declare func(name string) *Setting, names string) []*Setting {
	var all []*Setting
	for name := range strings.FieldsSeq(names) {
		all = append(all, declare(name))
	}
	return all
}

func text(name, value string) *Setting {
	return &Setting{Name: name, Kind: String, Context: User, Default: value}
}

func fact(name, value string) *Setting { return text(name, value).by(Internal) }

func locale(name string) *Setting { return text(name, "C.UTF-8").only("C", "POSIX", "C.utf8") }

func boolean(name string, value bool) *Setting {
	return &Setting{Name: name, Kind: Bool, Context: User, Default: formatBool(value)}
}

func integer(name string, value int, low, high float64, unit string) *Setting {
	return &Setting{Name: name, Kind: Integer, Context: User, Default: strconv.Itoa(value), Min: low, Max: high, Unit: unit}
}

// enum takes its first option as the default.
func enum(name string, options ...string) *Setting {
	return &Setting{Name: name, Kind: Enum, Context: User, Default: options[0], Options: options}
}

func (s *Setting) with(f flag) *Setting { s.flags |= f; return s }

func (s *Setting) by(c Context) *Setting { s.Context = c; return s }

func (s *Setting) checked(apply func(*Values, string) (string, error)) *Setting {
	s.apply = apply
	return s
}

func (s *Setting) then(apply func(*Values, string)) *Setting {
	return s.checked(func(v *Values, value string) (string, error) { apply(v, value); return value, nil })
}

// only refuses every value but the default and those that mean the same.
func (s *Setting) only(same ...string) *Setting {
	return s.checked(func(_ *Values, value string) (string, error) {
		if value != s.Default && !slices.Contains(same, value) {
			return "", pgerr.Unsupported("%s = %s", s.Name, value)
		}
		return value, nil
	})
}

func number(normalized string) int {
	n, _ := strconv.Atoi(normalized) // normalize wrote it.
	return n
}

func timeout(name string, field func(*Values) *time.Duration) *Setting {
	return integer(name, 0, 0, math.MaxInt32, "ms").then(func(v *Values, s string) { *field(v) = time.Duration(number(s)) * time.Millisecond })
}

func flagOf(name string, field func(*Values) *bool) *Setting {
	s := boolean(name, false).then(func(v *Values, s string) { *field(v) = s == "on" })
	s.show = func(v *Values) string { return formatBool(*field(v)) }
	return s
}

func currentTransaction(v *Values) *Characteristics { return &v.Transaction }

func isolation(name string, field func(*Values) *Characteristics) *Setting {
	s := enum(name, "repeatable read", "serializable", "read committed", "read uncommitted")
	s.then(func(v *Values, level string) {
		c := field(v)
		switch c.level = level; level {
		case "repeatable read":
			c.Isolation = txn.RepeatableRead
		case "serializable":
			c.Isolation = txn.Serializable
		default:
			c.Isolation = txn.ReadCommitted
		}
	})
	s.show = func(v *Values) string { return cmp.Or(field(v).level, s.Default) }
	return s
}

func setMinSeverity(v *Values, name string) {
	v.MinSeverity = Severity(max(0, slices.Index(severityNames, name)))
	if v.MinSeverity == Info {
		v.MinSeverity = Notice
	}
}

func setApplicationName(v *Values, name string) (string, error) {
	var clean []byte
	for _, c := range []byte(name) {
		if c < ' ' || c > '~' {
			clean = fmt.Appendf(clean, `\x%02x`, c)
		} else {
			clean = append(clean, c)
		}
	}
	v.ApplicationName = types.CutName(string(clean))
	return v.ApplicationName, nil
}

func checkEncoding(_ *Values, name string) (string, error) {
	switch strings.NewReplacer("-", "", "_", "").Replace(strings.ToLower(strings.Trim(name, "'"))) {
	case "utf8", "unicode":
		return "UTF8", nil
	case "sqlascii":
		return "SQL_ASCII", nil // It asks for no conversion.
	}
	return "", pgerr.Unsupported("client encoding \"%s\"", name).WithHint("Use UTF8.")
}

var pathItem = regexp.MustCompile(`^\s*("(?:[^"]|"")*"|[^",\s][^,\s]*)\s*(,|$)`)

func setSearchPath(v *Values, value string) (string, error) {
	var path []string
	for rest, more := value, strings.TrimSpace(value) != ""; more; {
		item := pathItem.FindStringSubmatch(rest)
		if item == nil {
			return "", pgerr.New(pgerr.InvalidParameterValue, `invalid value for parameter "search_path": "%s"`, value).WithDetail("List syntax is invalid.")
		}
		name := parse.Token{Kind: parse.Word, Text: item[1]}
		if item[1][0] == '"' {
			name.Kind = parse.QuotedName
		}
		path = append(path, types.CutName(name.Name()))
		rest, more = rest[len(item[0]):], item[2] != ""
	}
	v.SearchPath = path
	return value, nil
}
