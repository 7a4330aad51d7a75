package replica

import (
	"fmt"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/kv/lock"
	"github.com/spandreldb/spandrel/kv/mvcc"
	"github.com/spandreldb/spandrel/kv/place"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/raftgroup"
)

type commandKind uint8

const (
	kindLease   commandKind = iota // take or renew the lease
	kindCommit                     // prepare and commit the only participant
	kindPrepare                    // prepare one of several
	kindResolve                    // log a participant's outcome, or refuse it
	kindWrite                      // write outside any transaction
	kindStage                      // shelve a batch of a large transaction
	kindPublish                    // turn some of a committed stage into versions
	kindUnstage                    // remove a stage, and so refuse its transaction if that has not committed
	kindTrim                       // correct the size, and perhaps delete a span
	kindForget                     // drop old outcomes
	kindAssign                     // set the rule
	kindKeep                       // note that the range's start was chosen by hand
	kindCheck                      // compare the replicas
	kindThaw                       // serve again after a freeze
	kindYield                      // end the lease early, and perhaps split, freeze or merge
)

// A command is an effect in the log. Its kind says which fields it has.
type command struct {
	kind  commandKind
	under uint64 // the lease that must be current when it is applied (R2)

	stamp   clock.Timestamp
	prepare wire.Prepare
	lease   lease
	settled []wire.Attempt // for each gateway, the attempt before which all are settled
	yield   yield
	batch   uint64
	covered wire.Span // what it publishes of a stage
	trim    trim
	tables  mvcc.Tables
	size    int64 // of the tables' versions
	rule    place.Rule

	written bool // it is a prepare whose versions this replica wrote ahead of the log
}

type yield struct {
	locks []lock.Held[string]
	pin   pin

	splitAt    []byte // empty unless it splits
	right      raftgroup.GroupID
	rightBytes int64
	keep       bool

	freeze bool
	merge  Freeze // its Right is zero unless a range is to be taken in
}

func (cmd *command) code(c *codec.Coder) {
	c.Version(formatVersion)
	codec.Uint(c, &cmd.kind)
	codec.Uint(c, &cmd.under)
	codec.Int64(c, &cmd.stamp)
	switch cmd.kind {
	case kindLease:
		cmd.lease.code(c)
	case kindCommit:
		cmd.prepare.Participant.Code(c)
		wire.CodeItems(c, &cmd.prepare.Items)
	case kindPrepare:
		cmd.prepare.Code(c)
	case kindResolve:
		cmd.prepare.Participant.Code(c)
	case kindStage, kindPublish, kindUnstage:
		wire.CodeSeal(c, &cmd.prepare.Seal)
		codec.Uint(c, &cmd.batch)
		cmd.covered.Code(c)
		fallthrough
	case kindWrite:
		wire.CodeItems(c, &cmd.prepare.Items)
		c.ByteList((*[][]byte)(&cmd.tables))
		codec.Int64(c, &cmd.size)
	case kindTrim:
		cmd.trim.code(c)
	case kindForget:
		codec.Count(c, &cmd.settled)
		for i := range cmd.settled {
			cmd.settled[i].Code(c)
		}
	case kindAssign:
		cmd.rule.Code(c)
	case kindYield:
		cmd.yield.code(c)
	}
}

func (y *yield) code(c *codec.Coder) {
	codec.Count(c, &y.locks)
	for i := range y.locks {
		c.Text(&y.locks[i].Key)
		y.locks[i].Code(c)
	}
	y.pin.code(c)
	c.Bytes(&y.splitAt)
	codec.Uint(c, &y.right)
	codec.Int64(c, &y.rightBytes)
	c.Bool(&y.keep)
	c.Bool(&y.freeze)
	y.merge.Code(c)
}

func (cmd *command) encode() []byte {
	const perCommand, perItem = 96, 16
	size := perCommand + len(cmd.prepare.Anchor)
	for _, table := range cmd.tables {
		size += perItem + len(table)
	}
	for i := range cmd.prepare.Items {
		size += perItem + len(cmd.prepare.Items[i].Key) + len(cmd.prepare.Items[i].Value)
	}
	c := codec.Encoder(make([]byte, 0, size))
	cmd.code(c)
	return c.Output()
}

func (cmd *command) decode(encoded []byte) error {
	c := codec.Decoder(encoded)
	if cmd.code(c); cmd.kind > kindYield {
		return fmt.Errorf("unknown command %d", cmd.kind)
	}
	return c.Err()
}
