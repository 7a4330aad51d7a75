package sysview_test

import (
	"testing"

	"github.com/spandreldb/spandrel/sql/sqltest"
	"github.com/spandreldb/spandrel/sql/sysview"
)

// Each source must supply as many values as it declares, which shows only once it has a row.
func TestEveryRelationCanBeRead(t *testing.T) {
	c := sqltest.Connect(t, sqltest.Start(t))
	c.Run(`
		CREATE TYPE mood AS ENUM ('ok');
		CREATE TYPE pair AS (a int, b text);
		CREATE DOMAIN positive AS int DEFAULT 1 CHECK (VALUE > 0);
		CREATE TABLE parent (id bigserial PRIMARY KEY, m mood DEFAULT 'ok', n bigint GENERATED ALWAYS AS IDENTITY);
		CREATE TABLE child (id positive REFERENCES parent, note text UNIQUE CHECK (note <> ''));
		CREATE INDEX ON child ((id > 1)) INCLUDE (note) WHERE id > 1;
		CREATE VIEW notes AS SELECT note FROM child;
		CREATE MATERIALIZED VIEW frozen AS SELECT * FROM notes;
		COMMENT ON COLUMN child.note IS 'free text';
		COMMENT ON DATABASE postgres IS 'the first';
		ALTER DATABASE postgres SET work_mem = '8MB'`)
	schemas := map[uint32]string{11: "pg_catalog", 13000: "information_schema", 15000: "spandrel"}
	for _, r := range sysview.Relations() {
		c.Run("SELECT t::text FROM " + schemas[uint32(r.Parent)] + "." + r.Name + " t")
	}
}
