package sql_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/spandreldb/spandrel/sql/sqltest"
)

func TestACachedStatementFailsAtItsOwnPlace(t *testing.T) {
	c := sqltest.Connect(t, sqltest.Start(t))
	for _, n := range []string{"1", "22", "333", "x"} {
		text := fmt.Sprintf("SELECT '%s'::text; SELECT '%[1]s'::text, 5 + '%[1]s'", n)
		_, err := c.PgConn().Exec(t.Context(), text).ReadAll()
		if e, _ := errors.AsType[*pgconn.PgError](err); n != "x" && err != nil || n == "x" && (e == nil || int(e.Position) != strings.LastIndex(text, "'x'")+1) {
			t.Errorf("%s: %#v", text, err)
		}
	}
}
