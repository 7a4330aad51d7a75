package notify

import (
	"context"
	"encoding/binary"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/txn"
)

const (
	maxChannel = 63
	maxPayload = 7999
	// maxWaiting bounds the bytes of notifications that wait for a session to take them.
	maxWaiting = 64 << 20
	overhead   = 64
)

// A Mailbox is one session's part in notifications. It belongs to the session's goroutine.
type Mailbox struct {
	hub      *Hub
	database uint32
	process  *uint32
	arrived  func(overflow bool)

	channels map[string]bool
	requests []request       // of the open transaction
	next     map[string]bool // the channels once it commits, if it is prepared and changes them
	sentAt   txn.Timestamp   // of its row, if it is prepared and has one

	hasMail atomic.Bool
	// These are under the hub's mutex.
	waiting []Notification
	size    int
}

type request struct {
	kind             requestKind
	channel, payload string
}

type requestKind uint8

const (
	send requestKind = iota
	listen
	unlisten
)

// Open returns the mailbox of a session, whose process id may yet be assigned. When there
// is something to Take, arrived is called. It must not block.
func (h *Hub) Open(database uint32, process *uint32, arrived func(overflow bool)) *Mailbox {
	return &Mailbox{hub: h, database: database, process: process, arrived: arrived}
}

// Close stops all listening.
func (m *Mailbox) Close() { m.subscribe(m.channels, nil) }

// Channels lists those that the session listens to.
func (m *Mailbox) Channels() []string { return slices.Sorted(maps.Keys(m.channels)) }

// Listen takes effect at commit.
func (m *Mailbox) Listen(channel string) {
	m.requests = append(m.requests, request{listen, channel, ""})
}

// Unlisten takes effect at commit. No name means all channels.
func (m *Mailbox) Unlisten(channel string) {
	m.requests = append(m.requests, request{unlisten, channel, ""})
}

// Notify takes effect at commit.
func (m *Mailbox) Notify(channel, payload string) error {
	switch {
	case channel == "":
		return pgerr.New(pgerr.InvalidParameterValue, "channel name cannot be empty")
	case len(channel) > maxChannel:
		return pgerr.New(pgerr.InvalidParameterValue, "channel name too long")
	case len(payload) > maxPayload:
		return pgerr.New(pgerr.InvalidParameterValue, "payload string too long")
	}
	m.requests = append(m.requests, request{send, strings.Clone(channel), strings.Clone(payload)})
	return nil
}

// Mark marks the present point in the transaction. Zero is its start.
func (m *Mailbox) Mark() int { return len(m.requests) }

// RollbackTo undoes what was asked since mark, and any Prepare.
func (m *Mailbox) RollbackTo(mark int) {
	if m.next != nil {
		m.subscribe(m.next, m.channels)
	}
	m.requests, m.next, m.sentAt = m.requests[:mark], nil, 0
}

// Prepare comes just before the commit of tx, and is followed by Committed or RollbackTo.
func (m *Mailbox) Prepare(ctx context.Context, tx *txn.Txn) error {
	if len(m.requests) == 0 {
		return nil
	}
	row := codec.AppendUint(codec.AppendUint([]byte{formatVersion}, m.database), *m.process)
	sent := map[request]bool{}
	m.next = map[string]bool{}
	maps.Copy(m.next, m.channels)
	for _, r := range m.requests {
		switch {
		case r.kind == listen:
			m.next[r.channel] = true
		case r.kind == unlisten && r.channel == "":
			clear(m.next)
		case r.kind == unlisten:
			delete(m.next, r.channel)
		case !sent[r]:
			row, sent[r] = codec.AppendBytes(codec.AppendBytes(row, r.channel), r.payload), true
		}
	}
	// Listening begins before the commit, so that the transaction hears itself.
	if m.subscribe(nil, m.next); len(sent) == 0 {
		return nil
	}
	m.sentAt = m.hub.db.Now()
	return tx.Put(ctx, binary.BigEndian.AppendUint32(timeKey(m.sentAt), *m.process), row)
}

// Committed finishes what Prepare began.
func (m *Mailbox) Committed(ctx context.Context) {
	if m.next == nil {
		return
	}
	h, sentAt := m.hub, m.sentAt
	m.subscribe(m.channels, m.next)
	m.channels, m.next, m.requests, m.sentAt = m.next, nil, nil, 0
	if sentAt == 0 {
		return
	}
	h.signal(codec.AppendUint(nil, uint64(sentAt)))
	if !h.sent.Swap(true) {
		h.poke()
	}
	// Clients expect their own notifications before their commit is acknowledged.
	if len(m.channels) > 0 {
		h.lookBack(sentAt)
		_, err := h.read(ctx)
		h.report(ctx, err)
	}
}

// subscribe listens to the wanted channels, and no longer to the other ones of before.
func (m *Mailbox) subscribe(before, wanted map[string]bool) {
	if len(before)+len(wanted) == 0 {
		return
	}
	h := m.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	now := h.db.Now()
	if len(h.listeners) == 0 {
		h.from = h.ago(usualDelay)
		h.poke()
	}
	for channel := range wanted {
		t := topic{m.database, channel}
		if h.listeners[t] == nil {
			h.listeners[t] = map[*Mailbox]txn.Timestamp{}
		}
		if h.listeners[t][m] == 0 {
			h.listeners[t][m] = now
		}
	}
	for channel := range before {
		if t := (topic{m.database, channel}); !wanted[channel] {
			if delete(h.listeners[t], m); len(h.listeners[t]) == 0 {
				delete(h.listeners, t)
			}
		}
	}
}

func (m *Mailbox) receive(n Notification) {
	if m.size += overhead + len(n.Payload); m.size > maxWaiting {
		m.arrived(true)
		return
	}
	if m.waiting = append(m.waiting, n); !m.hasMail.Swap(true) {
		m.arrived(false)
	}
}

// Take returns the notifications that have arrived since the last call.
func (m *Mailbox) Take() []Notification {
	if !m.hasMail.Load() {
		return nil
	}
	m.hub.mu.Lock()
	defer m.hub.mu.Unlock()
	taken := m.waiting
	m.waiting, m.size = nil, 0
	m.hasMail.Store(false)
	return slices.DeleteFunc(taken, func(n Notification) bool { return !m.channels[n.Channel] })
}
