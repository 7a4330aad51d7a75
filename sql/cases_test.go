package sql_test

import (
	"flag"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spandreldb/spandrel/sql/sqltest"
)

var rewrite = flag.String("rewrite", "", "rewrite the outputs of the cases from the PostgreSQL server at this `URL`")

// TestCases runs testdata/TOPIC/NAME.test as the subtest TOPIC/NAME.
func TestCases(t *testing.T) {
	paths, err := filepath.Glob("testdata/*/*.test")
	if err != nil || len(paths) == 0 {
		t.Fatalf("found %d files (%v)", len(paths), err)
	}
	url, run := *rewrite, sqltest.Rewrite
	if url == "" {
		url, run = sqltest.Start(t), sqltest.Check
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(strings.TrimPrefix(path, "testdata/"), ".test"), func(t *testing.T) { run(t, url, path) })
	}
}

// TestDocs runs the examples of docs/NAME.md as the subtest NAME.md.
func TestDocs(t *testing.T) {
	t.Parallel()
	pages, err := filepath.Glob("../docs/*.md")
	url, statements := sqltest.Start(t), 0
	for _, page := range pages {
		t.Run(filepath.Base(page), func(t *testing.T) { statements += sqltest.Examples(t, url, page, "example") })
	}
	if statements == 0 {
		t.Errorf("found no example (%v)", err)
	}
}
