package catalog

import (
	"context"

	"github.com/spandreldb/spandrel/txn"
)

// The predefined roles, with PostgreSQL's OIDs.
const (
	// DatabaseOwnerRole has the owner of the current database as its one member.
	DatabaseOwnerRole   OID = 6171
	ReadAllDataRole     OID = 6181
	WriteAllDataRole    OID = 6182
	SignalBackendRole   OID = 4200
	MaintainRole        OID = 6337
	ReadAllStatsRole    OID = 3375
	readAllSettingsRole OID = 3374
	monitorRole         OID = 3373
)

// systemSnapshot returns the objects that are not stored.
func systemSnapshot(relations []*Relation) *Snapshot {
	s := emptySnapshot()
	usable := []Grant{
		{Grantee: PostgresRole, Grantor: PostgresRole, Privileges: Usage | Create},
		{Grantee: PublicRole, Grantor: PostgresRole, Privileges: Usage},
	}
	for oid, name := range map[OID]string{PgCatalog: "pg_catalog", InformationSchema: "information_schema", SpandrelSchema: "spandrel"} {
		s.add(&entry{object: &Schema{Header: Header{OID: oid, Name: name, Owner: PostgresRole, ACL: usable}}})
	}
	for oid, name := range map[OID]string{
		DatabaseOwnerRole: "pg_database_owner", ReadAllDataRole: "pg_read_all_data",
		WriteAllDataRole: "pg_write_all_data", SignalBackendRole: "pg_signal_backend", MaintainRole: "pg_maintain",
		monitorRole: "pg_monitor", readAllSettingsRole: "pg_read_all_settings", ReadAllStatsRole: "pg_read_all_stats",
	} {
		s.add(&entry{object: &Role{Header: Header{OID: oid, Name: name}, Inherit: true, ConnectionLimit: -1}})
	}
	monitor := Get[*Role](s, monitorRole)
	for _, role := range []OID{readAllSettingsRole, ReadAllStatsRole} {
		monitor.MemberOf = append(monitor.MemberOf, Membership{OID: role + 7000, Role: role, Grantor: PostgresRole, Inherit: true, Set: true})
	}
	for _, r := range relations {
		s.add(&entry{object: r})
	}
	return s
}

// publicSchema returns the schema that a new database begins with.
func publicSchema(oid, database OID) *Schema {
	return &Schema{Header: Header{
		OID: oid, Name: "public", Parent: database, Owner: DatabaseOwnerRole, Comment: "standard public schema",
		ACL: []Grant{
			{Grantee: DatabaseOwnerRole, Grantor: DatabaseOwnerRole, Privileges: Usage | Create},
			{Grantee: PublicRole, Grantor: DatabaseOwnerRole, Privileges: Usage},
		},
	}}
}

// bootstrap stores the first objects, unless another node has.
func (c *Catalog) bootstrap(ctx context.Context, verifier string) error {
	database := func(oid OID, name string) *Database {
		return &Database{
			Header:          Header{OID: oid, Name: name, Owner: PostgresRole},
			ConnectionLimit: -1, Template: name != "postgres", NoConnections: name == "template0",
		}
	}
	objects := []Object{
		&Role{
			Header:    Header{OID: PostgresRole, Name: "postgres"},
			Superuser: true, Inherit: true, CreateRole: true, CreateDB: true, Login: true, Replication: true, BypassRLS: true,
			ConnectionLimit: -1, Verifier: verifier,
		},
		database(PostgresDatabase, "postgres"), publicSchema(2200, PostgresDatabase),
		database(1, "template1"), publicSchema(2201, 1),
		database(4, "template0"), publicSchema(2202, 4),
	}
	return c.db.Run(ctx, func(tx *txn.Txn) error {
		if generation, err := claimGeneration(ctx, tx); err != nil || generation > 0 {
			return err
		}
		for _, object := range objects {
			data, err := encode(object)
			if err != nil {
				return err
			}
			if err := tx.Put(ctx, objectKey(object.Head().OID), data); err != nil {
				return err
			}
		}
		return tx.Put(ctx, generationKey, encodeNumbers[uint64](1))
	})
}
