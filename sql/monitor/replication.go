package monitor

import (
	"net"
	"slices"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/stream/slot"
	"github.com/spandreldb/spandrel/sql/stream/subscribe"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// eachSlot calls f with each slot, and the session that uses it if there is one.
func (o Observer) eachSlot(f func(*slot.Slot, *Sighting)) error {
	slots, err := slot.List(o.Ctx, o.DB)
	if err != nil {
		return err
	}
	for _, each := range slots {
		user, err := o.findSession(each.Session)
		if err != nil {
			return err
		}
		if o.View.Object(each.Database) != nil && (user != nil || !each.Temporary) {
			f(each, user)
		}
	}
	return nil
}

// findSession returns a session of any node, or nil. Unlike a process id, its id is not used again after a restart.
func (o Observer) findSession(id uint64) (*Sighting, error) {
	if id == 0 {
		return nil, nil
	}
	all, err := o.Census()
	if i := slices.IndexFunc(all.Sessions, func(seen Sighting) bool { return seen.Session == id }); i >= 0 {
		return &all.Sessions[i], err
	}
	return nil, err
}

func lsnOrNull(lsn types.LSN) types.Value {
	if lsn == 0 {
		return types.Null
	}
	return types.NewLSN(lsn)
}

func processOrNull(seen *Sighting) types.Value {
	if seen == nil {
		return types.Null
	}
	return types.NewInt(int64(seen.Process))
}

const slotColumns = "slot_name name, plugin name, slot_type text, datoid oid, database name, temporary bool, active bool, active_pid int4, " +
	"xmin xid, catalog_xmin xid, restart_lsn pg_lsn, confirmed_flush_lsn pg_lsn, wal_status text, safe_wal_size int8, two_phase bool, " +
	"inactive_since timestamptz, conflicting bool, invalidation_reason text, failover bool, synced bool"

func (o Observer) slotRows() (rows [][]types.Value, err error) {
	null, no := types.Null, types.NewBool(false)
	err = o.eachSlot(func(each *slot.Slot, user *Sighting) {
		restart, status, reason := each.Confirmed, "reserved", ""
		if user == nil && each.Lost(o.DB) {
			restart, status, reason = 0, "lost", "wal_removed"
		}
		rows = append(rows, []types.Value{
			types.NewText(each.Name), types.NewText(each.Plugin), types.NewText("logical"), types.NewOID(each.Database), types.NewText(o.View.NameOf(each.Database)),
			types.NewBool(each.Temporary), types.NewBool(user != nil), processOrNull(user), null, null, lsnOrNull(restart), types.NewLSN(each.Confirmed),
			types.NewText(status), null, no, null, no, types.TextOrNull(reason), no, no,
		})
	})
	return rows, err
}

const senderColumns = "pid int4, usesysid oid, usename name, application_name text, client_addr inet, client_hostname text, client_port int4, " +
	"backend_start timestamptz, backend_xmin xid, state text, sent_lsn pg_lsn, write_lsn pg_lsn, flush_lsn pg_lsn, replay_lsn pg_lsn, " +
	"write_lag interval, flush_lag interval, replay_lag interval, sync_priority int4, sync_state text, reply_time timestamptz"

func (o Observer) senderRows() (rows [][]types.Value, err error) {
	null := types.Null
	err = o.eachSlot(func(each *slot.Slot, user *Sighting) {
		if user == nil || each.Sent == 0 {
			return
		}
		host, port := null, null
		if address := net.TCPAddrFromAddrPort(user.Address); o.View.ActsAs(o.View.User(), user.Login) {
			host, port = HostOf(address), PortOf(address)
		}
		rows = append(rows, []types.Value{
			processOrNull(user), types.NewOID(user.Login), types.NewText(o.View.NameOf(user.Login)), types.NewText(user.Application), host, null, port,
			types.NewInt(user.Connected), null, types.NewText("streaming"), types.NewLSN(each.Sent), lsnOrNull(each.Written), types.NewLSN(each.Confirmed),
			lsnOrNull(each.Applied), null, null, null, types.NewInt(0), types.NewText("async"), types.IntOrNull(each.ReplyTime),
		})
	})
	return rows, err
}

// subscriptionRows makes a view from a function that gives the rows of one subscription.
func subscriptionRows(rowsOf func(Observer, *catalog.Subscription, subscribe.Progress) ([][]types.Value, error)) func(Observer) ([][]types.Value, error) {
	return func(o Observer) (all [][]types.Value, _ error) {
		for _, subscription := range o.View.Subscriptions(o.View.Database().OID) {
			var progress subscribe.Progress
			err := o.DB.Run(o.Ctx, func(tx *txn.Txn) error {
				value, err := tx.Get(o.Ctx, subscribe.Key(subscription.OID))
				if err == nil {
					progress, err = subscribe.ReadProgress(value)
				}
				return err
			})
			if err != nil {
				return nil, err
			}
			rows, err := rowsOf(o, subscription, progress)
			if err != nil {
				return nil, err
			}
			all = append(all, rows...)
		}
		return all, nil
	}
}

func subscribedTableRows(o Observer, subscription *catalog.Subscription, p subscribe.Progress) (rows [][]types.Value, _ error) {
	for _, t := range subscription.Tables {
		state := 'r'
		if t.Copy && p.Copied[t.OID] == 0 {
			state = 'i'
		}
		if o.View.Object(t.Table) != nil {
			rows = append(rows, []types.Value{types.NewOID(subscription.OID), types.NewOID(t.Table), types.NewInt(int64(state)), lsnOrNull(p.Copied[t.OID])})
		}
	}
	return rows, nil
}

const workerColumns = "subid oid, subname name, worker_type text, pid int4, leader_pid int4, relid oid, received_lsn pg_lsn, " +
	"last_msg_send_time timestamptz, last_msg_receipt_time timestamptz, latest_end_lsn pg_lsn, latest_end_time timestamptz"

func workerRows(o Observer, subscription *catalog.Subscription, p subscribe.Progress) ([][]types.Value, error) {
	worker, err := o.findSession(p.Session)
	kind, null := types.Null, types.Null
	if worker != nil {
		kind = types.NewText("apply")
	}
	return [][]types.Value{{
		types.NewOID(subscription.OID), types.NewText(subscription.Name), kind, processOrNull(worker), null, null, lsnOrNull(p.LSN),
		null, types.IntOrNull(p.Time), lsnOrNull(p.LSN), types.IntOrNull(p.Time),
	}}, err
}

const failureColumns = "subid oid, subname name, apply_error_count int8, sync_error_count int8, stats_reset timestamptz, last_error text"

// failureRows shows the last error only to superusers, as it may quote rows.
func failureRows(o Observer, subscription *catalog.Subscription, p subscribe.Progress) ([][]types.Value, error) {
	if !o.View.IsSuperuser(o.View.User()) {
		p.LastError = ""
	}
	return [][]types.Value{{
		types.NewOID(subscription.OID), types.NewText(subscription.Name), types.NewInt(p.ApplyErrors), types.NewInt(p.CopyErrors), types.Null, types.TextOrNull(p.LastError),
	}}, nil
}
