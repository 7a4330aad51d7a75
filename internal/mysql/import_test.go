package mysql

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/spandreldb/spandrel/sql/sqltest"
)

// A server hands out connections, each to an empty schema.
type server struct {
	url     string
	schemas int
}

func (s *server) connect(t *testing.T) sqltest.Conn {
	conn := sqltest.Connect(t, s.url)
	s.schemas++
	conn.Run(fmt.Sprintf("CREATE SCHEMA s%d; SET search_path = s%[1]d; SET timezone = 'UTC'", s.schemas))
	return conn
}

func tryImport(t *testing.T, conn sqltest.Conn, dump io.Reader) (Report, error) {
	return Import(t.Context(), conn.PgConn(), dump, func(string, int64) {})
}

func mustImport(t *testing.T, conn sqltest.Conn, dump string) string {
	t.Helper()
	report, err := tryImport(t, conn, strings.NewReader(dump))
	if err != nil {
		t.Fatal(err)
	}
	return report.String()
}

func readFile(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func zipped(t *testing.T, text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	if _, err := io.WriteString(w, text); err != nil || w.Close() != nil {
		t.Fatal("cannot compress:", err)
	}
	return out.String()
}

// wantAwkward compares the tables with what testdata/awkward.sql put into MariaDB.
func wantAwkward(conn sqltest.Conn) {
	conn.Want("SELECT * FROM numbers ORDER BY id", "0|2|-128|255|-32768|65535|16777215|4294967295|-9223372036854775808|18446744073709551615|"+
		"-99999999999999999999999999999999999.999999999999999999999999999999|9999.99|3.40282e+38|-1.7976931348623157e+308|1234.567|f|000000100111|"+strings.Repeat("1", 64)+"|2155\n"+
		"5|0|0|0|0|0|0|42|0|0|0.000000000000000000000000000000|0.00|1.5e-30|5e-324|0|t|000000000000|"+fmt.Sprintf("%064b", 92)+"|0\n9"+strings.Repeat("|NULL", 18))
	conn.Want("SELECT * FROM \"odd `texts\"\"; --\" ORDER BY 1", "1|q' \" \\ \n \r \t \x1a % \\% _ ;|ab|é€|表ソ|😀|\\N|it's|a,b c|"+`{"b": 1, "a": [1.0, "\u00e9\n"]}|`+
		"\n2|||ÿ|||NULL|||null|NULL\n3|😀 /* no */ -- ),(|\\.|NULL|NULL|NULL|\\.\n\\.\r\n|back\\slash|NULL|NULL|NULL")
	var every []byte
	for c := range 256 {
		every = append(every, byte(c))
	}
	conn.Want("SELECT id, v, b, h, u, ip, p FROM bins ORDER BY id", fmt.Sprintf(`\x00ff275c|\x%x|\xefbbbf0d0a|\x|`, every)+
		`123e4567-e89b-12d3-a456-426655440000|2001:db8::1|\x000000000101000000000000000000f03f0000000000000040`+"\n"+`\x61000000|\x|NULL|NULL|NULL|NULL|NULL`)
	conn.Want("SELECT id, d, dt, ts, t FROM times ORDER BY id", "1|0001-01-01|9999-12-31 23:59:59.999999|2038-01-19 03:14:07.5+00|-838:59:59\n"+
		"2|1582-10-10|1000-01-01 00:00:00|1970-01-01 00:00:01+00|-00:00:01.25")
	conn.Want("SELECT * FROM child ORDER BY seq", "1|1|1|one|x|1|3|6|one-3|2|77\n1|2|2|two|y|NULL|NULL|NULL|NULL|4|NULL")
	conn.Want("SELECT count(*) FROM log", "2")
}

func TestDumpsOfAwkwardData(t *testing.T) {
	s, plain := &server{url: sqltest.Start(t)}, readFile(t, "testdata/plain.dump")
	for name, dump := range map[string]io.Reader{
		"ansi":             strings.NewReader(readFile(t, "testdata/ansi.dump")),
		"gzipped":          strings.NewReader(zipped(t, plain)),
		"saved on Windows": strings.NewReader("\ufeff" + strings.ReplaceAll(plain, "\n", "\r\n")),
		"a byte at a time": iotest.OneByteReader(strings.NewReader(plain)),
	} {
		t.Run(name, func(t *testing.T) {
			conn := s.connect(t)
			if _, err := tryImport(t, conn, dump); err != nil {
				t.Fatal(err)
			}
			wantAwkward(conn)
		})
	}

	conn := s.connect(t)
	if got, want := mustImport(t, conn, plain), readFile(t, "testdata/plain.report"); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	conn.Want("INSERT INTO numbers DEFAULT VALUES RETURNING id, flag, iu, bi, db, b1, b12", "100|1|7|-5|1e-07|t|000000000101")
	conn.Want("INSERT INTO bins (id) VALUES ('') RETURNING v, h", `\x6162|\xff00`)
	conn.Want("INSERT INTO vacant DEFAULT VALUES RETURNING id", "1")
	conn.Want("INSERT INTO times (zd) VALUES (now()) RETURNING id, d, today = current_date", "3|2020-02-29|t")
	conn.Want("UPDATE times SET d = d WHERE id = 2 RETURNING ts", "1970-01-01 00:00:01+00")
	conn.Want("UPDATE times SET d = NULL WHERE id = 2 RETURNING ts = now()::timestamptz(3)", "t")
	for sql, want := range map[string]string{
		"UPDATE parent SET code = 'one'":                            "23505",
		"UPDATE parent SET grp = 13":                                "23514",
		"UPDATE child SET qty = 10":                                 "23514",
		"UPDATE child SET parent_id = 9":                            "23503",
		"DELETE FROM parent; SELECT 1/count(*) FROM child":          "22012",
		"UPDATE \"odd `texts\"\"; --\" SET s = 'a,z'":               "23514",
		"UPDATE \"odd `texts\"\"; --\" SET l = 'abc' || \"select\"": "23505",
	} {
		if got := conn.Try(sql); got != want {
			t.Errorf("%s: got %q, want %q", sql, got, want)
		}
	}
}

func TestForms(t *testing.T) {
	s := &server{url: sqltest.Start(t)}
	for name, c := range map[string]struct{ dump, listed, query, want string }{
		"latin1": {
			dump:  "SET NAMES latin1; CREATE TABLE t (`\xc4` enum('\xe9'), s text); INSERT INTO t VALUES ('\xe9','\x80\x81\xff'),(NULL,_utf8mb4'é');",
			query: "SELECT ä, s FROM t ORDER BY 1", want: "é|€\u0081ÿ\nNULL|é",
		},
		"binary": {
			dump:  "SET NAMES binary; CREATE TABLE t (a text CHARACTER SET cp1251, b text, c binary(3)) CHARSET=utf8mb4; INSERT INTO t VALUES ('\xff','é','\xff');",
			query: "TABLE t", want: `я|é|\xff0000`,
		},
		"zone": {
			dump:  "SET time_zone='+05:30'; CREATE TABLE t (a timestamp); INSERT INTO t VALUES ('2020-01-01 05:30:00');",
			query: "TABLE t", want: "2020-01-01 00:00:00+00",
		},
		"MySQL 8": {
			dump: "SET @@GLOBAL.GTID_PURGED=/*!80000 '+'*/ 'a:1-5';\nCREATE TABLE `t` (`id` int DEFAULT '-1', `j` json DEFAULT (_utf8mb4'[]'), `b` varbinary(9) DEFAULT 0xFF, " +
				"`g` point /*!80003 SRID 4326 */, `h` int GENERATED ALWAYS AS (json_length(`j`)) VIRTUAL /*!80023 INVISIBLE */, `k` bit(3), " +
				"`s` varchar(9) COLLATE utf8mb4_0900_as_cs, KEY `f` ((lower(`s`))) /*!80000 INVISIBLE */, SPATIAL KEY `g` (`g`), " +
				"CONSTRAINT `c` CHECK ((`s` <> _utf8mb4'x')));\n" +
				"INSERT INTO `t` (`id`, `j`, `b`, `g`, `k`, `s`) VALUES (1,'{\\\"b\\\": 1}',_binary '\\0\xff',NULL,b'101',N'a''b');",
			listed: `the column "t"."h": it is left out`,
			query:  "INSERT INTO t DEFAULT VALUES; SELECT *, to_regclass('t_f') FROM t ORDER BY id", want: `-1|[]|\xff|NULL|NULL|NULL|t_f` + "\n" + `1|{"b": 1}|\x00ff|NULL|101|a'b|t_f`,
		},
		"a stand-in for a view": {
			dump:   "/*!50001 CREATE TABLE `V` (`a` tinyint) ENGINE=MyISAM */; /*!50001 DROP TABLE IF EXISTS `V`*/; /*!50001 CREATE VIEW `V` AS select 1 */;",
			listed: `the view "V"`, query: "SELECT to_regclass('v')", want: "NULL",
		},
		"unsigned keys": {
			dump: `CREATE TABLE a (id bigint unsigned PRIMARY KEY, FOREIGN KEY (id) REFERENCES b (id)); INSERT INTO a VALUES (1);
				CREATE TABLE b (id bigint unsigned PRIMARY KEY, FOREIGN KEY (id) REFERENCES c (id)); INSERT INTO b VALUES (1);
				CREATE TABLE c (id bigint unsigned AUTO_INCREMENT PRIMARY KEY); INSERT INTO c VALUES (1);`,
			query: "SELECT pg_typeof(id), (SELECT count(*) FROM pg_constraint WHERE confrelid IN ('b'::regclass, 'c'::regclass)) FROM a", want: "bigint|2",
		},
		"orphans": {
			dump:   "CREATE TABLE t (a int, b int); INSERT INTO t VALUES (1,2); ALTER TABLE t ADD PRIMARY KEY (a), ADD CONSTRAINT f FOREIGN KEY (b) REFERENCES t (a);",
			listed: `"f" of "t" is NOT VALID`, query: "SELECT b, convalidated FROM t, pg_constraint WHERE conname = 'f'", want: "2|f",
		},
		"tables in turn": {
			dump:  "CREATE TABLE a (x int, y int DEFAULT 7); CREATE TABLE b (x int); INSERT INTO a VALUES (1,1); INSERT b VALUES (2); INSERT INTO a (x) VALUES (3); REPLACE INTO a (y,x) VALUES (4,5);",
			query: "SELECT a.* FROM a, b ORDER BY 1", want: "1|1\n3|7\n5|4",
		},
		"a unique key and a foreign key of one name": {
			dump:  "CREATE TABLE t (a int PRIMARY KEY, b int, UNIQUE KEY fk_t (b), CONSTRAINT fk_t FOREIGN KEY (b) REFERENCES t (a));",
			query: "SELECT conname, contype FROM pg_constraint WHERE conrelid = 't'::regclass AND contype IN ('u', 'f') ORDER BY 1", want: "fk_t|u\nfk_t2|f",
		},
		"a long name with a key": {
			dump:   "CREATE TABLE " + strings.Repeat("я", 40) + " (a int, UNIQUE KEY (a)); INSERT INTO " + strings.Repeat("я", 40) + " VALUES (1);",
			listed: "cut to 63 bytes", query: "TABLE " + strings.Repeat("я", 31), want: "1",
		},
		"generated values that the server would compute otherwise": {
			dump: `CREATE TABLE t (s varchar(9), f double, ip inet4, admin bit(1) AS (s = 'admin'), big varchar(9) AS (f > 1), said text AS (concat(s, f * 2)),
					host text AS (concat(ip, '')), padded char(9) AS (concat(s, ' ')), twice double AS (f * 2));
				INSERT INTO t VALUES ('Admin',1e20,'10.0.0.1',b'1','1','Admin2e20','10.0.0.1','Admin',2e20);`,
			listed: `generates "t"."admin"`,
			query:  "SELECT admin, big, said, host, padded FROM t", want: "t|1|Admin2e20|10.0.0.1|Admin",
		},
		"Percona": {
			dump: "/*!50717 SET @probe = IF (@has, 'SELECT 1', 'SELECT 0') */; /*!50717 PREPARE s FROM @probe */; /*!50717 EXECUTE s */;" +
				"/*!50717 DEALLOCATE PREPARE s */; CREATE TABLE t (a int); INSERT INTO t VALUES (1);",
			listed: "prepared statements", query: "TABLE t", want: "1",
		},
		"a deep check": {
			dump:   "CREATE TABLE t (a int CHECK (" + strings.Repeat("1+", 5000) + "a > 0));",
			listed: "no translation", query: "SELECT count(*) FROM t", want: "0",
		},
		"a long number": {
			dump:  "CREATE TABLE t (a decimal(65,0) CHECK (a < " + strings.Repeat("9", 200) + ".5)); INSERT INTO t VALUES (1);",
			query: "TABLE t", want: "1",
		},
	} {
		t.Run(name, func(t *testing.T) {
			conn := s.connect(t)
			if report := mustImport(t, conn, c.dump); !strings.Contains(report, c.listed) {
				t.Errorf("the report is: %s", report)
			}
			conn.Want(c.query, c.want)
		})
	}
}

func TestWhatStopsAnImportLeavesNothing(t *testing.T) {
	conn := (&server{url: sqltest.Start(t)}).connect(t)
	conn.Run("CREATE TABLE mine AS SELECT 1 n")
	const start = "CREATE TABLE first (id int AUTO_INCREMENT PRIMARY KEY, e enum('a'));\nINSERT INTO first VALUES (1,'a');\n"
	value := func(typ, good, bad string) string {
		return start + "CREATE TABLE t (c " + typ + ");\nINSERT INTO t VALUES (" + good + "),(" + good + ");\nINSERT INTO t VALUES\n(" + good + "),\n(" + bad + "),\n(" + good + ");"
	}
	const place = `^line 7: row 4 of "t", column c: `
	plain := readFile(t, "testdata/plain.dump")
	damaged := []byte(zipped(t, start))
	damaged[len(damaged)-5]++
	for _, c := range [][2]string{
		{value("date", "NULL", "'0000-00-00'"), place + "0000-00-00 is a zero date"},
		{value("datetime", "NULL", "'2020-01-00 10:00:00'"), place + ".* zero date"},
		{value("date", "NULL", "'2023-02-29'"), place + ".*22008"},
		{value("date", "NULL", "'01/02/2024'"), place + ".* year first"},
		{value("datetime", "NULL", "'2020-01-01 00:00:00.5'"), place + ".* rounded"},
		{value("time", "NULL", "'1 day'"), place + ".* not a time"},
		{value("decimal(4,1)", "1.50", "1.55"), place + ".* rounded"},
		{value("decimal(4,1)", "1", "'NaN'"), place + ".* not a number"},
		{value("int", "1", "1.5"), place + ".*22P02"},
		{value("bit(2)", "3", "4"), place + ".* 2 bits"},
		{value("text", "''", `'a\0b'`), place + ".* NUL"},
		{value("text", "''", "'\xff'"), place + ".* UTF-8"},
		{value("varchar(1)", "''", "'ab'"), place + ".*22001"},
		{value("enum('a')", "'a'", "''"), place + ".*22P02"},
		{value("json", "'1'", `'"\\u0000"'`), place + ".*22P05"},
		{value("int NOT NULL", "1", "NULL"), `^line 7: row 4 of "t": .*23502`},
		{value("int", "1", "1,2"), "^line 7: expected 1 values"},
		{value("int", "1", "now()"), "^line 7: expected a constant"},
		{value("int UNIQUE", "1", "2"), `^line 3: .*\(1\)`},
		{start + "DROP TABLE IF EXISTS mine;\nCREATE TABLE mine (n int);", "^line 4: .*42P07"},
		{start + "INSERT INTO mine VALUES (2);", "^line 3: the dump has not created"},
		{start + "DROP TABLE IF EXISTS First;\nCREATE TABLE First (n int);", "^line 4: .* lower case"},
		{start + "DELETE FROM first;", `^line 3: .*"DELETE"`},
		{start + "CREATE TABLE t (\n  a int,\n  b blurb\n);", "^line 5: cannot read"},
		{start + "SET NAMES sjis;", "^line 3: .*utf8mb4"},
		{"USE a;\n" + start + "USE b;", "^line 4: .* each on its own"},
		{start + "INSERT INTO first VALUES (2,'a')", "^line 3: .* cut short"},
		{plain[:strings.Index(plain, "DROP TABLE IF EXISTS `times`")], "cut short"},
		{zipped(t, plain)[:2000], "cut short"},
		{string(damaged), "checksum"},
		{"\xff\xfeS\x00E\x00T\x00", "UTF-16"},
		{"", "no dump"},
	} {
		if _, err := tryImport(t, conn, strings.NewReader(c[0])); err == nil || !regexp.MustCompile(c[1]).MatchString(err.Error()) {
			t.Errorf("%.300q: got %v, want %s", c[0], err, c[1])
		}
		conn.Want(`SELECT relname FROM pg_class WHERE relnamespace = current_schema::regnamespace
			UNION ALL SELECT typname FROM pg_type WHERE typtype = 'e' UNION ALL SELECT n::name FROM mine`, "mine\n1")
	}
}

func TestTheExampleInTheDocs(t *testing.T) {
	blocks := regexp.MustCompile("(?s)```mysql\n(.*?)```\n\n```text\n(.*?)```\n\n```sql\n(.*?)--> (.*?)\n```").FindStringSubmatch(readFile(t, "../../docs/mysql.md"))
	if blocks == nil {
		t.Fatal("the page has no example")
	}
	conn := sqltest.Connect(t, sqltest.Start(t))
	if got := mustImport(t, conn, blocks[1]); got != blocks[2] {
		t.Errorf("the report is: %s", got)
	}
	conn.Want(blocks[3], blocks[4])
}

func FuzzImport(f *testing.F) {
	f.Add("SET NAMES latin1; CREATE TABLE d.t (a int DEFAULT -1 CHECK (a > 0), b enum('x') DEFAULT 'x', c bit(3) DEFAULT b'1', d time(1), e blob, KEY (a), " +
		"FOREIGN KEY (a) REFERENCES t (a)) COMMENT 'c'; INSERT INTO t VALUES (1,'x',0x01,'1:00:00.5','\\0'); ALTER TABLE t ADD UNIQUE (e(2)); DROP TABLE t;")
	f.Add("DELIMITER $$\nCREATE FUNCTION f() RETURN 1$$ CREATE TABLE t (a datetime ON UPDATE now(), b int AS (1 + 2))$$ INSERT t (a) VALUES ('2000-01-01 00:00:00')$$")
	url := sqltest.Start(f)
	f.Fuzz(func(t *testing.T, dump string) {
		conn := sqltest.Connect(t, url)
		conn.Run("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
		if _, err := tryImport(t, conn, strings.NewReader(dump)); err != nil && strings.Contains(err.Error(), "SQLSTATE XX") {
			t.Error(err)
		}
	})
}
