package faultnode

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/spandreldb/spandrel/clock"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestPowerLossKeepsOnlyWhatWasSynced(t *testing.T) {
	for seed := range uint64(8) {
		dir := filepath.Join(t.TempDir(), "node")
		first, second := filepath.Join(dir, "log", "first"), filepath.Join(dir, "log", "second")
		must(t, os.MkdirAll(filepath.Dir(first), 0o700))
		d, err := openDisk(dir, func() bool { return false })
		must(t, err)
		f, err := d.Create(first, vfs.WriteCategoryUnspecified)
		must(t, err)
		_, err = f.Write([]byte("synced"))
		must(t, err)
		must(t, f.SyncData())
		_, err = f.Write([]byte(" and not"))
		must(t, err)
		must(t, f.Close())
		must(t, d.Rename(first, second))
		must(t, d.journal.Close())

		lost, err := LosePower(dir, rand.New(rand.NewPCG(seed, 0)))
		must(t, err)
		kept, err := os.ReadFile(second)
		must(t, err)
		if !strings.HasPrefix(string(kept), "synced") || lost == 0 || len(kept)+int(lost) != len("synced and not") {
			t.Errorf("kept %q and lost %d bytes", kept, lost)
		}
	}
}

type manualClock struct {
	clock.Source
	now time.Duration
}

func (m *manualClock) Monotonic() time.Duration { return m.now }
func (m *manualClock) Wall() time.Time          { return time.Unix(0, 0).Add(m.now) }

func TestDriftAccumulatesAndJumpsMoveOnlyTheWall(t *testing.T) {
	truth := new(manualClock)
	c := &skewedClock{Source: truth}
	c.set(0, 200)
	truth.now += 10 * time.Second
	c.set(-time.Hour, -100)
	truth.now += 10 * time.Second
	if gain, offset := c.Monotonic()-truth.now, c.Wall().Sub(truth.Wall()); gain != time.Millisecond || offset != gain-time.Hour {
		t.Errorf("gained %v, with the wall off by %v", gain, offset)
	}
}
