package sql

import (
	"runtime"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/monitor"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/routine"
	"github.com/spandreldb/spandrel/sql/settings"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/xid"
)

func onSession(f func(s *Session, args []types.Value) (types.Value, error)) builtin.Scalar {
	return func(c *builtin.Call, args []types.Value) (types.Value, error) { return f(c.Session.(*Session), args) }
}

func ofSession(f func(s *Session) types.Value) builtin.Scalar {
	return onSession(func(s *Session, _ []types.Value) (types.Value, error) { return f(s), nil })
}

// declareFunctions declares the functions that concern the session itself.
func declareFunctions(t *builtin.Table) {
	declareAdvisoryLocks(t)
	routine.DeclareNative(t, func(c *builtin.Call) *routine.Runtime { return c.Session.(*Session).routines.Runtime })
	t.Func("version() text stable", ofSession(func(*Session) types.Value {
		return types.NewText("PostgreSQL " + settings.ServerVersion + " (Spandrel) on " + runtime.GOARCH + "-" + runtime.GOOS + ", compiled by " + runtime.Version())
	}))
	t.Func("current_setting(text) text stable", onSession(currentSetting))
	t.Func("current_setting(text, bool) text stable", onSession(currentSetting))
	t.Func("set_config(text, text, bool) text volatile nonstrict", onSession(setConfig))
	t.Func("pg_client_encoding() name stable", onSession(func(s *Session, _ []types.Value) (types.Value, error) {
		return currentSetting(s, []types.Value{types.NewText("client_encoding")})
	}))
	t.Func("current_query() text volatile", ofSession(func(s *Session) types.Value { return types.NewText(s.request.text).Clone() }))
	t.Func("pg_backend_pid() int4 stable", ofSession(func(s *Session) types.Value { return types.NewInt(int64(s.key.Process)) }))
	t.Func("pg_postmaster_start_time pg_conf_load_time() timestamptz stable", ofSession(func(s *Session) types.Value { return types.NewInt(s.engine.started) }))
	t.Func("inet_client_addr() inet stable", ofSession(func(s *Session) types.Value { return monitor.HostOf(s.address) }))
	t.Func("inet_client_port() int4 stable", ofSession(func(s *Session) types.Value { return monitor.PortOf(s.address) }))
	t.Func("inet_server_addr() inet stable", ofSession(func(s *Session) types.Value { return monitor.HostOf(s.serverAddress) }))
	t.Func("inet_server_port() int4 stable", ofSession(func(s *Session) types.Value { return monitor.PortOf(s.serverAddress) }))
	t.Func("pg_cancel_backend(int4) bool volatile", onSession(func(s *Session, args []types.Value) (types.Value, error) {
		return s.signalBackend(args[0].Int(), signalCancel)
	}))
	t.Func("pg_terminate_backend(int4) bool volatile", onSession(func(s *Session, args []types.Value) (types.Value, error) {
		return s.signalBackend(args[0].Int(), signalTerminate)
	}))
	t.Func("pg_blocking_pids(int4) int4[] volatile", onSession(func(s *Session, args []types.Value) (types.Value, error) {
		census, err := s.census()
		return types.ListOf(census.Blockers(args[0].Int()), func(process uint32) types.Value { return types.NewInt(int64(process)) }), err
	}))
	t.Func("pg_notify(text, text) void volatile nonstrict", onSession(func(s *Session, args []types.Value) (types.Value, error) {
		return void, s.mailbox.Notify(args[0].Text(), args[1].Text())
	}))
	t.Set("pg_listening_channels() setof text stable", func(c *builtin.Call, _ []types.Value) (builtin.Iterator, error) {
		channels := c.Session.(*Session).mailbox.Channels()
		return func() (v types.Value, ok bool, err error) {
			if ok = len(channels) > 0; ok {
				v, channels = types.NewText(channels[0]), channels[1:]
			}
			return v, ok, nil
		}, nil
	})
	for _, f := range [][2]string{{"txid_current", "int8"}, {"pg_current_xact_id", "xid8"}} {
		t.Func(f[0]+"() "+f[1]+" volatile", onSession(func(s *Session, _ []types.Value) (types.Value, error) {
			id, err := s.transactionID()
			return types.NewInt(id), err
		}))
		t.Func(f[0]+"_if_assigned() "+f[1]+" volatile", ofSession(func(s *Session) types.Value { return types.IntOrNull(s.tx.id) }))
	}
	t.Func("txid_status(int8) text volatile", onSession(transactionStatus))
	t.Func("pg_xact_status(xid8) text volatile", onSession(transactionStatus))
	t.Func("system_user() text stable", ofSession(func(s *Session) types.Value { return types.NewText("scram-sha-256:" + s.view.NameOf(s.login)) }))
	t.Func("pg_cursor_position(refcursor, oid) tid stable", onSession(cursorPosition))
	t.Func("spandrel.disconnect_servers() bool volatile", ofSession(func(s *Session) types.Value { return types.NewBool(s.exec.Foreign.Disconnect(nil)) }))
	t.Func("spandrel.disconnect_server(text) bool volatile", onSession(func(s *Session, args []types.Value) (types.Value, error) {
		server, err := s.view.Server(args[0].Text())
		return types.NewBool(err == nil && s.exec.Foreign.Disconnect(server)), err
	}))
	t.Func("pg_trigger_depth() int4 stable", ofSession(func(s *Session) types.Value { return types.NewInt(int64(s.routines.triggers)) }))
	t.Func("pg_export_snapshot() text volatile", onSession(func(s *Session, _ []types.Value) (types.Value, error) {
		id, err := s.exportSnapshot()
		return types.NewText(id), err
	}))
}

func currentSetting(s *Session, args []types.Value) (types.Value, error) {
	setting, err := s.settings.Lookup(args[0].Text())
	switch {
	case err == nil:
		return types.NewText(s.settings.Show(setting)), nil
	case len(args) > 1 && args[1].Bool():
		return types.Null, nil
	}
	return types.Null, err
}

func setConfig(s *Session, args []types.Value) (types.Value, error) {
	if args[0].IsNull() {
		return types.Null, pgerr.New(pgerr.NullValueNotAllowed, "SET requires parameter name")
	}
	var value *string
	if !args[1].IsNull() {
		value = new(args[1].Text())
	}
	scope := settings.Session
	if args[2].Bool() {
		scope = settings.Local
	}
	if err := s.Set(args[0].Text(), value, scope); err != nil {
		return types.Null, err
	}
	return currentSetting(s, args[:1])
}

func transactionStatus(s *Session, args []types.Value) (types.Value, error) {
	status, err := xid.Status(s.Context(), s.engine.db, args[0].Int(), s.isRunning)
	return types.TextOrNull(status), err
}
