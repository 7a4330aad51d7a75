package stats

import (
	"encoding/json"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// largestSummary bounds a message. For a table whose statistics are larger, the other nodes rely on their own samples.
const largestSummary = 4 << 20

// A summary is a Table as it travels. Its values stay in their stored form until the types are at hand.
type summary struct {
	At      txn.Timestamp
	Storage catalog.StorageID
	Tag     catalog.Tag
	Rows    float64
	Columns []*columnSummary
}

type columnSummary struct {
	Type            types.OID
	Nulls, Distinct float64
	Quantiles       [][]byte
}

// share sends what ANALYZE has found to the other nodes. One that misses it only plans less well, until it samples the table.
func (k *Keeper) share(r *catalog.Relation, t *Table) {
	at := k.db.Now()
	k.offer(rowsID{r.Storage, r.Tag}, at, nil)
	if k.Broadcast == nil || r.Persistence == catalog.Temporary {
		return
	}
	s := summary{at, r.Storage, r.Tag, t.Rows, make([]*columnSummary, len(t.Columns))}
	for i, d := range t.Columns {
		if d != nil {
			s.Columns[i] = &columnSummary{Type: d.Type, Nulls: d.Nulls, Distinct: d.Distinct}
			for _, v := range d.Quantiles {
				s.Columns[i].Quantiles = append(s.Columns[i].Quantiles, r.Columns[i].Type.AppendStored(nil, v))
			}
		}
	}
	if message, err := json.Marshal(s); err == nil && len(message) <= largestSummary {
		k.Broadcast(message)
	}
}

// Receive takes a message from Broadcast.
func (k *Keeper) Receive(message []byte) {
	s := new(summary)
	if err := json.Unmarshal(message, s); err != nil {
		k.logger.Warn("cannot read another node's statistics", "error", err)
	} else {
		k.offer(rowsID{s.Storage, s.Tag}, s.At, s)
	}
}

// offer notes an ANALYZE, unless one as late is known. s is nil if it was this node's.
func (k *Keeper) offer(id rowsID, at txn.Timestamp, s *summary) {
	e := k.entryOf(id)
	k.mu.Lock()
	defer k.mu.Unlock()
	if at > e.analyzed {
		e.analyzed = at
		e.shared.Store(s)
	}
}

// table leaves out the columns that r has with another type.
func (s *summary) table(r *catalog.Relation) *Table {
	t := &Table{Rows: s.Rows, Columns: make([]*tree.Distribution, len(s.Columns))}
	for i, c := range s.Columns[:min(len(s.Columns), len(r.Columns))] {
		if c == nil || c.Type != r.Columns[i].TypeOID {
			continue
		}
		d := &tree.Distribution{Type: c.Type, Nulls: c.Nulls, Distinct: c.Distinct}
		for _, stored := range c.Quantiles {
			if v, err := r.Columns[i].Type.Load(stored); err == nil {
				d.Quantiles = append(d.Quantiles, v)
			}
		}
		t.Columns[i] = d
	}
	return t
}
