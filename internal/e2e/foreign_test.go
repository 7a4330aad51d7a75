package e2e

import (
	"fmt"
	"testing"

	"github.com/spandreldb/spandrel/sql/sqltest"
)

// TestPostgresServesAForeignTable reads from a server whose settings change how values are read and printed.
func TestPostgresServesAForeignTable(t *testing.T) {
	needPostgres(t)
	near, far := sqltest.Connect(t, startCluster(t, 1).Nodes[0].URL), sqltest.Connect(t, *postgresURL)
	far.Run(`CREATE TABLE lent (id int, s text, b bytea, d date, f float8); INSERT INTO lent VALUES (1, 'it''s \', '\x005c', '0044-03-05 BC', 0.1::float8 + 0.2), (2, 'B', '', NULL, 0)`)
	defer far.Run("DROP TABLE lent")
	config := far.Config()
	near.Run(fmt.Sprintf(`CREATE EXTENSION postgres_fdw;
		CREATE SERVER far FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '%s', port '%d', dbname '%s',
			options '-c array_nulls=off -c standard_conforming_strings=off -c bytea_output=escape -c datestyle=German -c extra_float_digits=-3');
		CREATE USER MAPPING FOR postgres SERVER far OPTIONS (user '%s', password '%s');
		IMPORT FOREIGN SCHEMA public LIMIT TO (lent) FROM SERVER far INTO public`,
		config.Host, config.Port, far.Run("SELECT current_database()"), config.User, config.Password))
	for _, condition := range []string{"id IN (1, NULL)", `s = 'it''s \'`, "s > 'a'", `b = '\x005c'`, "d = '0044-03-05 BC'", "f = 0.1::float8 + 0.2"} {
		near.Want("SELECT id FROM lent WHERE "+condition, "1")
	}
}
