package backup

import (
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/physical"
)

const (
	// loaders is how many connections send records, and loadSize how many bytes each sends at a time.
	loaders  = 2
	loadSize = 4 << 20
)

// A Point is a time that the backups in a store can restore.
type Point struct {
	At    clock.Timestamp
	store Store
	chain []*Manifest
}

// Find returns the point at a time, or the latest if that is zero.
func Find(ctx context.Context, store Store, at time.Time) (*Point, error) {
	all, err := List(ctx, store)
	if err != nil {
		return nil, err
	}
	if len(all) == 0 {
		return nil, fmt.Errorf("%s holds no complete backup", store)
	}
	if at.IsZero() {
		at = all[len(all)-1].To.Time()
	}
	err = fmt.Errorf("no backup in %s covers that time; spandrel backup --list shows those that they do", store)
	for i, m := range all {
		// Times are printed in microseconds, and each that is printed must work.
		if at.Before(m.From.Time().Truncate(time.Microsecond)) || at.After(m.To.Time()) {
			continue
		}
		var chain []*Manifest
		if chain, err = chainOf(ctx, store, all, i); err == nil {
			return &Point{max(clock.At(at), m.From), store, chain}, nil
		}
	}
	return nil, err
}

func (p *Point) total(size func(File) int64) (total int64) {
	for _, m := range p.chain {
		for _, f := range m.Files {
			total += size(f)
		}
	}
	return total
}

// Check reads every file that the point needs, and compares its checksum.
func (p *Point) Check(ctx context.Context, progress Progress) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(transfers)
	var done atomic.Int64
	total := p.total(func(f File) int64 { return f.Size })
	for _, m := range p.chain {
		for i := range m.Files {
			progress("checking", done.Load(), total)
			group.Go(func() error {
				if ctx.Err() != nil {
					return ctx.Err()
				}
				data, err := m.fetch(ctx, p.store, i)
				done.Add(int64(len(data)))
				return err
			})
		}
	}
	return group.Wait()
}

// open returns a cursor on all keys as they were at the point.
func (p *Point) open(ctx context.Context, progress Progress) (cursor, error) {
	decompressor, err := newDecompressor()
	done, total := int64(0), p.total(func(f File) int64 { return f.Records })
	return merge(p.chain, func(m *Manifest) cursor {
		next := 0
		return readAt(p.At, func() ([]byte, error) {
			if next == len(m.Files) {
				return nil, nil
			}
			progress("restoring", done, total)
			data, err := m.fetch(ctx, p.store, next)
			if err != nil {
				return nil, err
			}
			size := min(max(0, m.Files[next].Records), maxFileSize)
			next, done = next+1, done+size
			return decompressor.DecodeAll(data, make([]byte, 0, size))
		})
	}), err
}

// Restore fills the empty cluster that connect leads to. It takes effect whole or not at all.
func (p *Point) Restore(ctx context.Context, connect func(context.Context) (*pgconn.PgConn, error), progress Progress) error {
	var conns []Cluster
	for range 1 + loaders {
		conn, err := connect(ctx)
		if err != nil {
			return err
		}
		defer func() { _ = conn.Conn().Close() }() // That rolls back what is unfinished.
		conns = append(conns, Cluster{conn})
		if err := conns[len(conns)-1].exec(ctx, unlimited); err != nil {
			return err
		}
	}
	lead := conns[0]
	// A load of nothing finds a cluster that is not empty, before the files are read for nothing.
	if _, err := lead.call(ctx, "restore_load($1)", []byte{}); err != nil {
		return err
	}
	if err := p.Check(ctx, progress); err != nil {
		return err
	}
	next, err := p.open(ctx, progress)
	if err != nil {
		return err
	}
	// The descriptors sort before all storage.
	var header []byte
	r, err := next()
	for ; r.Key != nil && storageOf(r.Key) == 0; r, err = next() {
		header = r.Append(header)
	}
	if err != nil {
		return err
	}
	if err := lead.begin(ctx, "restore"); err != nil {
		return err
	}
	encodedMoves, err := lead.call(ctx, "restore_begin($1)", header)
	var moves physical.Moves
	if err == nil {
		err = json.Unmarshal(encodedMoves, &moves)
	}
	if err != nil {
		return err
	}

	err = load(ctx, conns[1:], func(send func([]byte) error) (err error) {
		var page, key []byte
		for ; r.Key != nil; r, err = next() {
			id := storageOf(r.Key)
			if id == 0 {
				header = r.Append(header)
			} else if moved := moves[id]; moved != 0 {
				if len(page)+len(r.Data) > loadSize {
					if err := send(page); err != nil {
						return err
					}
					page = make([]byte, 0, loadSize+len(key))
				}
				key = append(moved.AppendPrefix(key[:0]), r.Key[catalog.StoragePrefixSize:]...)
				r.Key, r.Version = key, 0
				page = r.Append(page)
			}
		}
		if err != nil {
			return err
		}
		return send(page)
	})
	if err != nil {
		return err
	}
	if _, err := lead.call(ctx, "restore_finish($1, $2)", header, encodedMoves); err != nil {
		return err
	}
	return lead.exec(ctx, "COMMIT")
}

// load shares out among conns the pages that produce sends.
func load(ctx context.Context, conns []Cluster, produce func(send func(page []byte) error) error) error {
	group, ctx := errgroup.WithContext(ctx)
	pages := make(chan []byte)
	for _, conn := range conns {
		group.Go(func() error {
			for page := range pages {
				if _, err := conn.call(ctx, "restore_load($1)", page); err != nil {
					return err
				}
			}
			return nil
		})
	}
	group.Go(func() error {
		defer close(pages)
		return produce(func(page []byte) error {
			select {
			case pages <- page:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})
	})
	return group.Wait()
}
