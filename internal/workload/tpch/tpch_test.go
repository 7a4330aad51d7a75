package tpch

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/spandreldb/spandrel/sql/sqltest"
)

var rewrite = flag.String("rewrite", "", "take the answers from the empty PostgreSQL database at this `URL`")

const answersFile = "testdata/answers.txt"

func TestAnswersArePostgreSQLs(t *testing.T) {
	url, config := *rewrite, Config{Scale: 0.01}
	if url == "" {
		url = sqltest.Start(t)
	}
	c := sqltest.Connect(t, url)
	if err := Run(t.Context(), c.PgConn(), nil, config, io.Discard, io.Discard); err != nil {
		t.Fatal(err)
	}
	var got strings.Builder
	for n := 1; n <= Queries; n++ {
		answer := c.Run(query(n, config.Scale))
		first, _, _ := strings.Cut(answer, "\n")
		fmt.Fprintf(&got, "%d %.6x %.60q\n", n, sha256.Sum256([]byte(answer)), first)
	}
	if *rewrite != "" {
		if err := os.WriteFile(answersFile, []byte(got.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if want, err := os.ReadFile(answersFile); err != nil || got.String() != string(want) {
		t.Errorf("got (%v):\n%s\nwant:\n%s", err, &got, want)
	}
}

func TestOtherTablesAreLeftAlone(t *testing.T) {
	c := sqltest.Connect(t, sqltest.Start(t))
	c.Run("CREATE TABLE customer AS SELECT 'mine' AS name")
	err := Run(t.Context(), c.PgConn(), nil, Config{Scale: minScale}, io.Discard, io.Discard)
	if sqltest.Code(err) != "42P07" {
		t.Errorf("got %v", err)
	}
	c.Want("SELECT name, to_regclass('region') FROM customer", "mine|NULL")
}
