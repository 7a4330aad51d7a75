package backup

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/sqltest"
)

func quiet(string, int64, int64) {}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func tryBackup(t *testing.T, url string, store Store, full bool) (*Manifest, error) {
	conn := sqltest.Connect(t, url)
	defer func() { must(t, conn.Close(t.Context())) }()
	return Take(t.Context(), Cluster{conn.PgConn()}, store, full, quiet)
}

func backUp(t *testing.T, url string, store Store) *Manifest {
	t.Helper()
	m, err := tryBackup(t, url, store, false)
	must(t, err)
	return m
}

func tryRestore(t *testing.T, url string, store Store, at time.Time) error {
	point, err := Find(t.Context(), store, at)
	if err != nil {
		return err
	}
	return point.Restore(t.Context(), func(ctx context.Context) (*pgconn.PgConn, error) { return pgconn.Connect(ctx, url) }, quiet)
}

// restored returns the URL of a new cluster that was restored.
func restored(t *testing.T, store Store, at time.Time) string {
	t.Helper()
	url := sqltest.Start(t)
	must(t, tryRestore(t, url, store, at))
	return url
}

func now(t *testing.T, conn sqltest.Conn) time.Time {
	at, err := ParseTime(conn.Run("SELECT spandrel.now()"))
	must(t, err)
	return at
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error about %q", err, text)
	}
}

func TestEverythingComesBack(t *testing.T) {
	url, store := sqltest.Start(t), folder(t.TempDir())
	old := sqltest.Connect(t, url)
	old.Run(`CREATE ROLE ann LOGIN PASSWORD 'hers'; CREATE TYPE mood AS ENUM ('sad', 'glad');
		CREATE TABLE t (id serial PRIMARY KEY, m mood, note text UNIQUE); GRANT SELECT ON t TO ann;
		INSERT INTO t (m, note) SELECT 'glad', i || repeat('x', 3000) FROM generate_series(1, 3000) i;
		CREATE TABLE keyless (n int REFERENCES t); INSERT INTO keyless VALUES (1), (1);
		CREATE FUNCTION f() RETURNS int8 LANGUAGE sql AS 'SELECT count(*) FROM t'; CREATE VIEW v AS SELECT f();
		CREATE PUBLICATION p FOR TABLE t (id, m) WHERE (id > 1);
		CREATE SUBSCRIPTION s CONNECTION 'host=publisher.invalid' PUBLICATION p WITH (connect = false);
		CREATE TEMP TABLE scratch AS SELECT 1 n`)
	old.Run("CREATE DATABASE other")
	old.Run("ALTER DATABASE template1 IS_TEMPLATE false")
	old.Run("DROP DATABASE template1")
	sqltest.Connect(t, strings.Replace(url, "/postgres?", "/other?", 1)).Run("CREATE TABLE elsewhere AS SELECT 7 n")
	// The foreign table is one of the old cluster, which goes on running.
	address := old.Config()
	old.Run(fmt.Sprintf(`CREATE EXTENSION postgres_fdw; CREATE SERVER s FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '%s', port '%d', dbname 'other');
		CREATE USER MAPPING FOR postgres SERVER s OPTIONS (password '%s'); CREATE FOREIGN TABLE elsewhere (n int) SERVER s`, address.Host, address.Port, address.Password))
	lastID := old.Run("SELECT txid_current()")
	if m := backUp(t, url, store); len(m.Files) < 2 {
		t.Errorf("the test fills only %d files", len(m.Files))
	}

	// This cluster has dropped rows under the ids that the backup's storage has.
	url = sqltest.Start(t)
	conn := sqltest.Connect(t, url)
	for range 5 {
		conn.Run("CREATE TABLE gone AS SELECT generate_series(1, 5) n")
		conn.Run("DROP TABLE gone")
	}
	conn.Run("ALTER ROLE postgres PASSWORD 'newer'")
	url = strings.Replace(url, sqltest.Password, "newer", 1)
	must(t, tryRestore(t, url, store, time.Time{}))

	conn = sqltest.Connect(t, url)
	conn.Want("SELECT f, (SELECT count(*) FROM keyless), (SELECT m FROM t WHERE note = 7 || repeat('x', 3000)) FROM v", "3000|2|glad")
	conn.Want("SELECT attnames, rowfilter, subenabled, subslotname FROM pg_publication_tables, pg_subscription", "{id,m}|(id > 1)|f|NULL")
	conn.Want("INSERT INTO t DEFAULT VALUES RETURNING id > 3000, txid_current() > "+lastID, "t|t")
	conn.Want("SELECT n, txid_status("+lastID+") FROM elsewhere", "7|NULL")
	conn.Want("CREATE TABLE fresh (); SELECT 'fresh'::regclass::oid > 'v'::regclass::oid, count(*) FROM pg_class WHERE relname = 'scratch'", "t|0")
	if code := conn.Try("INSERT INTO keyless VALUES (-1)"); code != "23503" {
		t.Errorf("a missing parent gave %q", code)
	}
	sqltest.Connect(t, strings.Replace(url, "/postgres?", "/other?", 1)).Want("TABLE elsewhere", "7")
	hers := strings.Replace(url, "postgres:newer", "ann:hers", 1)
	sqltest.Connect(t, hers).Want("SELECT count(*) FROM t", "3001")

	_, err := tryBackup(t, hers, folder(t.TempDir()), false)
	wantError(t, err, "42501")
	_, err = tryBackup(t, url, store, false)
	wantError(t, err, "another cluster")
	wantError(t, tryRestore(t, url, store, time.Time{}), "not empty")
}

func TestAnyCoveredTime(t *testing.T) {
	url, store := sqltest.Start(t), folder(t.TempDir())
	conn := sqltest.Connect(t, url)
	const state = `SELECT count(*), sum(v), (SELECT string_agg(relname, ',' ORDER BY relname) FROM pg_class WHERE relnamespace = 2200) FROM t`
	conn.Run("CREATE TABLE t (k int PRIMARY KEY, v int, pad text); INSERT INTO t SELECT i, 1, md5(i::text) FROM generate_series(1, 2000) i")
	tooEarly := now(t, conn)
	full := backUp(t, url, store)
	want := map[time.Time]string{full.To.Time().Truncate(time.Microsecond): conn.Run(state)}
	for i, step := range []string{
		"DELETE FROM t WHERE k % 100 = 0; UPDATE t SET v = 5 WHERE k < 10",
		"INSERT INTO t VALUES (100, 1000); CREATE INDEX brief ON t (v)",
		"TRUNCATE t; INSERT INTO t VALUES (1, 2), (3, 4)",
		"DROP INDEX brief; DELETE FROM t WHERE k = 1",
	} {
		conn.Run(step)
		time.Sleep(time.Microsecond) // now() is cut to microseconds.
		if want[now(t, conn)] = conn.Run(state); i == 0 || i == 3 {
			if m := backUp(t, url, store); i == 0 && m.Size() > full.Size()/10 {
				t.Errorf("a few changes took %d bytes, and the whole %d", m.Size(), full.Size())
			}
		}
	}
	for at, rows := range want {
		sqltest.Connect(t, restored(t, store, at)).Want(state, rows)
	}
	for _, at := range []time.Time{tooEarly, now(t, conn).Add(time.Second)} {
		_, err := Find(t.Context(), store, at)
		wantError(t, err, "covers that time")
	}
}

func TestAHotRowsVersionsSpanPages(t *testing.T) {
	url, store := sqltest.Start(t), folder(t.TempDir())
	conn := sqltest.Connect(t, url)
	conn.Run("CREATE TABLE t (k int PRIMARY KEY, v int, pad text); INSERT INTO t VALUES (1, 0, repeat('x', 400000)), (2, 0, '')")
	backUp(t, url, store)
	for range 8 {
		conn.Run("UPDATE t SET v = v + 1")
	}
	conn.Run("DELETE FROM t WHERE k = 2")
	if m := backUp(t, url, store); m.Files[0].Records/400000 != 8 {
		t.Errorf("8 versions took %d bytes", m.Files[0].Records)
	}
	sqltest.Connect(t, restored(t, store, time.Time{})).Want("SELECT k, v FROM t", "1|8")
}

func TestIncrementalAfterTheHistoryIsGone(t *testing.T) {
	url, store := sqltest.Start(t), folder(t.TempDir())
	conn := sqltest.Connect(t, url)
	conn.Run("CREATE TABLE t (k int PRIMARY KEY, v text); INSERT INTO t SELECT i, md5(i::text) || md5((-i)::text) FROM generate_series(1, 2000) i")
	full := backUp(t, url, store)
	conn.Run("UPDATE t SET v = 'first' WHERE k = 2; DELETE FROM t WHERE k = 3")
	second := backUp(t, url, store)
	conn.Run("DELETE FROM t WHERE k % 10 = 0; UPDATE t SET v = 'second' WHERE k = 1")
	conn.Run("ALTER SYSTEM SET spandrel.history_retention = 1")
	probe := Cluster{sqltest.Connect(t, url).PgConn()}
	for collected := false; !collected; time.Sleep(700 * time.Millisecond) {
		_, err := probe.Plan(t.Context(), second.To)
		collected = tooOld(err)
		must(t, probe.exec(t.Context(), "ROLLBACK"))
	}
	if m := backUp(t, url, store); m.From != m.To || m.Parent != second.Name || m.Size() > full.Size()/5 {
		t.Errorf("the backup covers %s, and takes %d bytes to the first one's %d", m.Covers(), m.Size(), full.Size())
	}
	conn.Run("ALTER SYSTEM RESET spandrel.history_retention")
	conn.Run("DELETE FROM t WHERE k = 4")
	backUp(t, url, store)
	const digest = "SELECT count(*), md5(string_agg(k || v, ',' ORDER BY k)) FROM t"
	sqltest.Connect(t, restored(t, store, time.Time{})).Want(digest, conn.Run(digest))
}

func TestBooksBalanceUnderLoad(t *testing.T) {
	url, store := sqltest.Start(t), folder(t.TempDir())
	conn := sqltest.Connect(t, url)
	conn.Run(`CREATE TABLE accounts (id int PRIMARY KEY, balance int); CREATE INDEX ON accounts (balance); CREATE TABLE ledger (id serial PRIMARY KEY);
		INSERT INTO accounts SELECT i, 0 FROM generate_series(0, 99) i`)
	conn.Run("SELECT spandrel.split_at('accounts', 50), spandrel.split_at('ledger')")
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var writers sync.WaitGroup
	for w := range 3 {
		writer := sqltest.Connect(t, url)
		writers.Go(func() {
			for i := w; ctx.Err() == nil; i += 7 {
				code := writer.Try(fmt.Sprintf(`UPDATE accounts SET balance = balance - 1 WHERE id = %d;
					UPDATE accounts SET balance = balance + 1 WHERE id = %d; INSERT INTO ledger DEFAULT VALUES`, i%50, 50+i%49))
				if code != "" {
					t.Error(code)
				}
			}
		})
	}
	var middle time.Time
	for i := range 4 {
		for before := conn.Run("SELECT count(*) / 20 FROM ledger"); conn.Run("SELECT count(*) / 20 FROM ledger") == before; {
			time.Sleep(time.Millisecond)
		}
		middle = now(t, conn)
		if backUp(t, url, store); i == 3 {
			stop()
		}
	}
	writers.Wait()
	for _, at := range []time.Time{middle, {}} {
		sqltest.Connect(t, restored(t, store, at)).Want(`SELECT sum(balance), nextval('ledger_id_seq') > (SELECT max(id) FROM ledger),
			(SELECT sum(balance) FROM accounts WHERE balance > 0) = (SELECT count(*) FROM ledger) FROM accounts`, "0|t|t")
	}
}

// A failingStore stands for a backup that is killed: after some files it can neither write nor clean up.
type failingStore struct{ Store }

func (s failingStore) Put(ctx context.Context, path string, data []byte) error {
	if strings.HasSuffix(path, manifestSuffix) {
		return errors.New("killed")
	}
	return s.Store.Put(ctx, path, data)
}

func TestDamageAndInterruption(t *testing.T) {
	url, dir := sqltest.Start(t), t.TempDir()
	store, conn := folder(dir), sqltest.Connect(t, url)
	conn.Run("CREATE TABLE t AS SELECT 1 n")
	target := sqltest.Start(t)
	_, err := tryBackup(t, url, failingStore{store}, false)
	wantError(t, err, "killed")
	wantError(t, tryRestore(t, target, store, time.Time{}), "no complete backup")
	full := backUp(t, url, store)
	conn.Run("INSERT INTO t VALUES (2)")
	second := backUp(t, url, store)
	conn.Run("INSERT INTO t VALUES (4)")
	_, err = tryBackup(t, url, failingStore{store}, false)
	wantError(t, err, "killed")

	for _, name := range []string{full.path(0), second.path(0), full.Name + manifestSuffix, second.Name + manifestSuffix} {
		path := filepath.Join(dir, name)
		good, err := os.ReadFile(path)
		must(t, err)
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("%s: %v, %v", name, info, err)
		}
		flipped := slices.Clone(good)
		flipped[len(good)/2] ^= 1
		for _, bad := range [][]byte{flipped, good[:len(good)-1], nil} {
			must(t, os.WriteFile(path, bad, 0o600))
			if err := tryRestore(t, target, store, time.Time{}); !errors.Is(err, ErrDamaged) {
				t.Errorf("with %d bytes of %s: %v", len(bad), name, err)
			}
		}
		must(t, os.WriteFile(path, good, 0o600))
	}
	must(t, tryRestore(t, target, store, time.Time{}))
	sqltest.Connect(t, target).Want("SELECT sum(n) FROM t", "3")

	must(t, os.Remove(filepath.Join(dir, full.Name+manifestSuffix)))
	_, err = tryBackup(t, url, store, false)
	wantError(t, err, "--full")
	_, err = tryBackup(t, url, store, true)
	must(t, err)
}

func TestObjectStore(t *testing.T) {
	backend := s3mem.New()
	must(t, backend.CreateBucket("vault"))
	fake := httptest.NewServer(gofakes3.New(backend).Server())
	defer fake.Close()
	keys := filepath.Join(t.TempDir(), "credentials")
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("AWS_ENDPOINT_URL", fake.URL)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", keys)
	t.Setenv("AWS_CONFIG_FILE", keys+".absent")
	_, err := Open("s3://vault/nightly")
	wantError(t, err, "no credentials")
	if _, err = Open("s3://id:hunter2@vault"); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("a secret in the URL gave %v", err)
	}
	must(t, os.WriteFile(keys, []byte("\ufeff[default]\r\naws_access_key_id = id\r\naws_secret_access_key = key\r\n"), 0o600))
	store, err := Open("s3://vault/nightly/")
	must(t, err)

	url := sqltest.Start(t)
	for _, sql := range []string{"CREATE TABLE t AS SELECT 1 n", "INSERT INTO t VALUES (2)"} {
		sqltest.Connect(t, url).Run(sql)
		backUp(t, url, store)
	}
	sqltest.Connect(t, restored(t, store, time.Time{})).Want("SELECT sum(n) FROM t", "3")

	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", keys+".absent")
	t.Setenv("AWS_ACCESS_KEY_ID", "id")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "key")
	missing, err := Open("s3://nowhere")
	must(t, err)
	_, err = tryBackup(t, url, missing, false)
	wantError(t, err, "s3://nowhere")
}

func FuzzManifest(f *testing.F) {
	encoded, err := (&Manifest{Name: "n", From: 1, To: 2, Files: []File{{1, 2, "3"}}}).encode()
	must(f, err)
	f.Add(encoded)
	f.Add([]byte("spandrel backup 2 sha256 x\n{}"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if m, err := decodeManifest(data); err == nil && m.Name != "n" {
			t.Errorf("a changed manifest passed its checksum: %+v", m)
		}
	})
}

// Whatever two files hold, their merger yields values in strict key order, or an error.
func FuzzMerge(f *testing.F) {
	const key = "\x02\x00\x00\x00\x01"
	written := wire.Record{Key: []byte(key + "a"), Fate: wire.Written, Data: []byte("v")}.Append(nil)
	f.Add(wire.Record{Key: []byte(key + "a"), Fate: wire.Kept}.Append(nil), written, int64(0))
	f.Add(wire.Record{Key: []byte(key), Fate: wire.Deleted, Version: 5}.Append(nil), written, int64(9))
	f.Fuzz(func(t *testing.T, newer, older []byte, at int64) {
		files := map[string][]byte{"newer": newer, "older": older}
		next := merge([]*Manifest{{Name: "newer", Changes: []catalog.StorageID{1}}, {Name: "older"}}, func(m *Manifest) cursor {
			return readAt(clock.Timestamp(at), func() ([]byte, error) {
				defer delete(files, m.Name)
				return files[m.Name], nil
			})
		})
		last := ""
		for r, err := next(); err == nil && r.Key != nil; r, err = next() {
			if string(r.Key) <= last || r.Fate != wire.Written {
				t.Fatalf("%+v follows %q", r, last)
			}
			last = string(r.Key)
		}
	})
}

func TestANewChainDoesNotLeanOnTheOld(t *testing.T) {
	all := []*Manifest{{Name: "old"}, {Name: "full"}, {Name: "meanwhile", Parent: "old"}, {Name: "next", Parent: "full"}}
	for length, want := range map[int]int{1: 0, 3: 1, 4: 3} {
		if got := tipOf(all[:length]); got != want {
			t.Errorf("of %d backups, it builds on number %d", length, got)
		}
	}
}

func TestWhatNeedsATemporaryObjectIsLeftOut(t *testing.T) {
	url, store := sqltest.Start(t), folder(t.TempDir())
	sqltest.Connect(t, url).Run(`CREATE TEMP TABLE brief (n int); CREATE TABLE kept (n int); INSERT INTO kept VALUES (1);
		CREATE FUNCTION first_brief() RETURNS brief LANGUAGE sql AS 'SELECT * FROM brief';
		CREATE FUNCTION first_n() RETURNS int RETURN (first_brief()).n`)
	backUp(t, url, store)
	sqltest.Connect(t, restored(t, store, time.Time{})).Want("SELECT n, to_regproc('first_n') IS NULL FROM kept", "1|t")
}

func TestLayoutsComeBack(t *testing.T) {
	url, store := sqltest.Start(t), folder(t.TempDir())
	conn := sqltest.Connect(t, url)
	conn.Run(`CREATE TABLE parent (id int PRIMARY KEY) WITH (hash_shards = 3); INSERT INTO parent SELECT generate_series(1, 50);
		CREATE TABLE child (id int, n int UNIQUE, until timestamptz) WITH (interleave_in = parent, expire_at = until);
		INSERT INTO child SELECT id, id FROM parent`)
	backUp(t, url, store)
	conn.Run("ALTER TABLE child ADD PRIMARY KEY (id, n)")
	backUp(t, url, store)
	conn.Run("UPDATE child SET until = now() WHERE id > 40")
	backUp(t, url, store)

	conn = sqltest.Connect(t, restored(t, store, time.Time{}))
	conn.Want("SELECT reloptions FROM pg_class WHERE relname IN ('parent', 'child') ORDER BY relname", "{interleave_in=parent,expire_at=until}\n{hash_shards=3}")
	conn.Want("SELECT count(*), (SELECT id FROM child WHERE n = 7) FROM parent JOIN child USING (id)", "40|7")
	conn.Want("TRUNCATE child; SELECT count(*), (SELECT id FROM parent WHERE id = 7) FROM parent", "50|7")
}
