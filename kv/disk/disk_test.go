package disk

import (
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

func syncThrough(t *testing.T, inject func() error, failed func(error)) (*Watched, func() error) {
	w := Watch(errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileSync {
			return inject()
		}
		return nil
	})), failed)
	file, err := w.Create("table", vfs.WriteCategoryUnspecified)
	if err != nil {
		t.Fatal(err)
	}
	return w, file.Sync
}

func TestFailuresAreNamed(t *testing.T) {
	for cause, want := range map[error]string{syscall.ENOSPC: "the disk is full", syscall.EIO: "the disk failed to write table"} {
		var reported error
		_, sync := syncThrough(t, func() error { return cause }, func(err error) { reported = err })
		if err := sync(); !errors.Is(err, cause) || !errors.Is(reported, cause) || !strings.HasPrefix(reported.Error(), want) {
			t.Errorf("%v is returned as %v, and reported as %v", cause, err, reported)
		}
	}
}

func TestOnlyAWriteThatHangsIsStuck(t *testing.T) {
	step, synced := make(chan error), make(chan error)
	w, sync := syncThrough(t, func() error { return errors.Join(<-step, <-step) }, nil)
	idle := w.Stuck() + w.Stuck()
	go func() { synced <- sync() }()
	step <- nil
	w.Stuck()
	hung := w.Stuck()
	step <- nil
	if err := <-synced; err != nil || idle != 0 || hung != 2 || w.Stuck() != 0 {
		t.Fatalf("stuck for %d rounds when idle, %d when hung and %d afterwards: %v", idle, hung, w.Stuck(), err)
	}
}

type sized struct {
	vfs.FS
	usage vfs.DiskUsage
}

func (s sized) GetDiskUsage(string) (vfs.DiskUsage, error) { return s.usage, nil }

func TestNearlyFull(t *testing.T) {
	const mb, tb = 1 << 20, 1 << 40
	for _, c := range []struct {
		free, total uint64
		was, want   bool
	}{{100 * mb, tb, false, true}, {600 * mb, tb, false, false}, {600 * mb, tb, true, true}, {100 * mb, 200 * mb, true, false}} {
		if got := Watch(sized{usage: vfs.DiskUsage{AvailBytes: c.free, TotalBytes: c.total}}, nil).NearlyFull("", c.was); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
