package pgwire

import (
	"github.com/spandreldb/spandrel/sql"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

func (c *conn) parse(body *fields) error {
	name, text := body.string(), body.string()
	c.oids = c.oids[:0]
	for range body.uint16() {
		c.oids = append(c.oids, types.OID(body.int32()))
	}
	if err := body.finish(); err != nil {
		return err
	}
	if err := c.session.Parse(name, text, c.oids); err != nil {
		return err
	}
	c.begin('1').end()
	return nil
}

func readFormats(body *fields, formats sql.Formats) sql.Formats {
	for range body.uint16() {
		formats = append(formats, sql.Format(body.uint16()))
	}
	return formats
}

func (c *conn) bind(body *fields) error {
	b := &c.binding
	b.Portal, b.Statement = body.string(), body.string()
	b.ArgFormats, b.Args = readFormats(body, b.ArgFormats[:0]), b.Args[:0]
	for range body.uint16() {
		b.Args = append(b.Args, body.value())
	}
	b.ResultFormats = readFormats(body, b.ResultFormats[:0])
	if err := body.finish(); err != nil {
		return err
	}
	if err := c.session.Bind(b); err != nil {
		return err
	}
	c.begin('2').end()
	return nil
}

// target reads what Describe and Close name.
func target(body *fields) (portal bool, name string, err error) {
	kind, name := body.byte(), body.string()
	if kind != 'P' && kind != 'S' {
		return false, "", pgerr.New(pgerr.ProtocolViolation, "invalid message subtype %d", kind)
	}
	return kind == 'P', name, body.finish()
}

func (c *conn) describe(body *fields) error {
	portal, name, err := target(body)
	if err != nil {
		return err
	}
	var d sql.Description
	if portal {
		d, err = c.session.DescribePortal(name)
	} else {
		d, err = c.session.DescribeStatement(name)
	}
	if err != nil {
		return err
	}
	if !portal {
		m := c.begin('t').int16(len(d.Params))
		for _, param := range d.Params {
			m.int32(int(param.OID))
		}
		m.end()
	}
	if d.ReturnsRows {
		c.Describe(d.Columns, d.Formats)
	} else {
		c.begin('n').end()
	}
	return nil
}

func (c *conn) execute(body *fields) error {
	name, limit := body.string(), body.int32()
	if err := body.finish(); err != nil {
		return err
	}
	suspended, err := c.session.Execute(name, int64(max(0, limit)))
	if suspended && err == nil {
		c.begin('s').end()
	}
	return err
}

func (c *conn) close(body *fields) error {
	portal, name, err := target(body)
	if err != nil {
		return err
	}
	if portal {
		c.session.ClosePortal(name)
	} else {
		c.session.CloseStatement(name)
	}
	c.begin('3').end()
	return nil
}
