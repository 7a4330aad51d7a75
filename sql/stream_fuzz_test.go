package sql_test

import (
	"reflect"
	"testing"

	"github.com/spandreldb/spandrel/sql/stream"
	"github.com/spandreldb/spandrel/sql/stream/pgoutput"
)

// FuzzReplicationMessages holds that any input is refused, or read as something that is written and read again alike.
func FuzzReplicationMessages(f *testing.F) {
	row := []pgoutput.Datum{{Kind: pgoutput.Text, Data: []byte("1")}, {Kind: pgoutput.Null}, {Kind: pgoutput.Unchanged}}
	for _, m := range []pgoutput.Message{
		&pgoutput.Begin{LSN: 1, Time: -2, XID: 3}, &pgoutput.Commit{LSN: 1, End: 2}, &pgoutput.Truncate{Restart: true}, &pgoutput.Status{Flushed: 4, Reply: true},
		&pgoutput.Relation{Name: "t", Columns: []pgoutput.Column{{Key: true, Name: "a", Typmod: -1}}},
		&pgoutput.Change{Operation: pgoutput.Update, OldKind: pgoutput.OldKey, Old: row, New: row}, &pgoutput.Data{Message: []byte("B")},
	} {
		whole := pgoutput.Append(nil, m)
		for size := range len(whole) + 1 {
			f.Add(whole[:size])
		}
	}
	f.Add([]byte(`START_REPLICATION SLOT "s" LOGICAL 0/0 ("proto_version" '1', publication_names '"a",b')`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if c, err := stream.ParseCommand(string(data)); c != nil && err != nil {
			t.Errorf("got both %v and %v", c, err)
		}
		m, err := pgoutput.Parse(data)
		if m == nil {
			return
		}
		if again, againErr := pgoutput.Parse(pgoutput.Append(nil, m)); err != nil || againErr != nil || !reflect.DeepEqual(m, again) {
			t.Errorf("%+v (%v) came back as %+v (%v)", m, err, again, againErr)
		}
	})
}
