package sql

import (
	"context"
	"io"
	"time"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/ddl"
	"github.com/spandreldb/spandrel/sql/expiry"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/settings"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/types"
)

// pause reports whether ctx has outlasted d.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// sweep removes, now and then, what crashes have left in the catalog.
func (e *Engine) sweep() {
	const every = 3 * time.Second
	janitor := ddl.Janitor{Catalog: e.catalog}
	for more := true; more; more = pause(e.ctx, every) {
		if err := janitor.Sweep(e.ctx); err != nil {
			e.config.Logger.Debug("cannot remove what crashed sessions left behind; will try again", "error", err)
		}
	}
}

// visit calls work in a session that has no client, and that no view shows.
func (e *Engine) visit(database, role catalog.OID, work func(expiry.Transact) error) (err error) {
	view, err := e.catalog.Visit(e.ctx, database, role)
	if err != nil {
		return err
	}
	s := newSession(e, new(localClient), view, ConnectOptions{Uncounted: true})
	defer s.Close()
	defer func() {
		if panicked := recover(); panicked != nil {
			err = s.Recover(panicked)
		}
	}()
	return work(func(statement func(context.Context, *table.Session) error) error {
		s.begin(now())
		if err := s.within(classCommand, func() error { return statement(s.Context(), s.tables) }); err != nil {
			return err
		}
		return s.commit()
	})
}

// A localClient is the Client of a session in the background, and a subscription's subscribe.Local. It has no use for output.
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
