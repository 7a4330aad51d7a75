// Package disk watches a file system for the ways in which a disk fails: errors, and writes that never return.
package disk

import (
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A Watched is a file system that reports every failed write, and knows whether its writes are moving.
type Watched struct {
	vfs.FS
	failed       func(error)
	begun, ended atomic.Uint64

	// Only Stuck uses these.
	lastEnded uint64
	stuck     int
}

// Watch returns fs, watched. Pebble would retry a failed flush for ever, so failed should end the process.
func Watch(fs vfs.FS, failed func(error)) *Watched { return &Watched{FS: fs, failed: failed} }

// Stuck returns for how many calls in a row a write has been under way, and none has ended.
// Counting calls, not time, means that a pause of the process does not accuse the disk.
func (w *Watched) Stuck() int {
	ended := w.ended.Load()
	if w.stuck++; ended != w.lastEnded || w.begun.Load() == ended {
		w.stuck, w.lastEnded = 0, ended
	}
	return w.stuck
}

// NearlyFull reports whether the disk that holds dir has little room left. Once it had, it takes twice that to say no.
func (w *Watched) NearlyFull(dir string, was bool) bool {
	usage, err := w.GetDiskUsage(dir)
	reserve := min(512<<20, usage.TotalBytes/20)
	if was {
		reserve *= 2
	}
	return err == nil && usage.AvailBytes < reserve
}

func (w *Watched) end(name string, err error) error {
	w.ended.Add(1)
	if errors.Is(err, syscall.ENOSPC) {
		w.failed(fmt.Errorf("the disk is full: %w", err))
	} else if err != nil {
		w.failed(fmt.Errorf("the disk failed to write %s: %w", name, err))
	}
	return err
}

func (w *Watched) watch(name string, open func() (vfs.File, error)) (vfs.File, error) {
	w.begun.Add(1)
	opened, err := open()
	if w.end(name, err) != nil {
		return nil, err
	}
	return &file{opened, w, name}, nil
}

// Create implements vfs.FS.
func (w *Watched) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return w.watch(name, func() (vfs.File, error) { return w.FS.Create(name, category) })
}

// ReuseForWrite implements vfs.FS.
func (w *Watched) ReuseForWrite(old, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return w.watch(name, func() (vfs.File, error) { return w.FS.ReuseForWrite(old, name, category) })
}

type file struct {
	vfs.File
	disk *Watched
	name string
}

func (f *file) Write(p []byte) (int, error) {
	f.disk.begun.Add(1)
	n, err := f.File.Write(p)
	return n, f.disk.end(f.name, err)
}

func (f *file) WriteAt(p []byte, offset int64) (int, error) {
	f.disk.begun.Add(1)
	n, err := f.File.WriteAt(p, offset)
	return n, f.disk.end(f.name, err)
}

func (f *file) Sync() error {
	f.disk.begun.Add(1)
	return f.disk.end(f.name, f.File.Sync())
}

func (f *file) SyncData() error {
	f.disk.begun.Add(1)
	return f.disk.end(f.name, f.File.SyncData())
}
