package sql

import (
	"errors"
	"fmt"
	"hash/fnv"
	"strconv"
	"time"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/stream"
	"github.com/spandreldb/spandrel/sql/stream/slot"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// A Duplex is the connection of a client that has asked for the replication protocol.
type Duplex interface {
	// CopyBoth begins a stream, which then goes by CopyData and CopyDone.
	CopyBoth()
	// Receive returns what the client sends next, or nil if that takes longer than wait. It is io.EOF once the client is done.
	Receive(wait time.Duration) ([]byte, error)
}

// replication is what a session has for slots and streams.
type replication struct {
	duplex Duplex
	holder *slot.Holder
}

// slots returns the session's holder, if its user may have one.
func (s *Session) slots() (*slot.Holder, error) {
	if err := s.view.Refresh(s.Context()); err != nil {
		return nil, err
	}
	if role := catalog.Get[*catalog.Role](s.view.Snapshot, s.view.User()); role == nil || !role.Superuser && !role.Replication {
		return nil, pgerr.New(pgerr.InsufficientPrivilege, "permission denied to use replication slots").
			WithDetail("Only roles with the REPLICATION attribute may use replication slots.")
	}
	if s.replication.holder == nil {
		s.replication.holder = slot.NewHolder(s.engine.catalog)
	}
	return s.replication.holder, nil
}

func (s *Session) closeSlots() {
	if h := s.replication.holder; h != nil {
		if err := h.Close(s.engine.ctx); err != nil {
			s.engine.config.Logger.Warn("cannot drop a session's temporary replication slots", "error", err)
		}
	}
}

// replicationQuery runs text if it is a command of the replication protocol.
func (s *Session) replicationQuery(text string) (handled bool, err error) {
	c, err := stream.ParseCommand(text)
	if c == nil {
		return err != nil, err
	}
	if s.tx.state == failed {
		return true, errFailedTransaction
	}
	s.tx.repeatable = false
	holder, err := s.slots()
	if err != nil {
		return true, err
	}
	switch c.Name {
	case stream.IdentifySystem:
		hash := fnv.New64a()
		_, _ = hash.Write([]byte(s.engine.db.ClusterID())) // A hash takes all input.
		d := textColumns("systemid", "timeline", "xlogpos", "dbname")
		d.Columns[1].Type = types.Int8
		s.answer(d, types.NewText(strconv.FormatUint(hash.Sum64()>>1, 10)), types.NewInt(1),
			types.NewText(stream.After(s.engine.db.Now()).String()), types.NewText(s.view.Database().Name))
	case stream.CreateSlot:
		err = s.createSlotCommand(c)
	case stream.DropSlot:
		err = holder.Drop(s.Context(), c.Slot, c.Wait)
	case stream.Start:
		err = s.startReplication(c)
	}
	if err == nil {
		s.client.Complete(Tag{Command: c.Name})
	}
	return true, err
}

func (s *Session) answer(d Description, row ...types.Value) {
	s.client.Describe(d.Columns, nil)
	s.client.Row(d.Columns, nil, row)
}

func (s *Session) createSlotCommand(c *stream.Command) (err error) {
	use := "export"
	for name, value := range c.Options {
		switch _, valid := types.ParseBool(value); {
		case name == "snapshot" && (value == "export" || value == "use" || value == "nothing"):
			use = value
		case name == "two_phase" && valid: // There are no prepared transactions to send.
		case name == "failover" && valid: // Every slot is on every node.
		default:
			return pgerr.New(pgerr.InvalidParameterValue, "unrecognized option or value for CREATE_REPLICATION_SLOT: %s %q", name, value)
		}
	}
	var at txn.Timestamp
	switch {
	case use == "export" && s.InTransaction():
		return pgerr.New(pgerr.ActiveSQLTransaction, "CREATE_REPLICATION_SLOT ... (SNAPSHOT 'export') must not be called inside a transaction")
	case use != "use":
	case s.tx.state != block || s.tx.hasRead || s.settings.Transaction.Isolation == txn.ReadCommitted || s.readsPast():
		return pgerr.New(pgerr.ActiveSQLTransaction, "CREATE_REPLICATION_SLOT ... (SNAPSHOT 'use') must be called in a REPEATABLE READ transaction, before any query")
	default:
		s.tx.hasRead = true
		if at, err = s.tx.store.ExportSnapshot(s.Context()); err != nil {
			return err
		}
	}
	created, err := s.createSlot(c.Slot, c.Plugin, c.Temporary, at)
	if err != nil {
		return err
	}
	snapshot := types.Null
	if use == "export" {
		snapshot = types.NewText(fmt.Sprintf(snapshotFormat, int64(stream.Before(created.Confirmed)), s.database))
	}
	s.answer(textColumns("slot_name", "consistent_point", "snapshot_name", "output_plugin"),
		types.NewText(c.Slot), types.NewText(created.Confirmed.String()), snapshot, types.NewText(c.Plugin))
	return nil
}

// createSlot makes a slot that follows the session's own snapshot, or the present if that is zero.
func (s *Session) createSlot(name, plugin string, temporary bool, snapshot txn.Timestamp) (*slot.Slot, error) {
	holder, err := s.slots()
	if err != nil {
		return nil, err
	}
	if _, err := stream.FindPlugin(plugin); err != nil {
		return nil, err
	}
	created := &slot.Slot{Name: name, Database: s.database, Plugin: plugin, Temporary: temporary}
	if temporary {
		created.Session = s.store.ID()
	}
	return created, s.engine.db.Run(s.Context(), func(tx *txn.Txn) (err error) {
		if snapshot == 0 {
			snapshot, err = tx.Snapshot(s.Context())
		}
		if created.Confirmed = stream.After(snapshot); err != nil {
			return err
		}
		return holder.Create(s.Context(), created)
	})
}

// useSlot acquires a slot of the session's database, whose history is still there, for as long as f runs.
func (s *Session) useSlot(name string, f func(*slot.Holder, *slot.Slot) error) error {
	holder, err := s.slots()
	if err != nil {
		return err
	}
	held, err := holder.Acquire(s.Context(), name, false)
	if err != nil {
		return err
	}
	defer holder.Release(name)
	switch {
	case held.Database != s.database:
		return pgerr.New(pgerr.ObjectNotInPrerequisiteState, "replication slot %q was not created in this database", name)
	case held.Lost(s.engine.db):
		return held.LostError()
	}
	if err = f(holder, held); errors.Is(err, txn.ErrTooOld) {
		return held.LostError()
	}
	return err
}
