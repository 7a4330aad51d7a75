package salvage

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv"
	"github.com/spandreldb/spandrel/kv/mvcc"
	"github.com/spandreldb/spandrel/kv/replica"
	"github.com/spandreldb/spandrel/kv/system"
	"github.com/spandreldb/spandrel/raftgroup"
)

const (
	engineMemory = 256 << 20
	// scratchFolder is inside the node's, so that the copy can share its table files.
	scratchFolder = ".salvage"
)

// A survivor is a working copy of one node's folder, with its logs applied.
type survivor struct {
	cluster  string
	scratch  string
	release  func() error
	engine   *mvcc.Engine
	replicas map[raftgroup.GroupID]*replica.Remnant
}

func openSurvivor(dir string) (s *survivor, err error) {
	s = &survivor{scratch: filepath.Join(dir, scratchFolder), replicas: map[raftgroup.GroupID]*replica.Remnant{}}
	if s.cluster, s.release, err = system.Claim(dir); err != nil {
		return nil, err
	}
	err = os.RemoveAll(s.scratch)
	for _, name := range []string{kv.DataFolder, kv.LogFolder} {
		if err == nil {
			err = copyStore(filepath.Join(dir, name), filepath.Join(s.scratch, name))
		}
	}
	if err == nil {
		err = guard(s.replay)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("cannot read %s: %w", dir, err), s.close())
	}
	return s, nil
}

// copyStore copies a Pebble instance. Its table files never change, so it links those.
func copyStore(from, to string) error {
	entries, err := os.ReadDir(from)
	if err == nil {
		err = os.MkdirAll(to, 0o700)
	}
	for _, entry := range entries {
		source, target := filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name())
		switch extension := filepath.Ext(source); {
		case err != nil || entry.IsDir():
		case extension == ".sst" || extension == ".blob":
			err = vfs.LinkOrCopy(vfs.Default, source, target)
		default:
			err = vfs.Copy(vfs.Default, source, target)
		}
	}
	return err
}

// A failure is what would have ended a running node.
type failure struct{ error }

func fail(err error) { panic(failure{err}) }

func guard(f func() error) (err error) {
	defer func() {
		switch p := recover().(type) {
		case nil:
		case failure:
			err = p.error
		default:
			panic(p)
		}
	}()
	return f()
}

func (s *survivor) replay() (err error) {
	logger := slog.New(slog.DiscardHandler)
	s.engine, err = mvcc.Open(mvcc.Config{Dir: filepath.Join(s.scratch, kv.DataFolder), FS: vfs.Default, Memory: engineMemory, Logger: logger, Fatal: fail})
	if err != nil {
		return err
	}
	env := &replica.Env{
		Clock: clock.New(nil), Engine: s.engine, Fatal: fail, Check: func(*replica.Replica, replica.Check) {},
	}
	stored, err := replica.OpenAll(env)
	if err != nil {
		return err
	}
	var queue []*replica.Remnant
	add := func(r *replica.Remnant) { s.replicas[r.ID()], queue = r, append(queue, r) }
	for _, r := range stored {
		add(replica.NewRemnant(r))
	}
	config := raftgroup.Config{Dir: filepath.Join(s.scratch, kv.LogFolder), FS: vfs.Default, Clock: env.Clock, Logger: logger, Fatal: fail}
	return raftgroup.Replay(config, func(replay func(raftgroup.GroupID, raftgroup.StateMachine)) {
		env.Split = func(left, right *replica.Replica, _ bool) {
			add(&replica.Remnant{Replica: right, Complete: s.replicas[left.ID()].Complete})
		}
		// A range is merged away only once its state is durable here, so it needs no more of its log.
		env.Retire = func(id raftgroup.GroupID) *replica.Replica {
			if r := s.replicas[id]; r != nil {
				return r.Replica
			}
			return nil
		}
		env.Merged = func(left, right *replica.Replica) {
			merged := s.replicas[left.ID()]
			merged.Complete = min(merged.Complete, s.replicas[right.ID()].Complete)
			delete(s.replicas, right.ID())
		}
		for i := 0; i < len(queue); i++ {
			if r := queue[i]; s.replicas[r.ID()] == r {
				replay(r.ID(), r)
			}
		}
	})
}

func (s *survivor) copies() (all []piece) {
	for _, r := range s.replicas {
		all = append(all, piece{r.Span(), r, s.engine})
	}
	return all
}

func (s *survivor) close() (err error) {
	if s.engine != nil {
		err = s.engine.Close()
	}
	return errors.Join(err, os.RemoveAll(s.scratch), s.release())
}
