package sql

import (
	"errors"
	"io"
	"time"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/stream"
	"github.com/spandreldb/spandrel/sql/stream/pgoutput"
	"github.com/spandreldb/spandrel/sql/stream/slot"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

const (
	// A sender looks for commits after a pause, which grows while there are none.
	shortestPause, longestPause = 20 * time.Millisecond, 160 * time.Millisecond
	// beatEvery is how often it says how far it has come, and stores what was confirmed.
	beatEvery = 500 * time.Millisecond
	// A consumer that has been silent for askAfter is asked to answer, and after senderTimeout given up.
	askAfter, senderTimeout = 5 * time.Second, time.Minute
)

// A sender streams a slot to its session's client.
type sender struct {
	*Session
	holder *slot.Holder
	slot   *slot.Slot
	saved  slot.Slot
	reader *stream.Reader

	frame       []byte
	active      bool // it has sent a commit since its last pause
	polls       int
	beat, heard time.Time
}

// newReader returns a reader of the commits from a position on.
func (s *Session) newReader(sink stream.Sink, from types.LSN) *stream.Reader {
	return &stream.Reader{Session: s.tables, Memory: s.engine.memory, Sink: sink, Poll: s.Interrupted, At: stream.Before(from)}
}

func (s *Session) startReplication(c *stream.Command) error {
	switch {
	case s.InTransaction():
		return pgerr.New(pgerr.ActiveSQLTransaction, "START_REPLICATION cannot run inside a transaction block")
	case c.LSN > stream.After(s.engine.db.Now().Add(time.Second)):
		return pgerr.New(pgerr.InvalidParameterValue, "requested starting point %s is in the future", c.LSN)
	}
	return s.useSlot(c.Slot, func(holder *slot.Holder, held *slot.Slot) error {
		w := &sender{Session: s, holder: holder, slot: held, saved: *held, heard: time.Now()}
		plugin, err := stream.FindPlugin(held.Plugin)
		if err != nil {
			return err
		}
		sink, err := plugin.Start(stream.Output{Ctx: s.Context(), Session: s.tables, Send: w.send}, c.Options)
		if err != nil {
			return err
		}
		w.reader = s.newReader(sink, max(c.LSN, held.Confirmed))
		w.reader.Poll, held.Session = w.poll, s.store.ID()
		s.replication.duplex.CopyBoth()
		err = w.run()
		if held.Sent = 0; !held.Temporary {
			held.Session = 0
		}
		if saveErr := holder.Save(s.engine.ctx, held); !errors.Is(err, io.EOF) {
			return err
		} else if saveErr != nil {
			return saveErr
		}
		s.client.CopyDone()
		s.client.Complete(Tag{Command: "COPY", Counted: true})
		return nil
	})
}

// run returns io.EOF when the client ends the stream.
func (w *sender) run() error {
	if err := w.heartbeat(); err != nil {
		return err
	}
	for pause := shortestPause; ; pause = min(2*pause, longestPause) {
		if err := w.read(); err != nil {
			return err
		}
		if w.active {
			w.active, pause = false, shortestPause
		}
		if err := w.attend(pause); err != nil {
			return err
		}
	}
}

// read sends all that has been committed.
func (w *sender) read() error {
	tx := w.store.Begin(txn.Options{})
	w.tables.Begin(tx)
	defer w.tables.Rollback()
	to, err := tx.Snapshot(w.Context())
	if err != nil {
		return err
	}
	return w.reader.Read(w.Context(), tx, to)
}

func (w *sender) send(lsn types.LSN, _ uint32, message []byte) error {
	w.active = true
	if w.emit(&pgoutput.Data{LSN: lsn, Time: now(), Message: message}); w.client.Full() {
		return w.flush()
	}
	return nil
}

// flush does not count the time for which a slow consumer holds it up as silence.
func (w *sender) flush() error {
	start := time.Now()
	err := w.client.Flush()
	if w.heard = w.heard.Add(time.Since(start)); err != nil {
		return pgerr.New(pgerr.ConnectionFailure, "connection to client lost during replication")
	}
	return nil
}

func (w *sender) emit(m pgoutput.Message) {
	w.frame = pgoutput.Append(w.frame[:0], m)
	w.client.CopyData(w.frame)
}

// poll keeps the conversation alive during a long read.
func (w *sender) poll() error {
	if w.polls++; w.polls%16 == 0 && time.Since(w.beat) > beatEvery {
		return w.attend(time.Millisecond)
	}
	return w.Interrupted()
}

// attend listens to the consumer for a while.
func (w *sender) attend(pause time.Duration) error {
	if time.Since(w.beat) > beatEvery {
		if err := w.heartbeat(); err != nil {
			return err
		}
	}
	for end := time.Now().Add(pause); time.Now().Before(end); {
		if w.interrupts.draining.Load() {
			w.Terminate()
		}
		if err := errors.Join(w.Interrupted(), w.flush()); err != nil {
			return err
		}
		data, err := w.replication.duplex.Receive(max(time.Until(end), time.Millisecond))
		if err == nil && data != nil {
			err = w.hear(data)
		}
		if err != nil {
			return err
		}
	}
	if time.Since(w.heard) > senderTimeout {
		w.interrupt(interruption{pgerr.New(pgerr.ConnectionFailure, "terminating the stream, as its consumer has not answered for %s", senderTimeout), true})
	}
	return w.Interrupted()
}

func (w *sender) hear(data []byte) error {
	m, err := pgoutput.Parse(data)
	w.heard = time.Now()
	status, ok := m.(*pgoutput.Status)
	if !ok {
		return err
	}
	held, sent := w.slot, stream.After(w.reader.At)
	held.Confirmed = max(held.Confirmed, min(status.Flushed, sent))
	if held.Written, held.Applied, held.ReplyTime = status.Written, status.Applied, now(); status.Reply {
		w.emit(&pgoutput.Keepalive{LSN: sent, Time: now()})
	}
	return nil
}

func (w *sender) heartbeat() error {
	w.engine.db.Signal(newSignal(signalStreaming))
	w.beat, w.slot.Sent = time.Now(), stream.After(w.reader.At)
	w.emit(&pgoutput.Keepalive{LSN: w.slot.Sent, Time: now(), Reply: time.Since(w.heard) > askAfter})
	if err := w.flush(); err != nil || *w.slot == w.saved {
		return err
	}
	w.saved = *w.slot
	return w.holder.Save(w.Context(), w.slot)
}
