package shell

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"golang.org/x/term"
)

const (
	invalidPassword = "28P01"
	connectTimeout  = 10 * time.Second
	// cancelPatience is how long a server has to act on a cancel before its connection is dropped.
	cancelPatience = 5 * time.Second
	// lookupTimeout bounds the queries that the shell makes for itself.
	lookupTimeout = 2 * time.Second
)

// WithDefaults completes a database's name, or nothing, with the server of SPANDREL_URL, or else with a new node's address
// and superuser where libpq's variables do not say otherwise. A URL or a list of settings means what it does to libpq.
func WithDefaults(target string) string {
	if !isName(target) {
		return target
	}
	server := os.Getenv("SPANDREL_URL")
	if isName(server) {
		server, target = defaultServer(), cmp.Or(target, server)
	}
	switch {
	case target == "":
		return server
	case !strings.Contains(server, "://"):
		return server + " dbname='" + strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(target) + "'"
	}
	base, query, _ := strings.Cut(server, "?")
	parameters := slices.DeleteFunc(strings.Split(query, "&"), func(p string) bool { return p == "" || strings.HasPrefix(p, "dbname=") })
	return base + "?" + strings.Join(append(parameters, "dbname="+strings.ReplaceAll(url.QueryEscape(target), "+", "%20")), "&")
}

func isName(target string) bool {
	return !strings.Contains(target, "://") && !strings.Contains(target, "=")
}

func defaultServer() string {
	var settings []string
	for _, d := range [][2]string{{"PGHOST", "host=127.0.0.1"}, {"PGPORT", "port=5440"}, {"PGUSER", "user=postgres"}, {"PGDATABASE", "dbname=postgres"}} {
		if os.Getenv(d[0]) == "" && os.Getenv("PGSERVICE") == "" {
			settings = append(settings, d[1])
		}
	}
	return strings.Join(settings, " ")
}

// Connect opens a shell on a URL or a database. password is used if neither that nor libpq's variables give one.
func Connect(ctx context.Context, target, password string, out, messages io.Writer) (*Shell, error) {
	config, err := pgconn.ParseConfig(WithDefaults(target))
	if err != nil {
		return nil, err
	}
	if config.Password == "" {
		config.Password = password
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = connectTimeout
	}
	if config.RuntimeParams["application_name"] == "" {
		config.RuntimeParams["application_name"] = "spandrel"
	}
	s := &Shell{screen: guard(out), messages: guard(messages)}
	s.out = s.screen
	config.OnNotice = func(_ *pgconn.PgConn, n *pgconn.Notice) {
		fmt.Fprintf(s.messages, "%s: %s\n", n.Severity, printable(n.Message))
	}
	config.OnNotification = func(_ *pgconn.PgConn, n *pgconn.Notification) {
		fmt.Fprintf(s.messages, "Notification %q with payload %q from process %d.\n", n.Channel, n.Payload, n.PID)
	}
	config.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.CancelRequestContextWatcherHandler{Conn: conn, DeadlineDelay: cancelPatience}
	}
	return s, s.open(ctx, config)
}

// open replaces the connection, unless it fails.
func (s *Shell) open(ctx context.Context, config *pgconn.Config) error {
	conn, err := pgconn.ConnectConfig(ctx, config)
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == invalidPassword && config.Password == "" && OnTerminal() {
		if config.Password, err = s.askPassword("Password for " + config.User + ": "); err == nil {
			conn, err = pgconn.ConnectConfig(ctx, config)
		}
	}
	if err != nil {
		// pgconn gives a line to each attempt, with and without TLS. The last one decided.
		attempts := strings.Split(err.Error(), "\n\t")
		cause := attempts[len(attempts)-1]
		if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
			cause = serverError{PgError: refusal}.Error()
		}
		return fmt.Errorf("cannot connect as %s: %s", config.User, cause)
	}
	if s.conn != nil {
		s.Close()
	}
	s.conn, s.config, s.names = conn, config, nil
	return nil
}

func (s *Shell) askPassword(prompt string) (string, error) {
	fmt.Fprint(s.messages, prompt)
	defer fmt.Fprintln(s.messages)
	password, err := term.ReadPassword(int(os.Stdin.Fd()))
	return string(password), err
}

// lookUp runs a query of the shell's own. It returns nothing if it fails, or would disturb a transaction.
func (s *Shell) lookUp(ctx context.Context, query string) [][][]byte {
	if s.conn.TxStatus() != 'I' {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	return s.conn.ExecParams(ctx, query, nil, nil, nil, nil).Read().Rows
}

// A cluster is where else the shell can connect. It is empty if the server is not Spandrel.
type cluster struct {
	id        string
	addresses []string
}

func (s *Shell) survey(ctx context.Context) (c cluster) {
	for _, row := range s.lookUp(ctx, "SELECT spandrel.cluster_id(), sql_address FROM spandrel.nodes ORDER BY NOT live, id") {
		c.id, c.addresses = string(row[0]), append(c.addresses, string(row[1]))
	}
	return c
}

func isLoopback(address string) bool {
	parsed, err := netip.ParseAddrPort(address)
	return err == nil && parsed.Addr().IsLoopback()
}

// at returns config with another node's address, and with the same demands on TLS.
func at(config *pgconn.Config, address string) *pgconn.Config {
	host, portText, _ := net.SplitHostPort(address) // Dialling reports a bad address.
	port, _ := strconv.ParseUint(portText, 10, 16)
	moved := config.Copy()
	attempts := append([]*pgconn.FallbackConfig{{Host: moved.Host, Port: moved.Port, TLSConfig: moved.TLSConfig}}, moved.Fallbacks...)
	attempts = slices.DeleteFunc(attempts, func(a *pgconn.FallbackConfig) bool { return a.Host != config.Host || a.Port != config.Port })
	for _, a := range attempts {
		if a.Host, a.Port = host, uint16(port); a.TLSConfig != nil {
			a.TLSConfig.ServerName = host
		}
	}
	moved.Host, moved.Port, moved.Fallbacks = host, uint16(port), attempts[1:]
	return moved
}

// reconnect tries the same hosts again, and then the cluster's other nodes.
func (s *Shell) reconnect(ctx context.Context) error {
	given, known, local := s.config, s.cluster, isLoopback(s.conn.Conn().RemoteAddr().String())
	candidates := []*pgconn.Config{given}
	for _, address := range known.addresses {
		if local || !isLoopback(address) {
			candidates = append(candidates, at(given, address))
		}
	}
	var err error
	for i, config := range candidates {
		if err = s.open(ctx, config); err != nil {
			continue
		}
		// Through a tunnel, a node's own address may lead to some other cluster.
		if found := s.survey(ctx); i == 0 || found.id == known.id {
			s.cluster = found
			fmt.Fprintf(s.messages, "Connected again, to %s. This is a new session: any open transaction, settings and temporary tables are gone.\n", s.conn.Conn().RemoteAddr())
			return nil
		}
		_ = s.conn.Close(ctx) // Nothing was done on it.
		s.config, err = given, errors.New("a node's address leads to another cluster")
	}
	return err
}
