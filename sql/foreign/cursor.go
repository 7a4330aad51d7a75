package foreign

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// Unless fetch_size is set, fetches grow from firstFetch rows, while they stay under mostFetch rows and about fetchBytes.
const firstFetch, mostFetch, fetchBytes = 100, 10_000, 1 << 20

// A Cursor yields the rows of a query, which it fetches as they are needed.
type Cursor struct {
	*Query
	link  *link
	env   *types.Env
	epoch int
	name  string
	// declare is sent with the first fetch.
	declare     string
	size        int
	fixed, open bool
	pending     [][]types.Value
}

func (s *Session) serverOf(r *catalog.Relation) *catalog.Server {
	return catalog.Get[*catalog.Server](s.view.Snapshot, r.Foreign.Server)
}

// Open starts a query for a role. An operand is the text from Literal, or empty to leave its test out. The caller must Close the cursor.
func (s *Session) Open(ctx context.Context, q *Query, role catalog.OID, operands []string) (*Cursor, error) {
	server := s.serverOf(q.Table)
	l, err := s.link(ctx, server, role)
	if err != nil {
		return nil, err
	}
	// A column may be declared with another type than it has over there, and then its tests would mean something else.
	var fields []pgconn.FieldDescription
	if len(q.Tests) > 0 {
		if fields, err = l.describe(ctx, q.SQL(func(Test) (string, bool) { return "", false })); err != nil {
			return nil, err
		}
	}
	sql := q.SQL(func(t Test) (string, bool) {
		i := slices.Index(q.Wanted, t.Column.Num-1)
		switch {
		case i < 0 || i >= len(fields) || !holdsSame(t.Column, fields[i]):
			return "", false
		case t.Operator == IsNull:
			return "", true
		}
		return operands[t.Operand], operands[t.Operand] != "" && (t.Column.Type.Collation == nil || l.conn.ParameterStatus("server_encoding") == "UTF8")
	})
	l.cursors++
	c := &Cursor{Query: q, link: l, env: s.env, epoch: l.epoch, name: fmt.Sprint("c", l.cursors), size: firstFetch}
	c.declare = "DECLARE " + c.name + " NO SCROLL CURSOR FOR " + sql + "; "
	if size, err := strconv.Atoi(q.Table.Foreign.Options.Get("fetch_size", server.Options.Get("fetch_size", ""))); err == nil {
		c.size, c.fixed = size, true
	}
	return c, nil
}

// Next fills in the wanted places of a row of the table, and reports whether there was one.
func (c *Cursor) Next(ctx context.Context, row []types.Value) (bool, error) {
	if len(c.pending) == 0 && (c.open || c.declare != "") {
		if err := c.fetch(ctx); err != nil {
			return false, err
		}
	}
	if len(c.pending) == 0 {
		return false, nil
	}
	fields := c.pending[0]
	if c.pending = c.pending[1:]; len(fields) < len(c.Wanted) {
		return false, pgerr.New(pgerr.ProtocolViolation, "server %q sent a row with too few columns", c.link.server.Name)
	}
	for i, place := range c.Wanted {
		var err error
		if row[place], err = c.parse(c.Table.Columns[place], fields[i]); err != nil {
			e := *pgerr.From(err)
			e.Where = fmt.Sprintf("column %q of foreign table %q", c.Table.Columns[place].Name, c.Table.Name)
			return false, &e
		}
	}
	return true, nil
}

func (c *Cursor) parse(column *catalog.Column, field types.Value) (types.Value, error) {
	if field.IsNull() {
		return field, c.env.Constrain(column.Type, field)
	}
	if err := types.CheckText(field.Text()); err != nil {
		return field, err
	}
	return column.Type.Parse(c.env, field.Text(), column.Typmod)
}

func (c *Cursor) fetch(ctx context.Context) (err error) {
	if c.epoch != c.link.epoch {
		return pgerr.New(pgerr.InvalidCursorState, "the scan of foreign table %q was ended by an error on its server", c.Table.Name)
	}
	sql := fmt.Sprintf("%sFETCH %d FROM %s", c.declare, c.size, c.name)
	c.declare, c.open = "", true
	if c.pending, err = c.link.run(ctx, sql); err != nil {
		return err
	}
	if len(c.pending) < c.size {
		c.release()
	} else if !c.fixed {
		bytes := 1
		for _, row := range c.pending {
			bytes += types.NewList(row).Size()
		}
		c.size = max(1, min(4*c.size, mostFetch, c.size*fetchBytes/bytes))
	}
	return nil
}

// release has the remote cursor closed along with the next request, if there is one.
func (c *Cursor) release() {
	if c.open && c.epoch == c.link.epoch {
		c.link.due += "CLOSE " + c.name + "; "
	}
	c.open = false
}

// Close ends the query.
func (c *Cursor) Close() {
	c.release()
	c.pending, c.declare = nil, ""
}

// Count returns the number of rows in a foreign table, as its owner sees them.
func (s *Session) Count(ctx context.Context, r *catalog.Relation) (int64, error) {
	l, err := s.link(ctx, s.serverOf(r), r.Owner)
	if err != nil {
		return 0, err
	}
	rows, err := l.run(ctx, "SELECT count(*) FROM "+(&Query{Table: r, Schema: s.view.NameOf(r.Parent)}).source())
	if err != nil || len(rows) != 1 || len(rows[0]) != 1 {
		return 0, err
	}
	count, err := types.Int8.Parse(s.env, rows[0][0].Text(), types.NoTypmod)
	return count.Int(), err
}
