package node

import (
	"context"
	"errors"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv"
	"github.com/spandreldb/spandrel/kv/system"
	"github.com/spandreldb/spandrel/sql/exec/remote"
	"github.com/spandreldb/spandrel/txn"
)

// Storage is the layers of a node below SQL.
type Storage struct {
	Cluster *system.Cluster
	Store   *kv.Store
	DB      *txn.DB
}

// OpenStorage founds, joins or resumes a cluster. It does not wait for a quorum.
func OpenStorage(ctx context.Context, config Config) (*Storage, error) {
	if err := config.setDefaults(); err != nil {
		return nil, err
	}
	c := clock.New(config.ClockSource)
	cluster, err := system.Open(ctx, system.Config{
		Dir: config.Data, Listen: config.Peer, Advertise: config.Advertise, SQLAddress: config.Listen, Locality: config.Locality,
		ClusterKey: config.ClusterKey, Join: config.Join, Clock: c, MaxOffset: config.MaxOffset, Logger: config.Logger, Dial: config.Dial, Lenience: config.Lenience,
	})
	if err != nil {
		return nil, err
	}
	storeConfig := kv.Config{
		Dir: config.Data, FS: config.FS, Memory: config.Memory - queryMemory(config), Cluster: cluster, Clock: c,
		Logger: config.Logger, Fatal: config.fatal, LogEntries: config.LogEntries, ReadCredit: config.ReadCredit, Evaluate: remote.Evaluate,
	}
	if config.CommitStep != nil {
		storeConfig.Prepared = func() { config.CommitStep(txn.Prepared) }
	}
	store, err := kv.Open(storeConfig)
	if err != nil {
		return nil, errors.Join(err, cluster.Close())
	}
	s := &Storage{cluster, store, txn.Open(txn.Config{
		Cluster: cluster, Store: store, Clock: c, Logger: config.Logger, Memory: config.Memory,
		CommitStep: config.CommitStep, StageAt: config.StageAt,
	})}
	if err := cluster.Start(store.Host(), s.DB.BeforeServing); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func queryMemory(config Config) int64 { return config.Memory / 3 }

// Leave hands over all that the others would have to wait for. The node's sessions must have ended.
func (s *Storage) Leave(ctx context.Context) error {
	err := s.DB.Quiesce(ctx)
	s.Store.HandOverAll(ctx)
	if err != nil {
		return err // The lease must lapse by itself, to fence what is still in flight.
	}
	return s.Cluster.Leave(ctx)
}

// Close stops the layers, top first. Without Leave, the others see a crash.
func (s *Storage) Close() error {
	s.DB.Close()
	return errors.Join(s.Store.Close(), s.Cluster.Close())
}
