// Package console serves a node's web console and its profiles.
//
// Invariants:
//   - 1: each request logs in to the database with the browser's name and password, and sees
//     only what that role sees through SQL. Nothing is kept between requests.
//   - 2: a client on another machine is neither asked for a password nor served without TLS.
//   - 3: no request changes anything, and the page treats all that it is sent as text.
package console

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"net/http/pprof"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// queryLimit bounds a login, and the queries of one request.
const queryLimit = 15 * time.Second

//go:embed static
var static embed.FS

// A Dialer connects to the node's SQL server on behalf of a client.
type Dialer func(client net.Addr) (net.Conn, error)

// Handler serves the console at / and the profiles at /debug/pprof/. It must run under a Server.
func Handler(dial Dialer) http.Handler {
	files, _ := fs.Sub(static, "static") // The name is valid.
	profiles := http.NewServeMux()
	profiles.HandleFunc("/debug/pprof/", pprof.Index)
	profiles.HandleFunc("/debug/pprof/profile", pprof.Profile)
	profiles.HandleFunc("/debug/pprof/trace", pprof.Trace)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		client := r.Context().Value(connKey{}).(*conn)
		if !client.private() {
			http.Redirect(w, r, "https://"+r.Host+r.URL.RequestURI(), http.StatusTemporaryRedirect)
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), queryLimit)
		defer cancel()
		session, err := logIn(ctx, r, func() (net.Conn, error) { return dial(client.RemoteAddr()) })
		if err != nil {
			refuse(w, err)
			return
		}
		defer func() { _ = session.Conn().Close() }() // The session has only read.
		switch {
		case r.URL.Path == "/state":
			serveState(ctx, w, session)
		case !strings.HasPrefix(r.URL.Path, "/debug/"):
			http.FileServerFS(files).ServeHTTP(w, r)
		case session.ParameterStatus("is_superuser") == "on":
			profiles.ServeHTTP(w, r)
		default:
			http.Error(w, "profiles are for superusers", http.StatusForbidden)
		}
	})
}

var errAnonymous = errors.New("log in with the name and password of a database role")

func logIn(ctx context.Context, r *http.Request, dial func() (net.Conn, error)) (*pgconn.PgConn, error) {
	user, password, _ := r.BasicAuth()
	database := cmp.Or(r.URL.Query().Get("database"), "postgres")
	// A zero byte would end the name in the startup packet, and begin a setting.
	if user == "" || strings.ContainsRune(user+database, 0) {
		return nil, errAnonymous
	}
	config, err := pgconn.ParseConfig("host=node sslmode=disable channel_binding=disable target_session_attrs=any")
	if err != nil {
		return nil, err
	}
	// These replace whatever the node's own environment and ~/.pgpass gave.
	config.User, config.Password, config.Database = user, password, database
	config.RuntimeParams = map[string]string{"application_name": "spandrel console", "search_path": "pg_catalog", "statement_timeout": queryLimit.String()}
	config.LookupFunc = func(_ context.Context, host string) ([]string, error) { return []string{host}, nil }
	config.DialFunc = func(context.Context, string, string) (net.Conn, error) { return dial() }
	return pgconn.ConnectConfig(ctx, config)
}

func refuse(w http.ResponseWriter, err error) {
	status, message := http.StatusServiceUnavailable, "the node is not ready"
	refusal, refused := errors.AsType[*pgconn.PgError](err)
	if refused {
		message = refusal.Message
	}
	switch {
	case errors.Is(err, errAnonymous):
		status, message = http.StatusUnauthorized, err.Error()
	case !refused:
	case strings.HasPrefix(refusal.Code, "28"):
		status = http.StatusUnauthorized
	case refusal.Code == "42501", refusal.Code == "3D000":
		status, message = http.StatusForbidden, message+"; choose another with ?database=NAME"
	}
	if status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", `Basic realm="Spandrel", charset="UTF-8"`)
	}
	http.Error(w, message, status)
}
