package kv_test

import (
	"crypto/rand"
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/spandreldb/spandrel/internal/node"
	"github.com/spandreldb/spandrel/internal/testcluster"
	"github.com/spandreldb/spandrel/kv/mvcc"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/txn"
)

func quiet(_ int, config *node.Config) { config.Logger = slog.New(slog.DiscardHandler) }

// flip changes a byte of a node's largest table file, at the given share of its length, and returns its path.
func flip(t *testing.T, c *testcluster.Cluster, i int, share float64) (largest string) {
	fs, dir := c.Disk(i)
	names, err := fs.List(filepath.Join(dir, "data"))
	must(t, err)
	var size int64
	for _, name := range names {
		path := filepath.Join(dir, "data", name)
		if info, err := fs.Stat(path); err == nil && strings.HasSuffix(name, ".sst") && info.Size() > size {
			largest, size = path, info.Size()
		}
	}
	file, err := fs.OpenReadWrite(largest, vfs.WriteCategoryUnspecified)
	must(t, err)
	at, b := int64(share*float64(size-1)), make([]byte, 1)
	_, err = file.ReadAt(b, at)
	must(t, err)
	_, err = file.WriteAt([]byte{^b[0]}, at)
	must(t, errors.Join(err, file.Close()))
	return largest
}

// wantOwnRows waits until a node leads the rows, and checks what it serves.
func wantOwnRows(t *testing.T, c *testcluster.Cluster, i, n int, value string) {
	c.Place(wire.Everything.Start, i)
	wantRows(t, c.DB(i), n, value)
}

func TestADamagedFileIsReplaced(t *testing.T) {
	t.Parallel()
	for name, share := range map[string]float64{"states": 0, "rows": 0.5, "footer": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, value := testcluster.New(t, 3, quiet), rand.Text()
			fill(t, c.DB(0), 5000, value)
			c.Place(wire.Everything.Start, 2)
			c.Stop(2)
			damaged := flip(t, c, 2, share)
			c.Start(2)
			// The node is asked to serve at once, whether or not it has noticed.
			_ = c.Node(0).Store.Client().Do(t.Context(), &wire.Move{Start: table.Start, To: 3})
			wantRows(t, c.DB(2), 5000, value)
			c.Eventually("the file is gone", func() bool {
				fs, _ := c.Disk(2)
				_, err := fs.Stat(damaged)
				return err != nil
			})
			wantOwnRows(t, c, 2, 5000, value)
			c.CutPower(0)
			fill(t, c.DB(2), 1, value)
		})
	}
}

func TestTheOnlyCopyIsKeptAndNotServed(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, 1, quiet)
	fill(t, c.DB(0), 5000, rand.Text())
	c.Stop(0)
	flip(t, c, 0, 0.5)
	c.Start(0)
	err := c.DB(0).Run(t.Context(), func(tx *txn.Txn) error {
		_, err := scan(t.Context(), tx)
		return err
	})
	if !errors.Is(err, txn.ErrDamaged) {
		t.Fatalf("reading a damaged table: %v", err)
	}
	c.Eventually("the node says that it ails", func() bool { return c.Node(0).Cluster.Duty(1).String() == "ailing" })
	must(t, c.DB(0).Run(t.Context(), func(tx *txn.Txn) error {
		_, err := tx.Get(t.Context(), rowKey(0))
		return err
	}))
}

func TestAReplicaThatDiffersIsReplaced(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, 3, quiet)
	fill(t, c.DB(0), 10, "true")
	c.Place(wire.Everything.Start, 2)
	c.Stop(2)
	// A wrong row with a good checksum, as bad memory would leave.
	fs, dir := c.Disk(2)
	engine, err := mvcc.Open(mvcc.Config{Dir: filepath.Join(dir, "data"), FS: fs, Memory: 1 << 20, Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	batch := engine.NewBatch()
	batch.Write([]wire.Item{{Key: rowKey(3), Value: []byte("false"), Change: wire.Put}}, c.DB(0).Now())
	must(t, errors.Join(batch.Commit(), engine.Close()))
	c.Start(2)
	wrong := c.Node(2).Store.Replicas()

	must(t, c.DB(0).Set(t.Context(), txn.ScrubInterval, int64(time.Second)))
	c.Eventually("the replica is replaced", func() bool {
		now := c.Node(2).Store.Replicas()
		return len(now) == 1 && !slices.Equal(now, wrong)
	})
	wantOwnRows(t, c, 2, 10, "true")
}

func TestALeaderWhoseDiskHangsStepsAside(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, 3, quiet)
	c.Place(wire.Everything.Start, 0)
	resume := c.StallDisk(0)
	defer resume()
	fill(t, c.DB(1), 10, "meanwhile")
	resume()
	wantOwnRows(t, c, 0, 10, "meanwhile")
}
