package faultnode

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A disk writes through to real files, and keeps a journal of how much of each has been synced. After
// the process is killed, LosePower uses the journal to drop the rest. It models files that are written
// front to back; changes to folders count as durable at once.
type disk struct {
	vfs.FS
	journal *os.File // lines of an inode, which follows a file through renames, and a length
	stalled func() bool
}

func journalPath(dir string) string { return filepath.Clean(dir) + ".synced" }

func openDisk(dir string, stalled func() bool) (*disk, error) {
	journal, err := os.OpenFile(journalPath(dir), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	return &disk{FS: vfs.Default, journal: journal, stalled: stalled}, err
}

func inode(info fs.FileInfo) uint64 { return info.Sys().(*syscall.Stat_t).Ino }

func (d *disk) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	created, err := d.FS.Create(name, category)
	if err != nil {
		return nil, err
	}
	f := &file{File: created, disk: d}
	return f, f.Sync()
}

// ReuseForWrite starts afresh, since a reused file would be overwritten in place.
func (d *disk) ReuseForWrite(old, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if err := d.Remove(old); err != nil {
		return nil, err
	}
	return d.Create(name, category)
}

func (d *disk) OpenReadWrite(name string, _ vfs.DiskWriteCategory, _ ...vfs.OpenOption) (vfs.File, error) {
	return nil, fmt.Errorf("open %s: the simulated disk cannot undo writes in place", name)
}

type file struct {
	vfs.File
	disk *disk
	// written leaves out the zeros that the log puts ahead of its writes.
	written atomic.Int64
}

func (f *file) Write(p []byte) (int, error) {
	n, err := f.File.Write(p)
	f.written.Add(int64(n))
	return n, err
}

func (f *file) Sync() error     { return f.record(f.File.Sync) }
func (f *file) SyncData() error { return f.record(f.File.SyncData) }

// SyncTo promises nothing when it returns false.
func (f *file) SyncTo(int64) (bool, error) { return false, nil }

// record measures the file first, since what is written during a sync may miss it.
func (f *file) record(sync func() error) error {
	for f.disk.stalled() {
		time.Sleep(10 * time.Millisecond)
	}
	info, err := f.Stat()
	if err != nil {
		return err
	}
	written := f.written.Load()
	if err := sync(); err != nil {
		return err
	}
	_, err = fmt.Fprintln(f.disk.journal, inode(info), written)
	return err
}

// LosePower cuts each file of the dead node in dir back to what was synced, or to a random point between
// that and its end. It returns the number of bytes lost.
func LosePower(dir string, rng *rand.Rand) (lost int64, err error) {
	journal, err := os.ReadFile(journalPath(dir))
	if err != nil {
		return 0, err
	}
	synced := map[uint64]int64{}
	for line := range bytes.Lines(journal) {
		var id uint64
		var length int64
		if _, err := fmt.Sscanln(string(line), &id, &length); err == nil && bytes.HasSuffix(line, []byte("\n")) {
			synced[id] = length
		}
	}
	err = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		// The files at the top, the node's identity and secrets, are not written through the disk.
		if err != nil || entry.IsDir() || filepath.Dir(path) == filepath.Clean(dir) {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		keep, tracked := synced[inode(info)]
		if !tracked || keep >= info.Size() {
			return nil
		}
		if rng.IntN(2) == 0 {
			keep += rng.Int64N(info.Size() - keep)
		}
		lost += info.Size() - keep
		return os.Truncate(path, keep)
	})
	return lost, errors.Join(err, os.Truncate(journalPath(dir), 0))
}

// FlipByte inverts one byte of one table file of the dead node in dir, and says which.
func FlipByte(dir string, rng *rand.Rand) (string, error) {
	paths, err := filepath.Glob(filepath.Join(dir, "data", "*.sst"))
	if err != nil || len(paths) == 0 {
		return "it has no table file", err
	}
	path := paths[rng.IntN(len(paths))]
	data, err := os.ReadFile(path)
	if err != nil || len(data) == 0 {
		return "the file is empty", err
	}
	at := rng.IntN(len(data))
	data[at] = ^data[at]
	return fmt.Sprintf("byte %d of %s", at, filepath.Base(path)), os.WriteFile(path, data, 0o600)
}

// Discard removes the data of the dead node in dir, and its journal.
func Discard(dir string) error { return errors.Join(os.RemoveAll(dir), os.Remove(journalPath(dir))) }
