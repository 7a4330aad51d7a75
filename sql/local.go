package sql

import (
	"io"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/settings"
	"github.com/spandreldb/spandrel/sql/types"
)

// A localClient is the Client of a worker's session, and its subscribe.Local. It has no use for output.
type localClient struct {
	session *Session
	changed int64
	data    io.Reader
}

func (c *localClient) View() *catalog.View { return c.session.view }

func (c *localClient) Exec(statement string, args ...[]byte) error {
	if err := c.session.Parse("", statement, nil); err != nil {
		return err
	}
	if err := c.session.Bind(&Binding{Args: args}); err != nil {
		return err
	}
	_, err := c.session.Execute("", 0)
	c.session.prepared.checkpoint()
	c.session.stopTiming(nil)
	return err
}

func (c *localClient) Complete(tag Tag) { c.changed = tag.Rows }

func (c *localClient) Changed() int64 { return c.changed }

func (c *localClient) CopyFrom(statement string, data io.Reader) error {
	c.data = data
	return c.Exec(statement)
}

func (c *localClient) CopyIn(Format, int) (io.Reader, error) { return c.data, nil }

func (*localClient) Describe([]Column, Formats)             {}
func (*localClient) Row([]Column, Formats, []types.Value)   {}
func (*localClient) Notice(settings.Severity, *pgerr.Error) {}
func (*localClient) CopyOut(Format, int)                    {}
func (*localClient) CopyData([]byte)                        {}
func (*localClient) CopyDone()                              {}
func (*localClient) Full() bool                             { return false }
func (*localClient) Flush() error                           { return nil }
func (*localClient) Offset() int64                          { return 0 }
func (*localClient) Retract(int64)                          {}
func (*localClient) Checkpoint()                            {}
func (*localClient) Replay() bool                           { return false }
func (*localClient) Wake(bool)                              {}
