package catalog

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/txn"
)

const (
	catalogPrefix = 0x01
	dataPrefix    = 0x02
	formatVersion = 1

	// logSize is how many commits a node may fall behind before it reads the whole catalog again.
	logSize = 256
)

var (
	counterKey    = []byte{catalogPrefix, 'c'} // the source of OIDs and storage ids
	generationKey = []byte{catalogPrefix, 'g'} // the number of commits that changed the catalog
	objectPrefix  = []byte{catalogPrefix, 'o'}
	retiredPrefix = []byte{catalogPrefix, 'r'}
)

func objectKey(oid OID) []byte {
	return binary.BigEndian.AppendUint32(slices.Clip(objectPrefix), uint32(oid))
}

func retiredKey(id StorageID) []byte {
	return binary.BigEndian.AppendUint32(slices.Clip(retiredPrefix), uint32(id))
}

// logKey holds the OIDs that a generation changed.
func logKey(generation uint64) []byte { return []byte{catalogPrefix, 'l', byte(generation % logSize)} }

// A record is an object as it is stored. Exactly one field is set.
type record struct {
	Database  *Database  `json:",omitzero"`
	Role      *Role      `json:",omitzero"`
	Schema    *Schema    `json:",omitzero"`
	Relation  *Relation  `json:",omitzero"`
	Type      *Type      `json:",omitzero"`
	Function  *Function  `json:",omitzero"`
	Extension *Extension `json:",omitzero"`

	Publication  *Publication  `json:",omitzero"`
	Subscription *Subscription `json:",omitzero"`
	Wrapper      *Wrapper      `json:",omitzero"`
	Server       *Server       `json:",omitzero"`
	UserMapping  *UserMapping  `json:",omitzero"`
}

func encode(object Object) ([]byte, error) {
	var r record
	switch o := object.(type) {
	case *Database:
		r.Database = o
	case *Role:
		r.Role = o
	case *Schema:
		r.Schema = o
	case *Relation:
		r.Relation = o
	case *Type:
		r.Type = o
	case *Function:
		r.Function = o
	case *Publication:
		r.Publication = o
	case *Subscription:
		r.Subscription = o
	case *Wrapper:
		r.Wrapper = o
	case *Server:
		r.Server = o
	case *UserMapping:
		r.UserMapping = o
	case *Extension:
		r.Extension = o
	}
	text, err := json.Marshal(r)
	return append([]byte{formatVersion}, text...), err
}

func decode(data []byte) (Object, error) {
	in := codec.NewReader(data)
	in.Version(formatVersion)
	var r record
	if err := errors.Join(in.Err(), json.Unmarshal(in.Take(in.Len()), &r)); err != nil {
		return nil, fmt.Errorf("reading a descriptor: %w", err)
	}
	switch {
	case r.Database != nil:
		return r.Database, nil
	case r.Role != nil:
		return r.Role, nil
	case r.Schema != nil:
		return r.Schema, nil
	case r.Relation != nil:
		return r.Relation, nil
	case r.Type != nil:
		return r.Type, nil
	case r.Function != nil:
		return r.Function, nil
	case r.Publication != nil:
		return r.Publication, nil
	case r.Subscription != nil:
		return r.Subscription, nil
	case r.Wrapper != nil:
		return r.Wrapper, nil
	case r.Server != nil:
		return r.Server, nil
	case r.UserMapping != nil:
		return r.UserMapping, nil
	case r.Extension != nil:
		return r.Extension, nil
	}
	return nil, fmt.Errorf("reading a descriptor: %w", codec.ErrCorrupt)
}

func encodeNumbers[T ~uint32 | ~uint64](numbers ...T) []byte {
	return codec.AppendList([]byte{formatVersion}, numbers, func(n T, dst []byte) []byte { return codec.AppendUint(dst, n) })
}

func decodeNumbers(data []byte) ([]uint64, error) {
	in := codec.NewReader(data)
	in.Version(formatVersion)
	return codec.ReadList(in, (*codec.Reader).Uint), in.Err()
}

func decodeGeneration(value txn.Value) (uint64, error) {
	if !value.Found {
		return 0, nil
	}
	numbers, err := decodeNumbers(value.Data)
	if err != nil || len(numbers) != 1 {
		return 0, fmt.Errorf("reading the catalog's generation: %w", errors.Join(codec.ErrCorrupt, err))
	}
	return numbers[0], nil
}

// Config is what Open needs.
type Config struct {
	// Verifier is the first password of the role postgres. A node that has none
	// to give waits for another to create the catalog.
	Verifier string
	// System holds the relations of the system schemas. They are not stored.
	System []*Relation
}

// A Catalog is a node's cache of the stored catalog. It is safe for concurrent use.
type Catalog struct {
	db     *txn.DB
	system *Snapshot

	// The cache is fresh while its invalidations equal these.
	invalidations atomic.Uint64
	cache         atomic.Pointer[cache]
	loading       chan struct{} // a mutex whose wait can be cancelled

	mu        sync.Mutex
	abandoned []StorageID // by rollbacks; the next commit records them
}

type cache struct {
	*Snapshot
	generation    uint64
	invalidations uint64
}

// Open reads the catalog, creating it in a new cluster.
func Open(ctx context.Context, db *txn.DB, config Config) (*Catalog, error) {
	c := &Catalog{db: db, system: systemSnapshot(config.System), loading: make(chan struct{}, 1)}
	c.cache.Store(&cache{Snapshot: c.system})
	db.OnInvalidate(func(o txn.Object) {
		if o == (txn.Object{}) || o.Class&^0xff == lockClasses {
			c.invalidations.Add(1)
		}
	})
	for {
		c.invalidations.Add(1)
		current, err := c.current(ctx)
		switch {
		case err != nil:
			return nil, err
		case current.generation > 0:
			db.OnCollect((&collector{db: db}).collect)
			db.OnPlace((&zoner{catalog: c}).current)
			return c, nil
		case config.Verifier != "":
			err = c.bootstrap(ctx, config.Verifier)
		default:
			err = sleep(ctx, 20*time.Millisecond)
		}
		if err != nil {
			return nil, err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// DB returns the store.
func (c *Catalog) DB() *txn.DB { return c.db }

// Snapshot returns the catalog with every change that has been acknowledged.
func (c *Catalog) Snapshot(ctx context.Context) (*Snapshot, error) {
	current, err := c.current(ctx)
	if err != nil {
		return nil, err
	}
	return current.Snapshot, nil
}

func (c *Catalog) current(ctx context.Context) (*cache, error) {
	wanted := c.invalidations.Load()
	if current := c.cache.Load(); current.invalidations >= wanted {
		return current, nil
	}
	select {
	case c.loading <- struct{}{}:
		defer func() { <-c.loading }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	old := c.cache.Load()
	if old.invalidations >= wanted {
		return old, nil
	}
	// Count before reading: an invalidation that arrives meanwhile may be of a later commit.
	next := &cache{invalidations: c.invalidations.Load()}
	err := c.db.Run(ctx, func(tx *txn.Txn) (err error) {
		next.Snapshot, next.generation, err = c.catchUp(ctx, tx, old)
		return err
	})
	if err != nil {
		return nil, err
	}
	c.cache.Store(next)
	return next, nil
}

// catchUp reads what has changed since old.
func (c *Catalog) catchUp(ctx context.Context, tx *txn.Txn, old *cache) (*Snapshot, uint64, error) {
	value, err := tx.Get(ctx, generationKey)
	if err != nil {
		return nil, 0, err
	}
	generation, err := decodeGeneration(value)
	if err != nil || generation == old.generation {
		return old.Snapshot, generation, err
	}
	var changes []change
	base := old.Snapshot
	if old.generation == 0 || generation-old.generation > logSize {
		base = c.system
		changes, err = readAll(ctx, tx)
	} else {
		changes, err = readLogged(ctx, tx, old.generation, generation)
	}
	if err != nil {
		return nil, 0, err
	}
	next, err := base.with(changes)
	return next, generation, err
}

func readAll(ctx context.Context, tx *txn.Txn) ([]change, error) {
	var changes []change
	for it := tx.Scan(txn.PrefixSpan(objectPrefix), txn.ScanOptions{}); ; {
		pairs, err := it.Next(ctx)
		if err != nil || len(pairs) == 0 {
			return changes, err
		}
		for _, p := range pairs {
			changes = append(changes, change{oid: oidOf(p.Key), data: p.Value, version: p.Version})
		}
	}
}

func readLogged(ctx context.Context, tx *txn.Txn, after, upTo uint64) ([]change, error) {
	var keys [][]byte
	for g := after + 1; g <= upTo; g++ {
		keys = append(keys, logKey(g))
	}
	entries := make([]txn.Value, len(keys))
	if err := tx.GetMany(ctx, keys, entries); err != nil {
		return nil, err
	}
	var oids []uint64
	for _, entry := range entries {
		logged, err := decodeNumbers(entry.Data)
		if err != nil {
			return nil, fmt.Errorf("reading the catalog's log: %w", err)
		}
		oids = append(oids, logged...)
	}
	slices.Sort(oids)
	oids = slices.Compact(oids)
	keys = keys[:0]
	for _, oid := range oids {
		keys = append(keys, objectKey(OID(oid)))
	}
	values := make([]txn.Value, len(keys))
	if err := tx.GetMany(ctx, keys, values); err != nil {
		return nil, err
	}
	changes := make([]change, len(oids))
	for i, value := range values {
		changes[i] = change{oid: OID(oids[i]), version: value.Version}
		if value.Found {
			changes[i].data = value.Data
		}
	}
	return changes, nil
}

func (c *Catalog) nextID(ctx context.Context) (uint32, error) {
	const first = int64(FirstUserOID)
	id, err := c.db.NextValue(ctx, counterKey, txn.Sequence{Start: first, Increment: 1, Min: first, Max: math.MaxUint32})
	if errors.Is(err, txn.ErrSequenceExhausted) {
		return 0, pgerr.New(pgerr.ProgramLimitExceeded, "the cluster has used all its object identifiers")
	}
	return uint32(id), err
}
