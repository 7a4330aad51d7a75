package monitor

import (
	"net"

	"github.com/spandreldb/spandrel/sql/types"
)

const activityColumns = "datid oid, datname name, pid int4, leader_pid int4, usesysid oid, usename name, application_name text, " +
	"client_addr inet, client_hostname text, client_port int4, backend_start timestamptz, xact_start timestamptz, query_start timestamptz, " +
	"state_change timestamptz, wait_event_type text, wait_event text, state text, backend_xid xid, backend_xmin xid, query_id int8, " +
	"query text, backend_type text"

var activityStates = map[byte]string{0: "active", 'I': "idle", 'T': "idle in transaction", 'E': "idle in transaction (aborted)"}

func (o Observer) activityRows() (rows [][]types.Value, _ error) {
	census, err := o.Census()
	awaited := map[uint64]string{}
	for _, l := range census.locks() {
		if l.Waiting {
			awaited[l.Session] = lockType(l.Object)
		}
	}
	for _, other := range census.Sessions {
		row := []types.Value{
			0: types.NewOID(other.Database), 1: types.TextOrNull(o.View.NameOf(other.Database)), 2: types.NewInt(int64(other.Process)),
			4: types.NewOID(other.Login), 5: types.TextOrNull(o.View.NameOf(other.Login)), 6: types.NewText(other.Application),
			17: types.IntOrNull(int64(uint32(max(other.TransactionID, 0)))), 20: types.NewText("<insufficient privilege>"), 21: types.NewText("client backend"),
		}
		if rows = append(rows, row); !o.mayObserve(other) {
			continue
		}
		if address := net.TCPAddrFromAddrPort(other.Address); other.Address.IsValid() {
			row[7], row[9] = HostOf(address), PortOf(address)
		}
		row[10], row[11], row[12] = types.NewInt(other.Connected), types.IntOrNull(other.TransactionStart), types.IntOrNull(other.QueryStart)
		// The end of a statement is not timed, so the last change of state that is known is its start.
		row[13] = types.NewInt(max(other.Connected, other.QueryStart))
		row[16], row[20] = types.NewText(activityStates[other.Status]), types.NewText(other.Query)
		if event := awaited[other.Session]; event != "" {
			row[14], row[15] = types.NewText("Lock"), types.NewText(event)
		} else if other.Status != 0 {
			row[14], row[15] = types.NewText("Client"), types.NewText("ClientRead")
		}
	}
	return rows, err
}

// HostOf returns an inet, or NULL for an address that is not of TCP.
func HostOf(address net.Addr) types.Value {
	if tcp, ok := address.(*net.TCPAddr); ok {
		if host, err := types.Inet.Parse(nil, tcp.IP.String(), types.NoTypmod); err == nil {
			return host
		}
	}
	return types.Null
}

// PortOf returns an int4, or NULL likewise.
func PortOf(address net.Addr) types.Value {
	if tcp, ok := address.(*net.TCPAddr); ok {
		return types.NewInt(int64(tcp.Port))
	}
	return types.Null
}
