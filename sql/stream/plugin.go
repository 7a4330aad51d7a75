package stream

import (
	"context"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// An Output is where a plug-in's messages go.
type Output struct {
	Ctx     context.Context
	Session *table.Session
	// Send takes a message, whose memory is then reused.
	Send func(lsn types.LSN, xid uint32, message []byte) error
	// Enough, if set, is asked after each commit that was sent.
	Enough func() bool
}

// end sends the last message of a commit.
func (o Output) end(at txn.Timestamp, message []byte) error {
	err := o.Send(After(at), xidOf(at), message)
	if err == nil && o.Enough != nil && o.Enough() {
		return ErrEnough
	}
	return err
}

// xidOf makes up a transaction id, clear of those that have special meanings in PostgreSQL.
func xidOf(at txn.Timestamp) uint32 { return max(uint32(at), 3) }

// A Plugin is a format that a slot's changes come in.
type Plugin struct {
	Textual bool
	Start   func(out Output, options map[string]string) (Sink, error)
}

// FindPlugin finds one by the name that it has in PostgreSQL.
func FindPlugin(name string) (Plugin, error) {
	switch name {
	case "pgoutput":
		return Plugin{false, newPublisher}, nil
	case "test_decoding":
		return Plugin{true, newPrinter}, nil
	}
	return Plugin{}, pgerr.Unsupported("the output plugin %q", name).WithHint("Use pgoutput or test_decoding.")
}
