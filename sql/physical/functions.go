package physical

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"slices"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// A Host is what builtin.Context.Session must be.
type Host interface {
	Context() context.Context
	View() *catalog.View
	CheckWritable(action string) error
}

// Moves gives the id under which each storage of a backup is restored.
type Moves = map[catalog.StorageID]catalog.StorageID

// Declare declares the functions. All of a backup's calls share one transaction, as do a restore's first and last.
func Declare(t *builtin.Table) {
	declare := func(signature string, writes bool, f func(context.Context, *catalog.View, []types.Value) ([]byte, error)) {
		t.Func("spandrel."+signature+" bytea volatile", func(c *builtin.Call, args []types.Value) (types.Value, error) {
			host := c.Session.(Host)
			view := host.View()
			if !view.IsSuperuser(view.User()) {
				return types.Null, pgerr.New(pgerr.InsufficientPrivilege, "must be superuser to back up or restore the cluster")
			}
			if err := host.CheckWritable("a restore"); writes && err != nil {
				return types.Null, err
			}
			result, err := f(host.Context(), view, args)
			if errors.Is(err, codec.ErrCorrupt) {
				err = pgerr.New(pgerr.InvalidParameterValue, "invalid argument for backup or restore: %v", err)
			}
			return types.NewBytes(result), err
		})
	}
	t.Func("spandrel.cluster_id() text stable", func(c *builtin.Call, _ []types.Value) (types.Value, error) {
		return types.NewText(c.Session.(Host).View().Catalog().DB().ClusterID()), nil
	})
	declare("backup_plan(since int8)", false, plan)
	declare("backup_read(request bytea)", false, read)
	declare("restore_begin(catalog bytea)", true, begin)
	declare("restore_load(records bytea)", true, load)
	declare("restore_finish(catalog bytea, moves bytea)", true, finish)
}

// plan returns a Plan, as JSON, that ends at the snapshot. It begins at since, unless that is zero.
func plan(ctx context.Context, v *catalog.View, args []types.Value) ([]byte, error) {
	to, err := v.Txn().ExportSnapshot(ctx)
	if err != nil {
		return nil, err
	}
	from := cmp.Or(txn.Timestamp(args[0].Int()), to)
	p, err := MakePlan(v.Catalog().DB().ClusterID(), from, to, func(op *wire.History) error { return v.Txn().History(ctx, op) })
	if err != nil {
		return nil, err
	}
	return json.Marshal(p)
}

// read serves a wire.History.
func read(ctx context.Context, v *catalog.View, args []types.Value) ([]byte, error) {
	_, op, err := wire.DecodeRequest(args[0].Bytes())
	history, ok := op.(*wire.History)
	if err != nil || !ok || history.Span.Intersect(wire.Everything).Empty() {
		return nil, errors.Join(codec.ErrCorrupt, err)
	}
	if err := v.Txn().History(ctx, history); err != nil {
		return nil, err
	}
	// The rest of the reply follows the records, which are then not copied.
	records := history.Records
	history.Records = nil
	return binary.BigEndian.AppendUint32(wire.EncodeReply(records, history, nil), uint32(len(records))), nil
}

// DecodePage reads the result of backup_read into op.
func DecodePage(page []byte, op *wire.History) error {
	end := len(page) - 4
	if end < 0 || int64(binary.BigEndian.Uint32(page[end:])) > int64(end) {
		return codec.ErrCorrupt
	}
	size := binary.BigEndian.Uint32(page[end:])
	err := wire.DecodeReply(page[size:end], op)
	op.Records = page[:size]
	return err
}

// adopt carries on the counters among records, and returns the descriptors.
func adopt(ctx context.Context, v *catalog.View, records []byte) (descriptors [][]byte, _ error) {
	if err := v.CheckEmpty(ctx); err != nil {
		return nil, err
	}
	err := wire.EachRecord(records, func(r wire.Record) error {
		if catalog.DescriptorSpan.Contains(r.Key) {
			descriptors = append(descriptors, r.Data)
			return nil
		}
		state, err := wire.DecodeCounter(r.Data)
		if err != nil || !slices.ContainsFunc(catalog.Counters, func(key []byte) bool { return bytes.Equal(key, r.Key) }) {
			return errors.Join(codec.ErrCorrupt, err)
		}
		if bytes.Equal(r.Key, catalog.TransactionIDKey) {
			if err := v.Catalog().DB().SetValue(ctx, catalog.RestoredIDKey, state); err != nil {
				return err
			}
		}
		return v.Catalog().DB().RaiseValue(ctx, r.Key, state.Last)
	})
	return descriptors, err
}

// begin returns Moves, as JSON. Its snapshot keeps the new storage from being collected as abandoned.
func begin(ctx context.Context, v *catalog.View, args []types.Value) ([]byte, error) {
	if _, err := v.Txn().Snapshot(ctx); err != nil {
		return nil, err
	}
	descriptors, err := adopt(ctx, v, args[0].Bytes())
	if err != nil {
		return nil, err
	}
	var all []catalog.StorageID
	for _, descriptor := range descriptors {
		r, err := catalog.LastingRelation(descriptor)
		if err != nil {
			return nil, errors.Join(codec.ErrCorrupt, err)
		} else if r != nil {
			all = append(all, r.StorageIDs()...)
		}
	}
	slices.Sort(all) // Keys then arrive in order, and neighbours stay neighbours.
	moves := Moves{}
	for _, id := range slices.Compact(all) {
		if moves[id], err = v.NewStorage(ctx); err != nil {
			return nil, err
		}
	}
	return json.Marshal(moves)
}

// load stores records whose keys have been moved. Any number of sessions may call it.
func load(ctx context.Context, v *catalog.View, args []types.Value) ([]byte, error) {
	if err := v.CheckEmpty(ctx); err != nil {
		return nil, err
	}
	loader := v.Txn().Load()
	err := wire.EachRecord(args[0].Bytes(), func(r wire.Record) error {
		if len(r.Key) < catalog.StoragePrefixSize || !catalog.DataSpan.Contains(r.Key) {
			return codec.ErrCorrupt
		}
		return loader.Add(ctx, r.Key, r.Data)
	})
	if err != nil {
		return nil, err
	}
	return nil, loader.Finish(ctx)
}

func finish(ctx context.Context, v *catalog.View, args []types.Value) ([]byte, error) {
	var moves Moves
	if err := json.Unmarshal(args[1].Bytes(), &moves); err != nil {
		return nil, errors.Join(codec.ErrCorrupt, err)
	}
	descriptors, err := adopt(ctx, v, args[0].Bytes())
	if err != nil {
		return nil, err
	}
	return nil, v.Import(ctx, descriptors, moves)
}
