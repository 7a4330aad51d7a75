package ddl_test

import (
	"strings"
	"testing"

	"github.com/spandreldb/spandrel/sql/sqltest"
)

// Roles and databases belong to the whole cluster, so their cases are not among those that share one.
func TestPrivileges(t *testing.T) {
	c := sqltest.Connect(t, sqltest.Start(t))
	c.Run(`CREATE ROLE ann; CREATE ROLE bob; CREATE ROLE staff; GRANT CREATE ON SCHEMA public TO ann;
		ALTER DEFAULT PRIVILEGES FOR ROLE ann GRANT INSERT ON TABLES TO staff`)
	for _, step := range []struct{ role, sql, code string }{
		{"bob", "CREATE TABLE t (a int)", "42501"},
		{"ann", "CREATE TABLE t (who text, secret int, id int GENERATED ALWAYS AS IDENTITY)", ""},
		{"bob", "INSERT INTO t VALUES ('bob')", "42501"},
		{"bob", "GRANT staff TO bob", "42501"},
		{"postgres", "GRANT staff TO bob", ""},
		{"postgres", "GRANT bob TO staff", "0LP01"},
		{"bob", "INSERT INTO t VALUES ('bob'), ('ann')", ""},
		{"ann", "GRANT SELECT (who) ON t TO bob WITH GRANT OPTION", ""},
		{"bob", "SELECT who FROM t", ""},
		{"bob", "SELECT secret FROM t", "42501"},
		{"bob", "TRUNCATE t", "42501"},
		{"bob", "ALTER TABLE t ADD b int", "42501"},
		{"bob", "DROP TABLE t", "42501"},
		{"bob", "SELECT * FROM pg_authid", "42501"},
		{"bob", "SELECT spandrel.split_at('t')", "42501"},
		{"bob", "ALTER ROLE bob SUPERUSER", "42501"},
		{"bob", "GRANT SELECT (who) ON t TO staff", ""},
		{"ann", "REVOKE SELECT (who) ON t FROM bob", "2BP01"},
		{"ann", "ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON t USING (who = current_user)", ""},
		{"bob", "INSERT INTO t VALUES ('ann')", "42501"},
		{"bob", "SELECT 1 / (count(*) - 1) FROM t", "22012"},
		{"ann", "CREATE FUNCTION careful(int) RETURNS int IMMUTABLE LANGUAGE sql RETURN 1 / (current_user = 'ann')::int", ""},
		{"postgres", "CREATE INDEX ON t (careful(id))", ""},
		{"postgres", "DROP ROLE bob", "2BP01"},
		{"postgres", "DROP OWNED BY bob; DROP ROLE bob", ""},
		{"postgres", "REASSIGN OWNED BY ann TO staff; DROP OWNED BY ann; DROP ROLE ann", ""},
		{"staff", "DROP TABLE t", ""},
	} {
		c.Run("SET ROLE " + step.role)
		if got := c.Try(step.sql); got != step.code {
			t.Errorf("as %s, %s: got %q, want %q", step.role, step.sql, got, step.code)
		}
	}
}

func TestTemplateIsCopied(t *testing.T) {
	url := sqltest.Start(t)
	connect := func(database string) sqltest.Conn {
		return sqltest.Connect(t, strings.Replace(url, "/postgres?", "/"+database+"?", 1))
	}
	admin := connect("postgres")
	admin.Run("CREATE DATABASE original")
	original := connect("original")
	original.Run(`CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (id serial PRIMARY KEY, m mood, name text UNIQUE);
		CREATE TABLE c (id int REFERENCES t); CREATE VIEW v AS SELECT * FROM t; INSERT INTO t (m, name) VALUES ('ok', 'a')`)
	if err := original.Close(t.Context()); err != nil {
		t.Fatal(err)
	}
	admin.Run("CREATE DATABASE twin TEMPLATE original")
	admin.Run("DROP DATABASE original")
	twin := connect("twin")
	twin.Want("INSERT INTO t (name) VALUES ('b'); SELECT * FROM v ORDER BY id", "1|ok|a\n2|NULL|b")
	wantCode(t, twin.Try("INSERT INTO t (name) VALUES ('a')"), "23505")
	wantCode(t, twin.Try("INSERT INTO c VALUES (9)"), "23503")
}
