// Package foreign reads tables in another PostgreSQL or Spandrel, as postgres_fdw declares them.
//
// Invariants:
//   - 1: all that a transaction reads through one user mapping, as one remote user, comes from one read-only remote transaction.
//     If that is lost, the reads fail until the local one ends.
//   - 2: the other server is asked for at least the rows that the query keeps, and the query tests them again.
//   - 3: a connection uses the options of its server and mapping, and nothing from the node's environment or home.
//   - 4: no error holds a password.
package foreign

import (
	"cmp"
	"context"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// A Session holds the connections of one client.
type Session struct {
	view  *catalog.View
	env   *types.Env
	links map[linkKey]*link
}

// A linkKey keeps a connection that was made for one role from serving another that would have
// needed a password, or logged in under another name, as under a mapping for PUBLIC that has no user.
type linkKey struct {
	mapping catalog.OID
	user    string
	trusted bool
}

// NewSession returns a session that works in the transactions of a view, and reads values under env.
func NewSession(view *catalog.View, env *types.Env) *Session { return &Session{view: view, env: env} }

// link returns the connection by which a role reads from a server, inside the remote transaction.
func (s *Session) link(ctx context.Context, server *catalog.Server, role catalog.OID) (*link, error) {
	if s.view.Txn().Past() != (txn.Past{}) {
		return nil, pgerr.Unsupported("reading from a foreign server while spandrel.read_at is set")
	}
	mapping := cmp.Or(s.view.MappingOf(server, role), s.view.MappingOf(server, catalog.PublicRole))
	if mapping == nil {
		return nil, pgerr.New(pgerr.UndefinedObject, "user mapping not found for user %q, server %q", s.view.NameOf(role), server.Name)
	}
	user := cmp.Or(mapping.Options.Get("user", ""), s.view.NameOf(role))
	key := linkKey{mapping.OID, user, s.view.IsSuperuser(role) || !mapping.Options.Bool("password_required", true)}
	l := s.links[key]
	if l != nil && l.begun {
		return l, nil
	}
	target, err := targetOf(server, mapping, user, key.trusted)
	if err != nil {
		return nil, err
	}
	// A connection that has been idle may turn out to be dead, and then a new one is tried.
	if l != nil && l.target == target {
		if l.server = server; l.begin(ctx) == nil {
			return l, nil
		}
	}
	s.disconnect(key)
	if l, err = connect(ctx, server, target); err != nil {
		return nil, err
	}
	if err := l.begin(ctx); err != nil {
		l.close()
		return nil, err
	}
	if s.links == nil {
		s.links = map[linkKey]*link{}
	}
	s.links[key] = l
	return l, nil
}

func (s *Session) disconnect(key linkKey) {
	if l := s.links[key]; l != nil {
		l.close()
		delete(s.links, key)
	}
}

// End ends the remote transactions. Call it whenever the local one has ended.
func (s *Session) End() {
	if len(s.links) == 0 {
		return
	}
	for key, l := range s.links {
		if !l.server.Options.Bool("keep_connections", true) || s.view.Object(key.mapping) == nil || l.end() != nil {
			s.disconnect(key)
		}
	}
}

// Disconnect closes the connections to a server, or to all if it is nil, that the transaction is not using. It reports whether there were any.
func (s *Session) Disconnect(server *catalog.Server) (closed bool) {
	for key, l := range s.links {
		if !l.begun && (server == nil || server.OID == l.server.OID) {
			s.disconnect(key)
			closed = true
		}
	}
	return closed
}
