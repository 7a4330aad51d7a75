package backup

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/physical"
)

const (
	// fileSize is how many bytes of records go into one file.
	fileSize = 8 << 20
	// transfers is how many files are compressed and stored, or fetched and checked, at once.
	transfers = 4
	// cleanUpLimit bounds the removal of what a failed backup has stored.
	cleanUpLimit = 10 * time.Second
)

// A Source is what a backup is taken from.
type Source interface {
	// Plan fixes the time of the backup, which covers the history from since unless that is zero.
	Plan(ctx context.Context, since clock.Timestamp) (physical.Plan, error)
	Read(ctx context.Context, op *wire.History) error
}

// Take adds a backup to store. Unless full is set, it builds on the latest one that stems from the latest full one.
func Take(ctx context.Context, source Source, store Store, full bool, progress Progress) (*Manifest, error) {
	all, err := List(ctx, store)
	if err != nil {
		return nil, err
	}
	plan, err := source.Plan(ctx, 0)
	if err != nil {
		return nil, err
	}
	if len(all) == 0 {
		return take(ctx, source, store, plan, &Manifest{}, progress)
	}
	last := tipOf(all)
	parent := all[last]
	if parent.Cluster != plan.Cluster {
		return nil, fmt.Errorf("%s holds the backups of another cluster: choose an empty place", store)
	}
	if full {
		return take(ctx, source, store, plan, &Manifest{}, progress)
	}
	if _, err := chainOf(ctx, store, all, last); err != nil {
		return nil, fmt.Errorf("cannot build on what is in %s, so use --full: %w", store, err)
	}
	// Only reading tells whether the versions since the parent are all still there.
	for _, since := range []clock.Timestamp{parent.To, 0} {
		var m *Manifest
		if plan, err = source.Plan(ctx, since); err == nil {
			m, err = take(ctx, source, store, plan, parent, progress)
		}
		if !tooOld(err) {
			return m, err
		}
	}
	return nil, err
}

// tipOf passes over the backups that began while a full one was under way. They build on the chain before it, which may be deleted.
func tipOf(all []*Manifest) int {
	tip, chain := len(all)-1, map[string]bool{}
	for i, m := range all {
		if m.Parent == "" {
			clear(chain)
		}
		if m.Parent == "" || chain[m.Parent] {
			tip, chain[m.Name] = i, true
		}
	}
	return tip
}

// take builds on parent, which is the zero Manifest for a full backup.
func take(ctx context.Context, source Source, store Store, plan physical.Plan, parent *Manifest, progress Progress) (*Manifest, error) {
	m := &Manifest{
		// The random part keeps apart backups that run at once.
		Name:    plan.To.Time().Format("20060102T150405Z-") + strings.ToLower(rand.Text()[:8]),
		Cluster: plan.Cluster, Parent: parent.Name, From: plan.From, To: plan.To,
	}
	if err := m.writeFiles(ctx, source, store, m.choose(plan, parent), progress); err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpLimit)
		defer cancel()
		_ = store.RemoveAll(ctx, m.Name) // Files with no manifest only take up room.
		return nil, err
	}
	// If this fails it may have taken effect all the same, so the files stay.
	data, err := m.encode()
	if err != nil {
		return nil, err
	}
	return m, store.Put(ctx, m.Name+manifestSuffix, data)
}

// choose returns what to read, in key order, and notes it in m.
func (m *Manifest) choose(plan physical.Plan, parent *Manifest) []wire.History {
	reads := []wire.History{{Span: catalog.DescriptorSpan}}
	for _, key := range catalog.Counters {
		reads = append(reads, wire.History{Span: wire.PointSpan(key)})
	}
	for id, counter := range plan.Storage {
		read := wire.History{Span: id.Span()}
		if !counter {
			m.Storage = append(m.Storage, id)
		}
		// New storage is read whole, since a direct load gives its rows no true versions (T9).
		if _, known := slices.BinarySearch(parent.Storage, id); known {
			if read.Known = parent.To; read.Known == plan.From {
				m.Changes = append(m.Changes, id)
			}
		}
		reads = append(reads, read)
	}
	slices.Sort(m.Storage)
	slices.Sort(m.Changes)
	slices.SortFunc(reads, func(a, b wire.History) int { return bytes.Compare(a.Span.Start, b.Span.Start) })
	return reads
}

func (m *Manifest) writeFiles(ctx context.Context, source Source, store Store, reads []wire.History, progress Progress) error {
	compressor, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(min(transfers, runtime.GOMAXPROCS(0))))
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(1 + transfers)
	var files []*File
	var pending []byte
	spare := make(chan []byte, 1+transfers) // Clearing and collecting new buffers would cost as much as compressing.
	flush := func() {
		records, file, path := pending, new(File), m.path(len(files))
		files = append(files, file)
		group.Go(func() error {
			data := compressor.EncodeAll(records, nil)
			*file = File{int64(len(data)), int64(len(records)), checksum(data)}
			spare <- records[:0]
			return store.Put(ctx, path, data)
		})
		select {
		case pending = <-spare:
		default:
			pending = make([]byte, 0, fileSize)
		}
	}
	group.Go(func() error {
		var done int64
		for _, read := range reads {
			read.From, read.To = m.From, m.To
			err := read.EachPage(func(op *wire.History) error { return source.Read(ctx, op) }, func(records []byte) error {
				if len(pending) > 0 && len(pending)+len(records) > fileSize {
					flush()
				}
				pending, done = append(pending, records...), done+int64(len(records))
				progress("copying", done, 0)
				return ctx.Err()
			})
			if err != nil {
				return err
			}
		}
		flush()
		return nil
	})
	err = group.Wait()
	for _, file := range files {
		m.Files = append(m.Files, *file)
	}
	return err
}
