// Package slot keeps replication slots. A slot is a position in the stream of a database. It is stored
// as a hold (R5), so it belongs to the cluster and to no node.
//
// Invariants:
//   - 1: only the holder of a slot's lock writes it, and a session that lapses loses the lock.
//   - 2: a slot's position never goes back.
package slot

import (
	"context"
	"encoding/json"
	"errors"
	"hash/fnv"
	"regexp"
	"time"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/stream"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// Most bounds the slots of a cluster.
const Most = 1000

// A Slot says how far a consumer has come.
type Slot struct {
	Name      string `json:"-"`
	Database  catalog.OID
	Plugin    string
	Temporary bool
	// Confirmed is where the consumer resumes.
	Confirmed types.LSN `json:"-"`
	// Session is the one that uses it, unless that has died.
	Session uint64
	// The rest is set while it is streamed.
	Sent, Written, Applied types.LSN
	ReplyTime              int64
}

const (
	formatVersion = 1
	lockClass     = 0x5100
	// patience lets a consumer that has just disconnected give its slot back.
	patience = time.Second
)

func key(name string) []byte { return append([]byte{txn.HoldPrefix}, name...) }

func lockOf(name string) txn.Object {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(name)) // A hash takes all input.
	return txn.Object{Class: lockClass, ID: hash.Sum64()}
}

func decode(key, value []byte) (*Slot, error) {
	at, rest, err := txn.ReadHold(value)
	s := &Slot{Name: string(key[1:]), Confirmed: stream.After(at)}
	if err != nil || len(rest) == 0 || rest[0] != formatVersion {
		return nil, pgerr.New(pgerr.DataCorrupted, "replication slot %q is stored in an unknown format", s.Name)
	}
	return s, json.Unmarshal(rest[1:], s)
}

var validName = regexp.MustCompile(`^[a-z0-9_]{1,63}$`)

// CheckName refuses a name that PostgreSQL would.
func CheckName(name string) error {
	if !validName.MatchString(name) {
		return pgerr.New(pgerr.InvalidName, "invalid replication slot name %q", name).
			WithHint("Replication slot names have up to 63 lower case letters, numbers and underscores.")
	}
	return nil
}

// Lost reports whether the history that s needs may have been collected.
func (s *Slot) Lost(db *txn.DB) bool { return stream.Before(s.Confirmed) < db.OldestHold() }

// LostError returns the error for a slot that cannot go on.
func (s *Slot) LostError() error {
	return pgerr.New(pgerr.ObjectNotInPrerequisiteState, "can no longer get changes from replication slot %q", s.Name).
		WithDetail("It was last confirmed up to %s, which is further back than spandrel.slot_retention.", stream.Before(s.Confirmed).Time().Format(time.RFC3339)).
		WithHint("Drop the slot, create it again, and copy the tables anew.")
}

// List returns all slots, in the order of their names.
func List(ctx context.Context, db *txn.DB) (slots []*Slot, err error) {
	err = db.Run(ctx, func(tx *txn.Txn) error {
		slots = nil
		return tx.Each(ctx, txn.PrefixSpan(key("")), func(p txn.Pair) error {
			s, err := decode(p.Key, p.Value)
			slots = append(slots, s)
			return err
		})
	})
	return slots, err
}

// A Holder works on slots for one client, outside its transactions.
type Holder struct {
	catalog   *catalog.Catalog
	session   *txn.Session
	temporary map[string]bool // the slots that last as long as it does, whose locks it keeps
}

// NewHolder returns a holder, which the caller must Close.
func NewHolder(c *catalog.Catalog) *Holder { return &Holder{c, c.DB().NewSession(), map[string]bool{}} }

// Close drops the temporary slots. Sweep deals with any that it cannot.
func (h *Holder) Close(ctx context.Context) (err error) {
	for name := range h.temporary {
		err = errors.Join(err, h.Drop(ctx, name, false))
	}
	h.session.Close()
	return err
}

// run runs f in a transaction that fails if the holder has lost its locks.
func (h *Holder) run(ctx context.Context, f func(*txn.Txn) error) error {
	tx := h.session.Begin(txn.Options{})
	defer tx.Rollback()
	if err := f(tx); err != nil {
		return err
	}
	return tx.Commit(ctx)
}

// lock locks a name, and returns the slot that has it, or nil. It drops one that has outlived its
// session or its database. A limit of zero waits for ever.
func (h *Holder) lock(ctx context.Context, name string, limit time.Duration) (s *Slot, err error) {
	h.session.SetLockTimeout(limit)
	err = h.session.LockObject(ctx, lockOf(name), txn.Exclusive, txn.Block)
	if h.session.SetLockTimeout(0); errors.Is(err, txn.ErrLockTimeout) {
		return nil, pgerr.New(pgerr.ObjectInUse, "replication slot %q is active for another session", name)
	} else if err != nil {
		return nil, err
	}
	err = h.run(ctx, func(tx *txn.Txn) error {
		value, err := tx.Get(ctx, key(name))
		if err != nil || !value.Found {
			return err
		}
		if s, err = decode(key(name), value.Data); err != nil {
			return err
		}
		snapshot, err := h.catalog.Snapshot(ctx)
		if err == nil && (s.Temporary && !h.temporary[name] || snapshot.Object(s.Database) == nil) {
			s = nil
			return tx.Delete(ctx, key(name))
		}
		return err
	})
	if err != nil {
		h.Release(name)
	}
	return s, err
}

// Release undoes Acquire.
func (h *Holder) Release(name string) { h.session.UnlockObject(lockOf(name), txn.Exclusive) }

// Acquire keeps others from a slot until Release.
func (h *Holder) Acquire(ctx context.Context, name string, wait bool) (*Slot, error) {
	limit := patience
	if wait {
		limit = 0
	}
	s, err := h.lock(ctx, name, limit)
	if err == nil && s == nil {
		h.Release(name)
		return nil, pgerr.New(pgerr.UndefinedObject, "replication slot %q does not exist", name)
	}
	return s, err
}

// Save stores a slot that has been acquired.
func (h *Holder) Save(ctx context.Context, s *Slot) error {
	text, err := json.Marshal(s)
	if err != nil {
		return err
	}
	value := append(append(txn.AppendHold(nil, stream.Before(s.Confirmed)), formatVersion), text...)
	return h.run(ctx, func(tx *txn.Txn) error { return tx.Put(ctx, key(s.Name), value) })
}

// Create stores a new slot. Its position must follow the snapshot of a transaction that is open meanwhile.
func (h *Holder) Create(ctx context.Context, s *Slot) error {
	if err := CheckName(s.Name); err != nil {
		return err
	}
	old, err := h.lock(ctx, s.Name, patience)
	if err == nil {
		defer func() {
			if err != nil || !s.Temporary {
				h.Release(s.Name)
			}
		}()
	}
	if old != nil || pgerr.Is(err, pgerr.ObjectInUse) {
		err = pgerr.New(pgerr.DuplicateObject, "replication slot %q already exists", s.Name)
	}
	if err == nil {
		err = h.checkRoom(ctx)
	}
	if err == nil {
		err = h.Save(ctx, s)
	}
	if err == nil && s.Temporary {
		h.temporary[s.Name] = true
	}
	return err
}

func (h *Holder) checkRoom(ctx context.Context) error {
	all, err := List(ctx, h.catalog.DB())
	if err == nil && len(all) >= Most {
		return pgerr.New(pgerr.ConfigurationLimitExceeded, "all %d replication slots are in use", Most)
	}
	return err
}

// Drop removes a slot.
func (h *Holder) Drop(ctx context.Context, name string, wait bool) error {
	if _, err := h.Acquire(ctx, name, wait); err != nil {
		return err
	}
	defer h.Release(name)
	err := h.run(ctx, func(tx *txn.Txn) error { return tx.Delete(ctx, key(name)) })
	if err == nil && h.temporary[name] {
		delete(h.temporary, name)
		h.Release(name)
	}
	return err
}

// Sweep drops the slots of databases that are gone, and the temporary ones of sessions that have died.
func Sweep(ctx context.Context, c *catalog.Catalog) error {
	slots, err := List(ctx, c.DB())
	if err != nil {
		return err
	}
	snapshot, err := c.Snapshot(ctx)
	if err != nil {
		return err
	}
	h := NewHolder(c)
	defer h.session.Close()
	for _, listed := range slots {
		if !listed.Temporary && snapshot.Object(listed.Database) != nil {
			continue
		}
		_, err := h.lock(ctx, listed.Name, patience/20)
		if h.Release(listed.Name); err != nil && !pgerr.Is(err, pgerr.ObjectInUse) {
			return err
		}
	}
	return nil
}
