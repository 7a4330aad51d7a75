package sql_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/spandreldb/spandrel/sql/sqltest"
)

// foreignPair is two databases of one server, of which near has the other as the server far, and its tables in the schema far.
type foreignPair struct {
	near, far sqltest.Conn
	address   *url.URL
}

func (p foreignPair) url(user, password, database string) string {
	u := *p.address
	u.User, u.Path = url.UserPassword(user, password), database
	return u.String()
}

func wantError(t *testing.T, c sqltest.Conn, sql, want string) {
	t.Helper()
	if got := c.Try(sql); got != want {
		t.Errorf("%s: got the outcome %q, want %q", sql, got, want)
	}
}

func TestForeignTables(t *testing.T) {
	t.Setenv("PGPASSWORD", sqltest.Password)
	address, err := url.Parse(sqltest.Start(t))
	if err != nil {
		t.Fatal(err)
	}
	admin := sqltest.Connect(t, address.String())
	t.Run("docs", func(t *testing.T) {
		const page = "../docs/foreign.md"
		sqltest.Examples(t, address.String(), page, "billing")
		billing := admin.Run("SELECT datname FROM pg_database ORDER BY oid DESC LIMIT 1")
		if sqltest.Examples(t, address.String(), page, "foreign", "db.example.com", address.Hostname(), "5432", address.Port(), "'billing'", "'"+billing+"'") == 0 {
			t.Error("found no example")
		}
	})
	for name, run := range map[string]func(*testing.T, foreignPair){
		"answers": testForeignAnswers, "plans": testForeignPlans, "snapshot": testForeignSnapshot, "rights": testForeignRights, "definitions": testForeignDefinitions,
	} {
		t.Run(name, func(t *testing.T) {
			admin.Run("CREATE DATABASE near_" + name)
			admin.Run("CREATE DATABASE far_" + name)
			p := foreignPair{address: address}
			p.near, p.far = sqltest.Connect(t, p.url("postgres", sqltest.Password, "near_"+name)), sqltest.Connect(t, p.url("postgres", sqltest.Password, "far_"+name))
			p.far.Run(foreignItems)
			p.near.Run(fmt.Sprintf(`CREATE EXTENSION postgres_fdw; CREATE SCHEMA far;
				CREATE SERVER far FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '%s', port '%s', dbname 'far_%s', sslmode 'disable');
				CREATE USER MAPPING FOR postgres SERVER far OPTIONS (password '%s');
				IMPORT FOREIGN SCHEMA public FROM SERVER far INTO far`, address.Hostname(), address.Port(), name, sqltest.Password))
			run(t, p)
		})
	}
}

const foreignItems = `CREATE TABLE item (id int PRIMARY KEY, n int2, f float4, d numeric(5, 2), s text COLLATE "en-US-x-icu", c char(3), b bool, at timestamp, "a""b" int[]);
	INSERT INTO item SELECT i, nullif(i % 7, 3), i % 5 / 10.0, i % 9 / 4.0, (ARRAY['a', 'B', 'it''s', 'a\b', 'é', '', 'a ', NULL])[1 + i % 8],
		(ARRAY['a', 'B', NULL])[1 + i % 3], nullif(i % 4, 2) > 0, timestamp '2020-01-01' + i % 6 * interval '12 hours', ARRAY[i] FROM generate_series(1, 250) i`

// Whatever is sent to the other server, a foreign table answers as a local copy does, also if it is declared with other types.
func testForeignAnswers(t *testing.T, p foreignPair) {
	p.near.Run(`CREATE FOREIGN TABLE far.recast (id int8, n text, f float8, d numeric(5, 1), s varchar, c text, b bool, at date) SERVER far OPTIONS (schema_name 'public', table_name 'item');
		CREATE TABLE item AS TABLE far.item; CREATE TABLE recast AS TABLE far.recast; CREATE TABLE few AS SELECT * FROM item WHERE id < 9;
		SET timezone = 'Asia/Tokyo'; SET datestyle = 'SQL, DMY'; SET extra_float_digits = -3`)
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	values := map[string][]string{
		"id": {"7", "3000000000", "7.5"}, "n": {"'2'", "'02'", "'10'"}, "f": {"0.1", "0.1::float4", "'NaN'"}, "d": {"0.3", "0.25", "1"}, "b": {"true", "NULL"},
		"s": {"'a'", "'B'", "'it''s'", `'a\b'`, "'a'::bpchar", `'a' COLLATE "C"`}, "c": {"'a'", "'a  '", "'a'::text"},
		"at": {"date '2020-01-02'", "timestamp '2020-01-02 12:00'", "timestamptz '2020-01-02 00:00'"},
	}
	var condition func(depth int) string
	condition = func(depth int) string {
		column, operator := pick("id", "n", "f", "d", "s", "c", "b", "at"), pick("=", "=", "<>", "<", ">=")
		a, b := pick(values[column]...), pick(values[column]...)
		if depth > 0 && random.IntN(3) > 0 {
			return pick("", "NOT ") + "(" + condition(depth-1) + pick(" AND ", " OR ") + condition(depth-1) + ")"
		}
		column = "t." + column
		return pick(column+operator+a, a+" "+operator+column, column+" IS NULL", column+pick(" IN (", " NOT IN (")+a+", "+b+")", "t.b", pick("t.s", "t.c")+pick(" LIKE ", " NOT LIKE ")+pick("'a%'", "'_'"))
	}
	for range 300 {
		join := pick("t.id = o.id", "t.id = o.n AND t.s > o.s", "t.s = o.s", "t.f = o.f AND t.b = o.b", "(t.id = o.id OR t.id = o.n)")
		query := pick("SELECT t.* FROM # t WHERE $", "SELECT count(*) FROM # t WHERE $", "SELECT o.id, t.id FROM few o LEFT JOIN # t ON "+join+" AND $",
			"SELECT id FROM few o WHERE NOT EXISTS (SELECT FROM # t WHERE "+join+" AND $)", "SELECT id FROM # t WHERE id IN (SELECT n FROM few) AND $",
			"SELECT id, (SELECT max(id) FROM # t WHERE "+join+" AND $) FROM few o")
		query, table := "SELECT string_agg(q::text, ' ' ORDER BY q::text) FROM ("+strings.Replace(query, "$", condition(2), 1)+") q", pick("item", "recast")
		p.near.Want(strings.Replace(query, "#", "far."+table, 1), p.near.Run(strings.Replace(query, "#", table, 1)))
	}
}

func testForeignPlans(t *testing.T, p foreignPair) {
	p.near.Run("CREATE TABLE few AS SELECT generate_series(1, 3) AS k")
	for query, want := range map[string]string{
		"SELECT n FROM far.item WHERE id > 240 AND abs(id) > 245": "Rows 10",
		"SELECT n FROM few JOIN far.item ON id = k":               "Rows 3",
		"SELECT n FROM far.item WHERE id IN (TABLE few)":          "Rows 3",
	} {
		before := p.far.Run(fetchedRows)
		p.near.Run(query)
		p.far.Want("SELECT 'Rows ' || ("+fetchedRows+") - "+before, want)
	}
	if plan := p.near.Run("EXPLAIN SELECT n FROM far.item WHERE id > 240"); !strings.Contains(plan, `Remote SQL: SELECT "id", "n" FROM "public"."item" WHERE "id" > 240`) {
		t.Errorf("got the plan\n%s", plan)
	}
	p.near.Run("ANALYZE far.item")
	p.near.Want("SELECT reltuples FROM pg_class WHERE oid = 'far.item'::regclass", "250")

	// Only streaming gets to the end of these.
	p.far.Run("CREATE VIEW endless AS SELECT generate_series(1, 1e15::int8) AS i; CREATE VIEW stuck AS SELECT pg_sleep(3600)::text AS s")
	p.near.Run("IMPORT FOREIGN SCHEMA public EXCEPT (item) FROM SERVER far INTO far")
	p.near.Want("SELECT max(i) FROM (TABLE far.endless LIMIT 5000) v", "5000")
	wantError(t, p.near, "SET LOCAL statement_timeout = 50; TABLE far.stuck", "57014")
	p.near.Want("SELECT count(*) FROM far.item", "250")
}

const fetchedRows = "SELECT coalesce(sum(rows), 0) FROM pg_stat_statements s JOIN pg_database d ON d.oid = dbid WHERE datname = current_database() AND query LIKE 'FETCH%'"

func testForeignSnapshot(t *testing.T, p foreignPair) {
	p.near.Run("CREATE FOREIGN TABLE far.missing (a int) SERVER far")
	p.near.Run("BEGIN ISOLATION LEVEL READ COMMITTED")
	p.near.Want("SELECT n FROM far.item WHERE id = 1", "1")
	p.far.Run("DELETE FROM item WHERE id > 100")
	wantError(t, p.near, "SAVEPOINT s; TABLE far.missing", "42P01")
	p.near.Run("ROLLBACK TO s")
	p.near.Want("SELECT count(*) FROM far.item", "250")

	// A new connection would have another snapshot, so only the next transaction makes one.
	terminate := func() {
		const theirs = " FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'postgres_fdw'"
		for p.far.Run("SELECT pg_terminate_backend(pid)" + theirs); p.far.Run("SELECT count(*)"+theirs) != "0"; {
			time.Sleep(time.Millisecond)
		}
	}
	terminate()
	for range 2 {
		wantError(t, p.near, "TABLE far.item", "08006")
		p.near.Run("ROLLBACK TO s")
	}
	p.near.Run("COMMIT")
	p.near.Want("SELECT count(*) FROM far.item", "100")
	terminate()
	p.near.Want("SELECT count(*) FROM far.item", "100")
	p.near.Want("SELECT postgres_fdw_disconnect('far'), postgres_fdw_disconnect_all()", "t|f")
}

func testForeignRights(t *testing.T, p foreignPair) {
	p.near.Run(`CREATE ROLE guest LOGIN PASSWORD 'guessed'; GRANT USAGE ON SCHEMA far TO guest; GRANT USAGE ON FOREIGN DATA WRAPPER postgres_fdw TO guest;
		CREATE VIEW lent AS SELECT count(*) FROM far.item; GRANT SELECT ON far.item, lent TO guest`)
	guest := sqltest.Connect(t, p.url("guest", "guessed", "near_rights"))
	guest.Want("TABLE lent", "250")
	wantError(t, guest, "TABLE far.item", "42704")
	wantError(t, guest, "CREATE USER MAPPING FOR guest SERVER far", "42501")
	p.near.Run("ALTER SERVER far OWNER TO guest")
	guest.Want("SELECT usename, umoptions FROM pg_user_mappings", "postgres|NULL")
	guest.Want("SELECT option_name, option_value FROM information_schema.user_mapping_options", "password|NULL")
	for _, refused := range []string{
		"TABLE pg_user_mapping", "CREATE SERVER mine FOREIGN DATA WRAPPER postgres_fdw", "ALTER SERVER far OPTIONS (SET port '1')",
		"CREATE USER MAPPING FOR guest SERVER far OPTIONS (password_required 'false')", "CREATE USER MAPPING FOR guest SERVER far OPTIONS (sslkey 'key')",
	} {
		wantError(t, guest, refused, "42501")
	}
	guest.Run("CREATE USER MAPPING FOR guest SERVER far OPTIONS (user 'postgres')")
	wantError(t, guest, "TABLE far.item", "2F003")
	// The node's environment has the right password.
	p.near.Run("ALTER USER MAPPING FOR guest SERVER far OPTIONS (password_required 'false')")
	wantError(t, guest, "TABLE far.item", "08001")
	wantError(t, guest, "ALTER USER MAPPING FOR guest SERVER far OPTIONS (SET user 'other')", "42501")

	// Under a mapping that names no user, each role logs in as itself, also within one transaction.
	p.far.Run("CREATE VIEW who AS SELECT current_user::text; GRANT SELECT ON who TO PUBLIC")
	p.near.Run(`CREATE ROLE visitor LOGIN PASSWORD 'guessed'; CREATE FOREIGN TABLE who ("current_user" text) SERVER far;
		CREATE VIEW owners AS TABLE who; ALTER VIEW owners OWNER TO visitor; GRANT SELECT ON who, owners TO PUBLIC;
		DROP USER MAPPING FOR guest SERVER far; CREATE USER MAPPING FOR PUBLIC SERVER far OPTIONS (password 'guessed')`)
	guest.Want("SELECT * FROM owners, who", "visitor|guest")

	p.near.Run(`ALTER USER MAPPING FOR postgres SERVER far OPTIONS (SET password 'it''s hidden'); ALTER SERVER far OPTIONS (SET sslmode 'odd')`)
	err := p.near.PgConn().Exec(t.Context(), "TABLE far.item").Close()
	if e, ok := errors.AsType[*pgconn.PgError](err); !ok || !strings.Contains(e.Detail, "sslmode is invalid") || strings.Contains(fmt.Sprintf("%#v", e), "hidden") {
		t.Errorf("got %#v", err)
	}
	p.near.Run("REASSIGN OWNED BY guest TO postgres; DROP OWNED BY guest; DROP ROLE guest")
}

func testForeignDefinitions(t *testing.T, p foreignPair) {
	p.near.Run(`ALTER FOREIGN TABLE far.item RENAME id TO key; ALTER FOREIGN TABLE far.item RENAME TO thing; ALTER SERVER far RENAME TO away;
		ALTER FOREIGN TABLE far.thing DROP n, ADD again text OPTIONS (column_name 's'), ALTER d TYPE text, OPTIONS (ADD fetch_size '7')`)
	p.near.Want("SELECT key, again, d FROM far.thing WHERE key IN (1, 2) ORDER BY 1", "1|B|0.25\n2|it's|0.50")
	p.near.Want("SELECT ftrelid::regclass, srvname, ftoptions FROM pg_foreign_table JOIN pg_foreign_server s ON s.oid = ftserver", "far.thing|away|{schema_name=public,table_name=item,fetch_size=7}")
	p.near.Run("CREATE TABLE job AS SELECT 1 AS key")
	p.near.Want("SELECT again FROM job JOIN far.thing USING (key) FOR UPDATE OF job", "B")
	p.near.Want("SELECT (pg_identify_object(tableoid, oid, 0)).identity FROM pg_user_mapping", "postgres on server away")
	for sql, want := range map[string]string{
		"SELECT FROM (TABLE far.thing) t FOR SHARE": "0A000",

		"INSERT INTO far.thing VALUES (0)": "0A000", "DELETE FROM far.thing": "0A000", "SELECT FROM far.thing FOR UPDATE": "0A000", "TRUNCATE far.thing": "42809",
		"CREATE INDEX ON far.thing (key)": "42809", "DROP TABLE far.thing": "42809", "CREATE FOREIGN TABLE keyed (a int PRIMARY KEY) SERVER away": "0A000",
		"DROP SERVER away": "2BP01", "DROP EXTENSION postgres_fdw": "2BP01", "ALTER SERVER away OPTIONS (passfile 'x')": "HV00D", "ALTER SERVER away OPTIONS (port '1')": "42710",
		"ALTER SERVER away OPTIONS (fetch_size '0')": "22023", "IMPORT FOREIGN SCHEMA none_such FROM SERVER away INTO far": "HV00Q",
		"ALTER FOREIGN TABLE far.thing ALTER s TYPE int; TABLE far.thing": "22P02",
	} {
		wantError(t, p.near, sql, want)
	}
	p.near.Run("DROP EXTENSION postgres_fdw CASCADE")
	p.near.Want("SELECT (SELECT count(*) FROM pg_user_mappings), to_regclass('far.thing')", "0|NULL")
}
