package catalog

import (
	"cmp"
	"fmt"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/types"
)

// Options are those of a server, a user mapping, a foreign table or its column, as name=value.
type Options []string

// Get returns the value of an option, or fallback if it is not given.
func (o Options) Get(name, fallback string) string {
	for _, option := range o {
		if value, ok := strings.CutPrefix(option, name+"="); ok {
			return value
		}
	}
	return fallback
}

// Bool is Get for an option that is on or off.
func (o Options) Bool(name string, fallback bool) bool {
	if on, ok := types.ParseBool(o.Get(name, "")); ok {
		return on
	}
	return fallback
}

// A Wrapper is the foreign-data wrapper that the extension postgres_fdw installs.
type Wrapper struct{ Header }

// Noun implements Object.
func (*Wrapper) Noun() string { return "foreign-data wrapper" }

// A Server is another database, in PostgreSQL or Spandrel.
type Server struct {
	Header
	Wrapper OID
	Type    string  `json:",omitzero"`
	Version string  `json:",omitzero"`
	Options Options `json:",omitzero"`
}

// Noun implements Object.
func (*Server) Noun() string { return "server" }

// Server finds a server of the session's database.
func (v *View) Server(name string) (*Server, error) {
	server, err := v.FindObject(pg.ObjectType_OBJECT_FOREIGN_SERVER, pg.MakeStrNode(name))
	if err != nil {
		return nil, err
	}
	return server.(*Server), nil
}

// A UserMapping says as whom a role, or PUBLIC, logs in to a server. It has no name, and its options may hold a password.
type UserMapping struct {
	Header
	Server, Role OID
	Options      Options `json:",omitzero"`
}

// Noun implements Object.
func (*UserMapping) Noun() string { return "user mapping" }

// MappingKey stands for the name of a mapping in the space UserMappings.
func MappingKey(server, role OID) string { return fmt.Sprint(server, " ", role) }

// MappingOf returns the mapping that is for just this role, or nil.
func (s *Snapshot) MappingOf(server *Server, role OID) *UserMapping {
	return Get[*UserMapping](s, s.Lookup(UserMappings, server.Parent, MappingKey(server.OID, role)))
}

// GranteeName returns the name of a role, or "public".
func (s *Snapshot) GranteeName(role OID) string { return cmp.Or(s.NameOf(role), "public") }

// A ForeignTable says where the rows of a relation are.
type ForeignTable struct {
	Server  OID
	Options Options `json:",omitzero"`
}
