package sql_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/spandreldb/spandrel/internal/testcluster"
	"github.com/spandreldb/spandrel/sql/sqltest"
	"github.com/spandreldb/spandrel/sql/stream/pgoutput"
	"github.com/spandreldb/spandrel/sql/stream/subscribe"
)

func inDatabase(url, name string) string { return strings.Replace(url, "/postgres?", "/"+name+"?", 1) }

// await repeats a query until it returns want.
func await(t *testing.T, c sqltest.Conn, query, want string) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); c.Run(query) != want; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%s: got %q, want %q (%s)", query, c.Run(query), want, c.Run("SELECT last_error FROM pg_stat_subscription_stats"))
		}
	}
}

// subscribed returns connections to two databases of one node that have the same schema. The second subscribes to the first.
func subscribed(t *testing.T, schema, publication, options string) (source, target sqltest.Conn) {
	url := sqltest.Start(t)
	source = sqltest.Connect(t, url)
	source.Run("CREATE DATABASE target")
	target = sqltest.Connect(t, inDatabase(url, "target"))
	source.Run(schema + "; " + publication)
	target.Run(schema)
	target.Run("CREATE SUBSCRIPTION s CONNECTION '" + url + "' PUBLICATION p " + options)
	return source, target
}

func TestASubscriberEndsWithTheSameRows(t *testing.T) {
	t.Parallel()
	source, target := subscribed(t, `
		CREATE TABLE keyed (id int PRIMARY KEY, u int UNIQUE, e text, n int); CREATE UNIQUE INDEX ON keyed (lower(e));
		CREATE TABLE bag (a int, j json); ALTER TABLE bag REPLICA IDENTITY FULL;
		CREATE TABLE named (u int NOT NULL, g int GENERATED ALWAYS AS IDENTITY, d int GENERATED ALWAYS AS (u * 2) STORED);
		CREATE UNIQUE INDEX name ON named (u); ALTER TABLE named REPLICA IDENTITY USING INDEX name;
		CREATE TABLE parted (id int PRIMARY KEY, v int) PARTITION BY RANGE (id);
		CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (10); CREATE TABLE high (v int, id int NOT NULL); ALTER TABLE parted ATTACH PARTITION high DEFAULT;
		CREATE TABLE parent (id int PRIMARY KEY, v int) WITH (hash_shards = 4);
		CREATE TABLE child (id int REFERENCES parent ON DELETE CASCADE, k int, PRIMARY KEY (id, k)) WITH (interleave_in = 'parent');
		CREATE TABLE done (n int)`,
		`INSERT INTO keyed SELECT g, g, 'e' || g, 0 FROM generate_series(0, 19) g; INSERT INTO parent SELECT g, 0 FROM generate_series(0, 19) g;
		CREATE PUBLICATION p FOR ALL TABLES WITH (publish_via_partition_root)`, "")
	statements := []string{
		"INSERT INTO keyed VALUES (#, #, 'E#', 0)", "UPDATE keyed SET u = # WHERE id = #", "UPDATE keyed SET e = 'E#' WHERE id = #", "DELETE FROM keyed WHERE id = #",
		"UPDATE keyed SET id = # WHERE id = #", "UPDATE keyed SET u = -1 - u; UPDATE keyed SET u = -u % 20", "UPDATE keyed SET u = -1 - u; UPDATE keyed SET u = 20 + u",
		"UPDATE keyed SET e = upper(e) || '!'; UPDATE keyed SET e = 'e' || (substring(e FROM '\\d+')::int + 1)", "ALTER TABLE keyed ALTER n TYPE int USING n + id % 2",
		"INSERT INTO bag VALUES (# % 3, '[#]'), (NULL, NULL)", "UPDATE bag SET a = a + 1", "DELETE FROM bag WHERE ctid = (SELECT min(ctid) FROM bag)",
		"TRUNCATE bag", "ALTER TABLE bag ALTER a TYPE int USING a % 2", "TRUNCATE bag; INSERT INTO bag SELECT g FROM generate_series(1, 1100) g; DELETE FROM bag WHERE a > #",
		"INSERT INTO named (u) VALUES (#)", "UPDATE named SET u = -1 - u; UPDATE named SET u = -u % 20", "UPDATE named SET g = DEFAULT", "DELETE FROM named WHERE u = #",
		"INSERT INTO parted VALUES (#, #)", "UPDATE parted SET id = # WHERE id < #", "UPDATE parted SET v = #", "TRUNCATE parted",
		"INSERT INTO child VALUES (#, #)", "DELETE FROM parent WHERE id = #", "INSERT INTO parent VALUES (#, 0)", "UPDATE parent SET v = #", "TRUNCATE child",
	}
	var tables []string
	for _, name := range strings.Fields("keyed bag named parted parent child done") {
		tables = append(tables, fmt.Sprintf("SELECT '%s', t::text FROM %[1]s t", name))
	}
	everything := strings.Join(tables, " UNION ALL ") + " ORDER BY 1, 2"
	rng := rand.New(rand.NewPCG(1, 1))
	for round := range 8 {
		for range 25 {
			source.Run("BEGIN")
			for range 1 + rng.IntN(6) {
				text := statements[rng.IntN(len(statements))]
				for strings.Contains(text, "#") {
					text = strings.Replace(text, "#", fmt.Sprint(rng.IntN(20)), 1)
				}
				if code := source.Try("SAVEPOINT s; " + text); strings.HasPrefix(code, "23") {
					source.Run("ROLLBACK TO s")
				} else if code != "" {
					t.Fatalf("%s: %s", text, code)
				}
			}
			source.Run("COMMIT")
		}
		source.Run("INSERT INTO done VALUES (1)")
		await(t, target, "SELECT count(*) FROM done", fmt.Sprint(round+1))
		await(t, target, "SELECT count(*) FROM pg_subscription_rel WHERE srsubstate <> 'r'", "0")
		target.Want(everything, source.Run(everything))
	}
	target.Want("SELECT last_error FROM pg_stat_subscription_stats", "NULL")
}

func TestASubscriptionIsAlteredAndDropped(t *testing.T) {
	t.Parallel()
	source, target := subscribed(t, "CREATE TABLE t (id int PRIMARY KEY, v text, secret text); CREATE TABLE later (id int PRIMARY KEY)",
		"INSERT INTO t VALUES (1, 'a', 's'), (11, 'b', 's'); INSERT INTO later VALUES (1); CREATE PUBLICATION p FOR TABLE t (id, v) WHERE (id > 10)", "WITH (disable_on_error)")
	const rows = "SELECT * FROM t ORDER BY id"
	await(t, target, rows, "11|b|NULL")
	source.Run("UPDATE t SET id = 23 - id; INSERT INTO t VALUES (2), (30); DELETE FROM t WHERE id = 12")
	await(t, target, rows, "22|a|NULL\n30|NULL|NULL")

	source.Run("ALTER PUBLICATION p ADD TABLE later; INSERT INTO later VALUES (2)")
	target.Run("ALTER SUBSCRIPTION s REFRESH PUBLICATION")
	source.Run("INSERT INTO later VALUES (3)")
	await(t, target, "SELECT sum(id) FROM later", "6")

	target.Run("INSERT INTO later VALUES (4)")
	source.Run("INSERT INTO later VALUES (4), (5)")
	source.Run("INSERT INTO later VALUES (10)")
	await(t, target, "SELECT subenabled FROM pg_subscription", "f")
	lsn := target.Run("SELECT substring(last_error FROM 'commit at (.*)') FROM pg_stat_subscription_stats")
	target.Run("ALTER SUBSCRIPTION s SKIP (lsn = '" + lsn + "'); ALTER SUBSCRIPTION s ENABLE")
	await(t, target, "SELECT sum(id) FROM later", "20")

	target.Want("CREATE ROLE visitor; SET ROLE visitor; SELECT subname, subconninfo FROM pg_subscription", "s|NULL")
	if code := target.Try("CREATE SUBSCRIPTION mine CONNECTION '' PUBLICATION p WITH (connect = false)"); code != "42501" {
		t.Errorf("a plain user got %q", code)
	}
	target.Run("RESET ROLE; ALTER SUBSCRIPTION s CONNECTION '" + source.Config().ConnString() + "'")
	source.Want("SELECT count(*) FROM pg_stat_activity WHERE query ~ (':sec' || 'ret@')", "0")
	target.Run("DROP SUBSCRIPTION s")
	await(t, source, "SELECT count(*) FROM pg_replication_slots", "0")
}

func TestASubscriberFollowsCommitsThatMixSchemaChangesAndWrites(t *testing.T) {
	t.Parallel()
	source, target := subscribed(t, `
		CREATE TABLE bare (n int); CREATE TABLE log (n int); CREATE TABLE done (n int);
		CREATE TABLE parted (k int, n int) PARTITION BY LIST (k); CREATE TABLE one PARTITION OF parted FOR VALUES IN (1)`,
		`INSERT INTO bare VALUES (1), (1), (2); INSERT INTO log VALUES (1), (2); INSERT INTO parted VALUES (1, 1), (1, 2);
		CREATE PUBLICATION p FOR TABLE bare, parted, done WITH (publish_via_partition_root); CREATE PUBLICATION q FOR TABLE log WITH (publish = 'insert')`, ", q")
	await(t, target, "SELECT count(*) FROM pg_subscription_rel WHERE srsubstate = 'r'", "4")
	for i, step := range []struct{ commit, table, want string }{
		{"ALTER TABLE bare REPLICA IDENTITY FULL; DELETE FROM bare WHERE n = 2; UPDATE bare SET n = 3; ALTER TABLE bare REPLICA IDENTITY DEFAULT", "bare", "3\n3"},
		{"ALTER TABLE parted ALTER n TYPE int USING n * 2", "parted", "2\n4"},
		{"TRUNCATE parted; CREATE TABLE two PARTITION OF parted FOR VALUES IN (2); INSERT INTO parted VALUES (1, 5)", "parted", "5"},
		{"ALTER TABLE log ALTER n TYPE int USING n + 10", "log", "1\n2"},
	} {
		source.Run(step.commit + "; INSERT INTO done VALUES (1)")
		await(t, target, "SELECT count(*) FROM done", fmt.Sprint(i+1))
		target.Want("SELECT n FROM "+step.table+" ORDER BY n", step.want)
	}
}

func TestAnOwnersTriggerLeavesNoSettingToTheSubscription(t *testing.T) {
	t.Parallel()
	source, target := subscribed(t, "CREATE TABLE t (n int, path text)", "CREATE PUBLICATION p FOR TABLE t", "")
	target.Run(`CREATE FUNCTION stray() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
			new.path = current_setting('search_path'); SET search_path = public; RETURN new;
		END$$;
		CREATE TRIGGER early BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION stray();
		CREATE CONSTRAINT TRIGGER late AFTER INSERT ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION stray();
		ALTER TABLE t ENABLE ALWAYS TRIGGER early, ENABLE ALWAYS TRIGGER late`)
	for n := range 2 {
		source.Run("INSERT INTO t VALUES (1)")
		await(t, target, "SELECT count(*) FROM t", fmt.Sprint(n+1))
	}
	target.Want("SELECT DISTINCT path FROM t", "pg_catalog")
}

func TestAReplicaTakesASwapOfDeferrableKeysRowByRow(t *testing.T) {
	t.Parallel()
	c := sqltest.Connect(t, sqltest.Start(t))
	c.Run("CREATE TABLE t (id int PRIMARY KEY, u int UNIQUE DEFERRABLE); INSERT INTO t VALUES (1, 1), (2, 2); SET session_replication_role = replica")
	c.Want("UPDATE t SET u = 2 WHERE id = 1; UPDATE t SET u = 1 WHERE id = 2; SELECT u FROM t ORDER BY id", "2\n1")
}

func TestTheHistoryKeepsToRights(t *testing.T) {
	t.Parallel()
	c := sqltest.Connect(t, sqltest.Start(t))
	c.Run(`CREATE ROLE plain; CREATE SCHEMA closed; CREATE TABLE closed.t (n int); GRANT SELECT ON closed.t TO PUBLIC; CREATE SEQUENCE privileged;
		CREATE FUNCTION pry() RETURNS bigint LANGUAGE sql AS $$SELECT nextval('public.privileged') WHERE current_user <> 'plain'$$;
		CREATE FUNCTION f(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN PERFORM public.pry(); RETURN n; END';
		CREATE TABLE t (id int PRIMARY KEY, u int); CREATE UNIQUE INDEX ON t (f(u)); ALTER TABLE t OWNER TO plain`)
	since, hidden := c.Run("SELECT spandrel.now()"), c.Run("SELECT 'closed.t'::regclass::oid")
	c.Run("SET ROLE plain; INSERT INTO t VALUES (1, 1)")
	c.Run("UPDATE t SET u = 2")
	if code := c.Try("SELECT spandrel.changes(" + hidden + "::regclass, now())"); code != "42501" {
		t.Errorf("a table in a closed schema gave %q", code)
	}
	c.Want("RESET ROLE; SELECT count(*) FROM spandrel.changes('t', '"+since+"')", "2")
	c.Want("SELECT nextval('privileged')", "1")
}

// A poll that saw a part of a microsecond would go on after it, and miss the rest.
func TestTheHistoryComesInWholeMicroseconds(t *testing.T) {
	t.Parallel()
	c := sqltest.Connect(t, sqltest.Start(t))
	c.Run("CREATE TABLE t (n int)")
	history := "FROM spandrel.changes('t', '" + c.Run("SELECT spandrel.now()") + "')"
	c.Run("INSERT INTO t VALUES (1)")
	var at, database int64
	if _, err := fmt.Sscanf(c.Run("SELECT lsn - '0/0', (SELECT oid FROM pg_database WHERE datname = current_database()) "+history), "%d|%d", &at, &database); err != nil {
		t.Fatal(err)
	}
	last := at - at%1000 + 999
	for snapshot, want := range map[int64]string{last - 1: "0", last: "1"} {
		c.Want(fmt.Sprintf("BEGIN; SET TRANSACTION SNAPSHOT '%016X-%08X'; SELECT count(*) %s", snapshot, database, history), want)
		c.Run("COMMIT")
	}
}

func TestASubscriptionKeepsUpWithRowsThatExpire(t *testing.T) {
	t.Parallel()
	source, target := subscribed(t, "CREATE TABLE leases (id int PRIMARY KEY, until timestamptz) WITH (expire_at = until); CREATE TABLE log (until timestamptz) WITH (expire_at = until)",
		"INSERT INTO leases VALUES (1, '2200-01-01'); CREATE PUBLICATION p FOR ALL TABLES", "")
	await(t, target, "SELECT count(*) FROM pg_subscription_rel WHERE srsubstate = 'r'", "2")
	target.Run("UPDATE leases SET until = '2000-01-01'")
	source.Run("INSERT INTO log VALUES ('2000-01-01')")
	source.Run("VACUUM log")
	source.Run("UPDATE leases SET until = NULL")
	await(t, target, "SELECT * FROM leases", "1|NULL")
}

func TestASubscriptionOutlivesItsNode(t *testing.T) {
	t.Parallel()
	source, cluster := sqltest.Connect(t, sqltest.Start(t)), testcluster.New(t, 3)
	var targets []sqltest.Conn
	for i := range 3 {
		_, url := sqltest.Serve(t, cluster.DB(i), nil)
		targets = append(targets, sqltest.Connect(t, url))
	}
	source.Run("CREATE TABLE log (n int); INSERT INTO log VALUES (0); CREATE PUBLICATION p FOR TABLE log")
	targets[0].Run("CREATE TABLE log (n int)")
	targets[0].Run("CREATE SUBSCRIPTION s CONNECTION '" + source.Config().ConnString() + "' PUBLICATION p")
	await(t, targets[0], "SELECT count(*) FROM log", "1")
	victim := -1
	for victim < 0 {
		for i, target := range targets {
			// A process id has its node in its upper bits.
			if target.Run("SELECT pid >> 20 = pg_backend_pid() >> 20 FROM pg_stat_subscription") == "t" {
				victim = i
			}
		}
	}
	for n := range 100 {
		if source.Run("INSERT INTO log VALUES (1)"); n == 50 {
			cluster.Isolate(victim)
		}
	}
	await(t, targets[(victim+1)%3], "SELECT count(*), sum(n) FROM log", "101|100")
	cluster.Reconnect(victim)
}

func TestASlotHoldsHistoryOnlyUpToItsLimit(t *testing.T) {
	t.Parallel()
	cluster := testcluster.New(t, 1)
	_, url := sqltest.Serve(t, cluster.DB(0), nil)
	c := sqltest.Connect(t, url)
	c.Run("CREATE TABLE t (n int PRIMARY KEY); CREATE PUBLICATION p FOR ALL TABLES")
	c.Run("SELECT pg_create_logical_replication_slot('s', 'pgoutput')")
	created := cluster.DB(0).Now()
	held := func() bool {
		horizon, err := cluster.Node(0).Store.Horizon(t.Context())
		return err != nil || horizon < created
	}
	c.Run("INSERT INTO t VALUES (1)")
	c.Run("DELETE FROM t")
	c.Run("ALTER SYSTEM SET spandrel.history_retention = '1s'")
	cluster.Eventually("the retention is over", func() bool { return cluster.DB(0).Now().Sub(created) > time.Second })
	if !held() {
		t.Error("the horizon has passed the slot")
	}
	const peek = "SELECT string_agg(chr(get_byte(data, 0)), '') FROM pg_logical_slot_peek_binary_changes('s', NULL, NULL, 'proto_version', '1', 'publication_names', 'p')"
	c.Want(peek, "BRICBDC")

	c.Run("ALTER SYSTEM SET spandrel.slot_retention = '1s'")
	await(t, c, "SELECT wal_status FROM pg_replication_slots", "lost")
	if code := c.Try(peek); code != "55000" {
		t.Errorf("a lost slot gave %q", code)
	}
	history := "SELECT FROM spandrel.changes('t', now() - interval '1 hour')"
	cluster.Eventually("the history is collected", func() bool { return !held() && c.Try(history) == "72000" })

	// The history is gone for good, whatever the limit is now.
	c.Run("ALTER SYSTEM SET spandrel.slot_retention = '1h'")
	if code := c.Try(peek); code != "55000" {
		t.Errorf("a slot whose history is collected gave %q", code)
	}
}

func TestAStreamBeginsAtItsExportedSnapshot(t *testing.T) {
	t.Parallel()
	url := sqltest.Start(t)
	c := sqltest.Connect(t, url)
	c.Run("CREATE TABLE t (n int PRIMARY KEY); CREATE PUBLICATION p FOR TABLE t; INSERT INTO t VALUES (1); CREATE ROLE plain LOGIN PASSWORD 'secret'")
	if _, err := pgconn.Connect(t.Context(), strings.Replace(url, "//postgres:", "//plain:", 1)+"&replication=database"); sqltest.Code(err) != "42501" {
		t.Errorf("a role without REPLICATION got %v", err)
	}
	commands := sqltest.Connect(t, url+"&replication=database")
	for command, want := range map[string]string{
		"CREATE_REPLICATION_SLOT s PHYSICAL": "0A000", "CREATE_REPLICATION_SLOT s LOGICAL pgoutput (SNAPSHOT 'use')": "25001", `CREATE_REPLICATION_SLOT "S" LOGICAL pgoutput`: "42602",
		"CREATE_REPLICATION_SLOT s LOGICAL pgoutput (": "42601", "START_REPLICATION SLOT s LOGICAL 0/0": "42704", "START_REPLICATION SLOT s LOGICAL x": "42601", "IDENTIFY_SYSTEM;": "",
	} {
		if code := commands.Try(command); code != want {
			t.Errorf("%s: got %q, want %q", command, code, want)
		}
	}
	commands.Run("CREATE_REPLICATION_SLOT brief TEMPORARY LOGICAL pgoutput")
	snapshot := strings.Split(commands.Run("CREATE_REPLICATION_SLOT s LOGICAL pgoutput (SNAPSHOT 'export')"), "|")[2]
	c.Run("INSERT INTO t VALUES (2)")
	c.Want("BEGIN; SET TRANSACTION SNAPSHOT '"+snapshot+"'; SELECT n FROM t", "1")
	c.Run("COMMIT")

	upstream, err := subscribe.Connect(t.Context(), url, "test")
	if err == nil {
		defer upstream.Close()
		err = upstream.Start("s", 0, []string{"p"}, "any")
	}
	var change *pgoutput.Change
	for change == nil && err == nil {
		var m pgoutput.Message
		m, err = upstream.Receive(time.Second)
		change, _ = m.(*pgoutput.Change)
	}
	if err != nil || string(change.New[0].Data) != "2" {
		t.Errorf("the first change is %v (%v)", change, err)
	}
	if code := c.Try("SELECT pg_drop_replication_slot('s')"); code != "55006" {
		t.Errorf("dropping an active slot gave %q", code)
	}
	if err := commands.Close(t.Context()); err != nil {
		t.Fatal(err)
	}
	await(t, c, "SELECT slot_name, active FROM pg_replication_slots", "s|t")
}

func TestTheExampleOfASubscription(t *testing.T) {
	t.Parallel()
	url := sqltest.Start(t)
	sqltest.Connect(t, url).Run("CREATE TABLE orders (id int PRIMARY KEY, total numeric); INSERT INTO orders VALUES (1, 9.50); CREATE PUBLICATION move FOR ALL TABLES")
	if sqltest.Examples(t, url, "../docs/subscriptions.md", "remote", "postgres://mover:secret@old.example.com/shop", url) == 0 {
		t.Error("found no example")
	}
}
