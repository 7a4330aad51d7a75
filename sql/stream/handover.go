package stream

import (
	"bytes"
	"errors"
	"hash/maphash"
	"slices"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/exec/rows"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/types"
)

// A handover holds a commit's updates of one table that change unique keys. One may take the key that another gives
// up, and must then come after it. The order in which they were made is not stored, so it is worked out (invariant 2).
type handover struct {
	table   *catalog.Relation
	updates *rows.Store // each is the old row and then the new
	// givers has, by the hash of a key, the update that gives it up. It is nil once they are too many.
	givers map[uint64]int
	states []updateState
	key    []byte
}

type updateState uint8

const (
	waiting updateState = iota
	blocked
	deleted // its old row is gone, so its new one is inserted
	sent
)

// mostOrdered bounds the keys that are kept in memory. Beyond it, each update goes as a deletion and an insertion.
const mostOrdered = 1 << 17

var keySeed = maphash.MakeSeed()

func (h *handover) reset() {
	if h.updates != nil {
		h.updates.Reset()
	}
	*h = handover{key: h.key}
}

// uniqueKeys leaves out the key that the rows are stored by, which no update changes.
func (w *window) uniqueKeys(t *catalog.Relation) []table.UniqueKey {
	keys, known := w.current.unique[t.OID]
	if known {
		return keys
	}
	defer w.Session.View.Maintain(t.Owner)() // Compiling may call functions, too.
	for _, x := range t.Indexes {
		if x.Unique && x != t.Clustered() {
			// An index whose expression no longer compiles has been dropped, and constrains nobody.
			if key, err := w.Session.UniqueKey(w.ctx, t, x); err == nil {
				keys = append(keys, key)
			}
		}
	}
	w.current.unique[t.OID] = keys
	return keys
}

// eachRekeying calls f with the hashes of each unique key that c changes. A row with no such key has zero.
func (w *window) eachRekeying(c Change, f func(given, taken uint64) error) error {
	hash := func(key []byte) uint64 {
		if len(key) == 0 {
			return 0
		}
		return maphash.Bytes(keySeed, key)
	}
	keys := w.uniqueKeys(c.Table)
	if len(keys) == 0 {
		return nil
	}
	// An index may call its owner's functions, which must not get the rights of whoever reads the stream.
	defer w.Session.View.Maintain(c.Table.Owner)()
	for _, keyOf := range keys {
		old, oldErr := keyOf(c.Old)
		w.handover.key = append(w.handover.key[:0], old...)
		key, err := keyOf(c.New)
		// Likewise, an expression can only fail on a stored row if its function has been replaced.
		if oldErr == nil && err == nil && !bytes.Equal(w.handover.key, key) {
			if err := f(hash(w.handover.key), hash(key)); err != nil {
				return err
			}
		}
	}
	return nil
}

// update sends c, or keeps it for settle.
func (w *window) update(c Change) error {
	h, rekeys := &w.handover, false
	err := w.eachRekeying(c, func(given, _ uint64) error {
		if rekeys = true; h.updates == nil {
			var columns []*types.Type
			for _, column := range c.Table.Columns {
				columns = append(columns, column.Type)
			}
			h.table, h.updates, h.givers = c.Table, rows.NewStore(w.Memory, slices.Concat(columns, columns)), map[uint64]int{}
		}
		if len(h.givers) >= mostOrdered || h.updates.Len() >= mostOrdered {
			h.givers = nil
		} else if given != 0 && h.givers != nil {
			h.givers[given] = h.updates.Len()
		}
		return nil
	})
	if err != nil {
		return err
	}
	if rekeys {
		return h.updates.Add(slices.Concat(c.Old, c.New))
	}
	return w.Sink.Change(c)
}

// send sends update i, or just its old row or its new.
func (w *window) send(i int, old, new bool) error {
	c := w.handover.at(i)
	if !old {
		c.Old = nil
	}
	if !new {
		c.New = nil
	}
	if err := errors.Join(w.handover.updates.Err(), w.Poll()); err != nil {
		return err
	}
	return w.Sink.Change(c)
}

func (h *handover) at(i int) Change {
	both, width := h.updates.At(i), len(h.table.Columns)
	return Change{Table: h.table, Old: both[:width], New: both[width:]}
}

// settle sends the updates that were kept.
func (w *window) settle() (err error) {
	h := &w.handover
	if h.updates == nil {
		return nil
	}
	defer h.reset()
	n := h.updates.Len()
	if h.givers == nil {
		for i := 0; i < 2*n && err == nil; i++ {
			err = w.send(i%n, i < n, i >= n)
		}
		return err
	}
	h.states = make([]updateState, n)
	for i := 0; i < n && err == nil; i++ {
		if h.states[i] == waiting {
			err = w.sendAfterGivers(i)
		}
	}
	return err
}

// sendAfterGivers breaks a cycle, as when two rows swap their keys, by deleting one row and inserting it again.
func (w *window) sendAfterGivers(i int) error {
	h := &w.handover
	h.states[i] = blocked
	var givers []int
	err := w.eachRekeying(h.at(i), func(_, taken uint64) error {
		if giver, ok := h.givers[taken]; ok && giver != i {
			givers = append(givers, giver)
		}
		return nil
	})
	for _, giver := range givers {
		switch {
		case err != nil:
		case h.states[giver] == waiting:
			err = w.sendAfterGivers(giver)
		case h.states[giver] == blocked:
			h.states[giver], err = deleted, w.send(giver, true, false)
		}
	}
	if err != nil {
		return err
	}
	whole := h.states[i] != deleted
	h.states[i] = sent
	return w.send(i, whole, true)
}
