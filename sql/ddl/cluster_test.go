package ddl_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/spandreldb/spandrel/internal/testcluster"
	"github.com/spandreldb/spandrel/sql/sqltest"
)

// TestAcrossNodes gives each case two connections, to different nodes of one cluster.
func TestAcrossNodes(t *testing.T) {
	t.Parallel()
	cluster := testcluster.New(t, 3)
	_, first := sqltest.Serve(t, cluster.DB(0), nil)
	_, second := sqltest.Serve(t, cluster.DB(1), nil)
	sqltest.Serve(t, cluster.DB(2), nil)
	for name, run := range map[string]func(t *testing.T, a, b sqltest.Conn){
		"visibility": testVisibility, "names": testNames, "snapshots": testSnapshots, "keys": testKeys, "online": testOnlineIndex,
		"constraints": testOnlineConstraints, "cascades": testCascadeAdded, "outcomes": testOutcomes, "statistics": testStatistics, "locks": testLocks,
	} {
		t.Run(name, func(t *testing.T) { run(t, sqltest.Connect(t, first), sqltest.Connect(t, second)) })
	}
}

func wantCode(t *testing.T, got string, want ...string) {
	t.Helper()
	for _, code := range want {
		if got == code {
			return
		}
	}
	t.Errorf("got the outcome %q, want one of %q", got, want)
}

// race runs blocked on b while a ends its transaction, and returns its code. The outcome must not depend on which is first.
func race(a, b sqltest.Conn, end, blocked string) string {
	code := make(chan string)
	go func() { code <- b.Try(blocked) }()
	a.Run(end)
	return <-code
}

func testVisibility(t *testing.T, a, b sqltest.Conn) {
	a.Run("CREATE TABLE seen (a int); INSERT INTO seen VALUES (1)")
	b.Want("SELECT * FROM seen", "1")
	a.Run("BEGIN; ALTER TABLE seen ADD b int DEFAULT 2")
	wantCode(t, b.Try("SET lock_timeout = 20; SELECT * FROM seen"), "55P03")
	a.Run("COMMIT")
	b.Want("SELECT * FROM seen", "1|2")
	b.Run("BEGIN; SELECT * FROM seen")
	wantCode(t, a.Try("BEGIN; LOCK seen NOWAIT"), "55P03")
	a.Run("ROLLBACK")
	b.Run("COMMIT")
	a.Run("BEGIN; DROP TABLE seen")
	wantCode(t, race(a, b, "COMMIT", "INSERT INTO seen VALUES (2)"), "42P01")
}

func testNames(t *testing.T, a, b sqltest.Conn) {
	a.Run("BEGIN; CREATE TABLE once (a int)")
	b.Run("CREATE TABLE unrelated (a int)")
	wantCode(t, race(a, b, "COMMIT", "CREATE TABLE once (b int)"), "42P07")
	a.Run("CREATE TYPE needed AS ENUM ('x')")
	a.Run("BEGIN; CREATE TABLE needs (n needed)")
	wantCode(t, race(a, b, "COMMIT", "DROP TYPE needed"), "2BP01")
	a.Run("BEGIN; CREATE INDEX once_a ON once (a)")
	wantCode(t, race(a, b, "COMMIT", "CREATE INDEX once_b ON once (a DESC)"), "")
	a.Want("SELECT count(*) FROM pg_indexes WHERE tablename = 'once'", "2")
}

// testSnapshots checks S2: storage that is newer than a snapshot is never read with it.
func testSnapshots(t *testing.T, a, b sqltest.Conn) {
	a.Run("CREATE TABLE anchor (n int); INSERT INTO anchor VALUES (0); CREATE TABLE redone (k int); INSERT INTO redone VALUES (1)")
	b.Run("BEGIN; SELECT * FROM anchor")
	a.Run("UPDATE anchor SET n = 1; TRUNCATE redone; INSERT INTO redone VALUES (2), (3); ALTER TABLE redone ADD PRIMARY KEY (k); CREATE TABLE younger AS SELECT 1")
	b.Want("SELECT k FROM redone", "1")
	b.Want("SELECT count(*) FROM younger", "0")
	wantCode(t, b.Try("INSERT INTO redone VALUES (2)"), "40001")
	b.Run("ROLLBACK")

	// A check sees the rows that came after the snapshot.
	b.Run("BEGIN; SELECT * FROM anchor")
	a.Run("INSERT INTO redone VALUES (-1)")
	wantCode(t, b.Try("ALTER TABLE redone ADD CHECK (k > 0)"), "23514")
}

func testKeys(t *testing.T, a, b sqltest.Conn) {
	a.Run(`CREATE TABLE parent (id int PRIMARY KEY, code int UNIQUE, late int UNIQUE DEFERRABLE, n int);
		CREATE TABLE child (id int REFERENCES parent, code int REFERENCES parent (code))`)
	for i, level := range []string{"READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"} {
		on := func(sql string) string { return strings.ReplaceAll(sql, "#", fmt.Sprint(i+1)) }
		a.Run("SET default_transaction_isolation = '" + level + "'")
		b.Run("SET default_transaction_isolation = '" + level + "'")
		a.Run(on("BEGIN; INSERT INTO parent VALUES (#, #, #)"))
		wantCode(t, race(a, b, "COMMIT", on("INSERT INTO parent VALUES (-#, #)")), "23505")
		a.Run(on("BEGIN; INSERT INTO parent VALUES (1#, 1#, 1#)"))
		wantCode(t, race(a, b, "COMMIT", on("INSERT INTO parent VALUES (-#, -#, 1#)")), "23505")

		a.Run(on("BEGIN; INSERT INTO child VALUES (#, NULL)"))
		b.Run(on("UPDATE parent SET n = 1 WHERE id = #")) // A child holds only its parent's key.
		wantCode(t, race(a, b, "COMMIT", on("DELETE FROM parent WHERE id = #")), "23503")
		a.Run(on("BEGIN; UPDATE parent SET code = 2# WHERE id = 1#"))
		wantCode(t, race(a, b, "COMMIT", on("INSERT INTO child VALUES (NULL, 1#)")), "23503")
	}

	// Without locks, the commit alone must keep the constraints.
	a.Run("SET spandrel.locking = optimistic; SET default_transaction_isolation = 'repeatable read'")
	b.Run("SET spandrel.locking = optimistic; SET default_transaction_isolation = 'repeatable read'")
	for _, pair := range [][2]string{
		{"DELETE FROM parent WHERE id = 11", "INSERT INTO child VALUES (11)"},
		{"INSERT INTO child VALUES (12)", "DELETE FROM parent WHERE id = 12"},
		{"INSERT INTO parent VALUES (50, 50)", "INSERT INTO parent VALUES (51, 50)"},
		{"INSERT INTO parent VALUES (60, 60, 60)", "INSERT INTO parent VALUES (61, 61, 60)"},
	} {
		a.Run("BEGIN; " + pair[0])
		b.Run(pair[1])
		wantCode(t, a.Try("COMMIT"), "40001")
	}
}

// testOnlineIndex checks S3: an index that is built under writes matches its table.
func testOnlineIndex(t *testing.T, a, b sqltest.Conn) {
	const rows = 5000
	a.Run(fmt.Sprintf("CREATE TABLE busy (id int PRIMARY KEY, v int); INSERT INTO busy SELECT i, i FROM generate_series(1, %d) i", rows))
	var writing sync.WaitGroup
	stop := make(chan struct{})
	writing.Go(func() {
		random := rand.New(rand.NewPCG(1, 2))
		for next := rows + 1; ; next++ {
			select {
			case <-stop:
				return
			default:
			}
			sql := []string{"UPDATE busy SET v = %[2]d WHERE id = %[1]d", "DELETE FROM busy WHERE id = %[1]d AND %[2]d > 0", "UPDATE busy SET id = %[2]d WHERE id = %[1]d", "INSERT INTO busy VALUES (%[2]d, -%[2]d)"}
			wantCode(t, b.Try(fmt.Sprintf(sql[next%len(sql)], 1+random.IntN(rows), next)), "")
		}
	})
	wantCode(t, a.Try("CREATE UNIQUE INDEX CONCURRENTLY failing ON busy ((v / 2))"), "23505")
	wantCode(t, a.Try("CREATE UNIQUE INDEX CONCURRENTLY busy_v ON busy (v)"), "")
	wantCode(t, a.Try("REINDEX INDEX CONCURRENTLY busy_v"), "")
	close(stop)
	writing.Wait()
	const byIndex = "SELECT id, v FROM busy ORDER BY v LIMIT 1000000"
	if plan := a.Run("EXPLAIN " + byIndex); !strings.Contains(plan, "busy_v") {
		t.Fatalf("the check does not read the index:\n%s", plan)
	}
	if a.Run(byIndex) != a.Run("SELECT id, v FROM busy ORDER BY v + 0") {
		t.Error("the index differs from its table")
	}
}

// await returns once a query gives an answer.
func await(t *testing.T, c sqltest.Conn, sql, want string) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); c.Run(sql) != want; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%s never gave %q", sql, want)
		}
	}
}

// gate defines a function that passes every value, but waits at 1 for whoever holds advisory lock 1.
const gate = `CREATE OR REPLACE FUNCTION gate(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
	BEGIN IF n = 1 THEN PERFORM pg_advisory_xact_lock_shared(1); END IF; RETURN n; END $$`

// halted runs a statement on a, and returns once it waits at the gate. finish lets it go on, and returns its code.
func halted(t *testing.T, a, b sqltest.Conn, sql string) (finish func() string) {
	t.Helper()
	b.Run("SELECT pg_advisory_lock(1)")
	code := make(chan string, 1)
	go func() { code <- a.Try(sql) }()
	await(t, b, "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted", "1")
	return func() string {
		b.Run("SELECT pg_advisory_unlock(1)")
		return <-code
	}
}

// testOnlineConstraints checks S3 with changes that are halted in their scans, so that writers provably go on.
func testOnlineConstraints(t *testing.T, a, b sqltest.Conn) {
	a.Run(gate)
	a.Run("CREATE TABLE big (id int PRIMARY KEY, v int, w int); INSERT INTO big SELECT i, i, i FROM generate_series(1, 10000) i")

	finish := halted(t, a, b, "ALTER TABLE big ADD CONSTRAINT positive CHECK (gate(v) > 0)")
	b.Want("SELECT phase, rows_total FROM spandrel.schema_changes WHERE relid = 'big'::regclass", "validating rows|10000")
	b.Want("SELECT convalidated FROM pg_constraint WHERE conname = 'positive'", "f")
	wantCode(t, b.Try("UPDATE big SET v = -1 WHERE id = 2"), "23514")
	wantCode(t, b.Try("INSERT INTO big VALUES (0, 10001, NULL)"), "")
	wantCode(t, finish(), "")

	// More rows change than one pause would take, and two swap their values.
	finish = halted(t, a, b, "CREATE UNIQUE INDEX big_v ON big (gate(v))")
	b.Want("SELECT phase FROM pg_stat_progress_create_index", "building index")
	b.Run("UPDATE big SET v = v + 20000 WHERE id > 9000; UPDATE big SET v = 5 - v WHERE id IN (2, 3); DELETE FROM big WHERE id = 4")
	wantCode(t, finish(), "")
	a.Want("SELECT id FROM big WHERE gate(v) IN (2, 3, 4, 9001, 29001) ORDER BY gate(v)", "3\n2\n9001")
	wantCode(t, a.Try("INSERT INTO big VALUES (-1, 29001)"), "23505")

	// A duplicate that arrives during the build fails it.
	finish = halted(t, a, b, "CREATE UNIQUE INDEX big_w ON big (gate(w))")
	b.Run("UPDATE big SET w = 7 WHERE id = 8")
	wantCode(t, finish(), "23505")

	// What fails leaves nothing behind.
	a.Run("CREATE TABLE few (id int PRIMARY KEY)")
	wantCode(t, a.Try("ALTER TABLE big ADD FOREIGN KEY (w) REFERENCES few"), "23503")
	wantCode(t, a.Try("ALTER TABLE big ALTER w SET NOT NULL"), "23502")
	wantCode(t, a.Try("ALTER TABLE big ADD UNIQUE (w)"), "23505")
	b.Run("INSERT INTO big VALUES (-1, 10002, NULL), (-2, 10003, -5); DELETE FROM big WHERE id <= 0 OR id = 8; INSERT INTO big VALUES (4, 4, 4), (8, 8, 8)")
	for _, action := range []string{"ADD FOREIGN KEY (w) REFERENCES big", "ALTER w SET NOT NULL", "ADD UNIQUE (w)"} {
		a.Run("ALTER TABLE big " + action)
	}
	b.Want("SELECT conname, convalidated FROM pg_constraint WHERE conrelid = 'big'::regclass AND contype <> 'n' ORDER BY 1", "big_pkey|t\nbig_w_fkey|t\nbig_w_key|t\npositive|t")
	wantCode(t, b.Try("INSERT INTO big VALUES (-1, 10002, NULL)"), "23502")
}

// A foreign key that changes rows never acts on another's writes before it is known to hold.
func testCascadeAdded(t *testing.T, a, b sqltest.Conn) {
	a.Run(`CREATE TABLE owner (id int PRIMARY KEY); INSERT INTO owner VALUES (0), (1), (2);
		CREATE TABLE owned AS SELECT i % 3 AS owner FROM generate_series(1, 10002) i`)
	const add = "ALTER TABLE owned ADD FOREIGN KEY (owner) REFERENCES owner ON DELETE CASCADE"
	a.Run("BEGIN; DELETE FROM owner WHERE id = 0")
	wantCode(t, race(a, b, "COMMIT", add), "23503")
	a.Want("SELECT count(*) FROM owned", "10002")
	a.Run("BEGIN; INSERT INTO owner VALUES (0); INSERT INTO owned VALUES (3)")
	wantCode(t, race(a, b, "COMMIT", add), "23503")
	a.Run("INSERT INTO owner VALUES (3)")
	a.Run("BEGIN; " + add)
	wantCode(t, race(a, b, "COMMIT", "DELETE FROM owner WHERE id IN (0, 3)"), "")
	a.Want("SELECT owner, count(*) FROM owned GROUP BY 1 ORDER BY 1", "1|3334\n2|3334")
}

func testOutcomes(t *testing.T, a, b sqltest.Conn) {
	for end, want := range map[string]string{"COMMIT": "committed", "ROLLBACK": "aborted"} {
		status := "SELECT pg_xact_status('" + a.Run("BEGIN READ ONLY; SAVEPOINT s; SELECT pg_current_xact_id()") + "')"
		a.Run("ROLLBACK TO s")
		a.Want(status, "in progress")
		a.Run(end)
		b.Want(status, want)
		a.Want(status, want)
	}
	b.Want("SELECT txid_status(0), txid_status(2)", "NULL|committed")
	wantCode(t, b.Try("SELECT txid_status(txid_current() + 1000)"), "22023")
}

// A node that has sampled a table, and sees no reason to again, learns from another's ANALYZE.
func testStatistics(t *testing.T, a, b sqltest.Conn) {
	b.Run("CREATE TABLE skewed AS SELECT generate_series(1, 900) AS v; ANALYZE skewed")
	a.Run("UPDATE skewed SET v = least(v, 10); ANALYZE skewed")
	estimate := func(c sqltest.Conn) string {
		line, _, _ := strings.Cut(c.Run("EXPLAIN SELECT FROM skewed WHERE v = 10"), "\n")
		return line
	}
	want := estimate(a)
	for deadline := time.Now().Add(time.Minute); estimate(b) != want; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("one node has %q, and the other %q", want, estimate(b))
		}
	}
}

func testLocks(t *testing.T, a, b sqltest.Conn) {
	a.Run("CREATE TABLE held (id int PRIMARY KEY); INSERT INTO held VALUES (1)")
	waiter := b.Run("SELECT pg_backend_pid()")
	for blocked, event := range map[string]string{"DELETE FROM held": "transactionid", "TRUNCATE held": "relation"} {
		a.Run("BEGIN; INSERT INTO held VALUES (2); SELECT FROM held FOR UPDATE")
		code := make(chan string, 1)
		go func() { code <- b.Try(blocked) }()
		await(t, a, "SELECT pg_blocking_pids("+waiter+") = ARRAY[pg_backend_pid()]", "t")
		a.Want("SELECT wait_event_type, wait_event, query FROM pg_stat_activity WHERE pid = "+waiter, "Lock|"+event+"|"+blocked)
		a.Want("SELECT mode FROM pg_locks WHERE relation = 'held'::regclass AND pid = pg_backend_pid() ORDER BY 1", "RowExclusiveLock\nRowShareLock")
		a.Want("SELECT pg_cancel_backend("+waiter+")", "t")
		wantCode(t, <-code, "57014")
		a.Run("ROLLBACK")
	}
}

// A node that dies in the middle of online changes leaves the others to undo them.
func TestCrashDuringOnlineChange(t *testing.T) {
	t.Parallel()
	cluster := testcluster.New(t, 3)
	_, first := sqltest.Serve(t, cluster.DB(0), nil)
	sqltest.Serve(t, cluster.DB(1), nil)
	_, second := sqltest.Serve(t, cluster.DB(2), nil)
	survivor, doomed := sqltest.Connect(t, first), sqltest.Connect(t, second)
	doomed.Run(gate)
	doomed.Run("CREATE TEMP TABLE scratch (a int); CREATE TABLE big AS SELECT generate_series(1, 10000) AS v")
	finish := halted(t, doomed, survivor, "ALTER TABLE big ADD CHECK (gate(v) > 0)")
	wantCode(t, survivor.Try("INSERT INTO big VALUES (-1)"), "23514")
	cluster.CutPower(2)
	await(t, survivor, "SELECT count(*) FROM pg_constraint", "0")
	await(t, survivor, "SELECT count(*) FROM pg_class WHERE relname = 'scratch'", "0")
	survivor.Run("INSERT INTO big VALUES (-1)")
	if finish() == "" {
		t.Error("a change that was cut off reported success")
	}
}
