package exec

import (
	"github.com/spandreldb/spandrel/sql/exec/eval"
	"github.com/spandreldb/spandrel/sql/exec/rows"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// A unionScan reads the alternatives of a path in turn, and leaves out the rows that it has yielded.
type unionScan struct {
	parts []operator // each row ends in its key
	at    int
	seen  *rows.Table
	width int
	out   []Row
}

func (in *Instance) union(r *tree.Scan, s eval.Scope) (_ operator, columns layout) {
	u, keyed := &unionScan{seen: in.newTable([]*types.Type{types.Bytea}, nil)}, *r
	if keyed.Key == nil {
		keyed.Key = &tree.Column{Type: types.Bytea}
	}
	for _, path := range r.Path.Alternatives {
		part := keyed
		part.Path, part.Rows = path, r.Rows/float64(len(r.Path.Alternatives))
		var op operator
		op, columns = in.scan(&part, s)
		u.parts = append(u.parts, op)
	}
	if u.width = len(columns); r.Key == nil {
		u.width--
	}
	return u, columns[:u.width]
}

func (u *unionScan) open() error {
	u.seen.Reset()
	u.at = 0
	return u.parts[0].open()
}

func (u *unionScan) next(limit int) ([]Row, error) {
	for u.out = u.out[:0]; len(u.out) == 0 && u.at < len(u.parts); {
		batch, err := u.parts[u.at].next(limit)
		if err == nil && len(batch) == 0 {
			if u.at++; u.at < len(u.parts) {
				err = u.parts[u.at].open()
			}
		}
		for i := 0; i < len(batch) && err == nil; i++ {
			var added bool
			if _, added, err = u.seen.Intern(batch[i][len(batch[i])-1:]); added {
				u.out = append(u.out, batch[i][:u.width])
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return u.out, nil
}
