package sysview

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// plpgsqlExtension is the extension that every database has.
const plpgsqlExtension = 13501

func clusterSources() []source {
	const roleColumns = "rolsuper bool, rolinherit bool, rolcreaterole bool, rolcreatedb bool, rolcanlogin bool, rolreplication bool"
	flags := func(r *catalog.Role) []types.Value {
		return each([]bool{r.Superuser, r.Inherit, r.CreateRole, r.CreateDB, r.Login, r.Replication}, boolean)
	}
	return []source{
		{name: "spandrel.nodes", live: true, rows: nodeRows,
			columns: "id int4, sql_address text, peer_address text, locality text, live bool, replicas int4, leaders int4, uncertainty interval, state text"},
		{name: "spandrel.ranges", live: true, rows: rangeRows,
			columns: "id int8, start_key text, end_key text, tables text[], leader int4, replicas int4[], bytes int8, read_replicas int4[], requests_per_second int4"},
		{oid: pgNamespace, name: "pg_namespace", columns: "oid oid, nspname, nspowner oid, nspacl aclitem[]", rows: func(o *output) {
			for _, s := range o.schemas() {
				o.add(oid(s.OID), text(s.Name), oid(s.Owner), o.acl(s.ACL))
			}
		}},
		{oid: pgDatabase, name: "pg_database", rows: func(o *output) {
			for _, d := range o.databases() {
				o.add(oid(d.OID), text(d.Name), oid(d.Owner), boolean(d.Template), boolean(!d.NoConnections), integer(d.ConnectionLimit), o.acl(d.ACL))
			}
		}, columns: `oid oid, datname, datdba oid, encoding int4 = 6, datlocprovider char = c, datistemplate bool, datallowconn bool,
			dathasloginevt bool = f, datconnlimit int4, datfrozenxid xid = 0, datminmxid xid = 0, dattablespace oid = 1663, datcollate text = C.UTF-8,
			datctype text = C.UTF-8, datlocale text = null, daticurules text = null, datcollversion text = null, datacl aclitem[]`},
		{oid: 1213, name: "pg_tablespace", rows: func(o *output) { o.add() },
			columns: "oid oid = 1663, spcname name = pg_default, spcowner oid = 10, spcacl aclitem[] = null, spcoptions text[] = null"},
		{oid: pgAuthid, name: "pg_authid", private: true, rows: func(o *output) {
			for _, r := range o.roles() {
				o.add(slices.Concat([]types.Value{oid(r.OID), text(r.Name)}, flags(r),
					[]types.Value{boolean(r.BypassRLS), integer(r.ConnectionLimit), optional(r.Verifier), validUntil(r)})...)
			}
		}, columns: "oid oid, rolname, " + roleColumns + ", rolbypassrls bool, rolconnlimit int4, rolpassword text, rolvaliduntil timestamptz"},
		{name: "pg_roles", rows: func(o *output) {
			for _, r := range o.roles() {
				o.add(slices.Concat([]types.Value{text(r.Name)}, flags(r),
					[]types.Value{integer(r.ConnectionLimit), validUntil(r), boolean(r.BypassRLS), settingsArray(r.Settings, 0), oid(r.OID)})...)
			}
		}, columns: "rolname, " + roleColumns + ", rolconnlimit int4, rolpassword text = ********, rolvaliduntil timestamptz, rolbypassrls bool, rolconfig text[], oid oid"},
		{oid: 1261, name: "pg_auth_members", rows: func(o *output) {
			for _, r := range o.roles() {
				for _, m := range r.MemberOf {
					o.add(oid(m.OID), oid(m.Role), oid(r.OID), oid(m.Grantor), boolean(m.Admin), boolean(m.Inherit), boolean(m.Set))
				}
			}
		}, columns: "oid oid, roleid oid, member oid, grantor oid, admin_option bool, inherit_option bool, set_option bool"},
		{oid: 2964, name: "pg_db_role_setting", columns: "setdatabase oid, setrole oid, setconfig text[]", rows: settingRows},
		{oid: 826, name: "pg_default_acl", columns: "oid oid, defaclrole oid, defaclnamespace oid, defaclobjtype char, defaclacl aclitem[]", rows: func(o *output) {
			for _, d := range o.view.Database().DefaultACLs {
				o.add(oid(d.OID), oid(d.Role), oid(d.Schema), integer(d.Kind), o.acl(d.ACL))
			}
		}},
		{oid: 3394, name: "pg_init_privs", columns: "objoid oid, classoid oid, objsubid int4 = 0, privtype char = i, initprivs aclitem[]", rows: func(o *output) {
			for _, object := range o.objects() {
				if h := object.Head(); h.ACL != nil && (h.Parent == 0 || h.Parent != o.view.Database().OID && h.OID < catalog.FirstUserOID) {
					class, id := o.classOf(catalog.Ref{OID: h.OID})
					o.add(oid(id), oid(class), o.acl(h.ACL))
				}
			}
		}},
		{oid: 1214, name: "pg_shdepend", columns: "dbid oid, classid oid, *objid oid, objsubid int4 = 0, refclassid oid = 1260, refobjid oid, deptype char", rows: func(o *output) {
			for _, object := range o.objects() {
				class, id := o.classOf(catalog.Ref{OID: object.Head().OID})
				for _, role := range slices.Compact(slices.Sorted(slices.Values(catalog.RolesOf(object)))) {
					if role >= catalog.FirstUserOID {
						o.add(oid(o.view.Database().OID), oid(class), oid(id), oid(role), integer(choose(role == object.Head().Owner, 'o', 'a')))
					}
				}
			}
		}},
		{oid: 2396, name: "pg_shdescription", columns: "objoid oid, classoid oid, description text", rows: func(o *output) {
			for space, class := range []catalog.OID{catalog.Databases: pgDatabase, catalog.Roles: pgAuthid} {
				for _, object := range catalog.List[catalog.Object](o.view.Snapshot, catalog.Space(space), 0) {
					if h := object.Head(); h.Comment != "" {
						o.add(oid(h.OID), oid(class), text(h.Comment))
					}
				}
			}
		}},
		{oid: pgExtension, name: "pg_extension", rows: func(o *output) {
			o.add(oid(plpgsqlExtension), text("plpgsql"), oid(catalog.PostgresRole), oid(catalog.PgCatalog), text("1.0"))
			for _, e := range o.extensions() {
				o.add(oid(e.OID), text(e.Name), oid(e.Owner), oid(e.Schema), text(e.Version))
			}
		}, columns: "oid oid, extname, extowner oid, extnamespace oid, extrelocatable bool = f, extversion text, extconfig oid[] = null, extcondition text[] = null"},
	}
}

func validUntil(r *catalog.Role) types.Value {
	if r.ValidUntil == nil {
		return null
	}
	return integer(*r.ValidUntil)
}

func settingRows(o *output) {
	add := func(database, role catalog.OID, settings types.Value) {
		if !settings.IsNull() {
			o.add(oid(database), oid(role), settings)
		}
	}
	for _, r := range o.roles() {
		add(0, r.OID, settingsArray(r.Settings, 0))
	}
	for _, d := range o.databases() {
		add(d.OID, 0, settingsArray(d.Settings, 0))
		for _, r := range o.roles() {
			add(d.OID, r.OID, settingsArray(r.Settings, d.OID))
		}
	}
}

func nodeRows(o *output) {
	nodes, err := o.view.Catalog().DB().Nodes(o.ctx)
	o.fail(err)
	for _, n := range nodes {
		uncertainty, err := types.Interval.Parse(o.tables.Env, strconv.FormatInt(n.Uncertainty.Microseconds(), 10)+" microseconds", types.NoTypmod)
		o.fail(err)
		o.add(integer(n.ID), text(n.SQLAddress), text(n.PeerAddress), text(n.Locality), boolean(n.Live), integer(n.Replicas), integer(n.Leaders), uncertainty,
			text(n.Duty.String()))
	}
}

func overlap(a, b txn.Span) bool {
	return (len(a.End) == 0 || bytes.Compare(b.Start, a.End) < 0) && bytes.Compare(a.Start, b.End) < 0
}

func rangeRows(o *output) {
	ranges, err := o.view.Catalog().DB().Ranges(o.ctx)
	o.fail(err)
	stored := slices.DeleteFunc(o.relations(), func(r *catalog.Relation) bool { return r.Virtual || r.Storage == 0 })
	for _, info := range ranges {
		var names []types.Value
		for _, r := range stored {
			if slices.ContainsFunc(r.StorageIDs(), func(id catalog.StorageID) bool { return overlap(info.Span, id.Span()) }) {
				names = append(names, text(o.names.Relation(r.OID)))
			}
		}
		o.add(integer(info.ID), o.keyText(stored, info.Span.Start), o.keyText(stored, info.Span.End), types.NewList(names),
			when(info.Leader != 0, integer(info.Leader)), types.NewList(each(info.Voters, integer)), integer(info.Bytes),
			types.NewList(each(info.Readers, integer)), integer(info.Load))
	}
}

// keyText shows a bound of a range as /table/#shard/value/value, as far as the user may read it and the key holds its values.
func (s *Session) keyText(stored []*catalog.Relation, key []byte) types.Value {
	shown, rest := "", key[min(len(key), catalog.StoragePrefixSize):]
	for _, r := range stored {
		for _, x := range append([]*catalog.Index{hiddenKey(r)}, r.Indexes...) {
			if x.Storage == 0 || x.Storage == r.Storage && r.Tag != 0 || !bytes.HasPrefix(key, x.Storage.AppendPrefix(nil)) {
				continue
			}
			shown, rest = "/"+choose(x.Storage == r.Storage, r.Name, x.Name), key[catalog.StoragePrefixSize:]
			if x.Shards() > 0 && len(rest) > 0 {
				shown, rest = shown+"/#"+strconv.Itoa(int(rest[0])), rest[1:]
			}
			for _, k := range x.Keys {
				if len(rest) == 0 || !k.Type.KeyHoldsValue(k.Order) || !s.view.IsSuperuser(s.view.User()) {
					break
				}
				value, after, err := k.Type.DecodeKey(rest, k.Order)
				if err != nil || value.IsNull() {
					break
				}
				shown, rest = shown+"/"+k.Type.Text(s.tables.Env, value), after
			}
		}
	}
	if shown == "" {
		shown = hex.EncodeToString(key[:len(key)-len(rest)])
	}
	if len(rest) > 0 {
		shown += "/" + choose(s.view.IsSuperuser(s.view.User()), hex.EncodeToString(rest), "…")
	}
	return optional(shown)
}

// hiddenKey stands for the order of a table's storage, as far as no primary key gives it.
func hiddenKey(r *catalog.Relation) *catalog.Index {
	return &catalog.Index{Name: r.Name, Storage: r.Storage, Layout: &catalog.Layout{Shards: r.Shards()}}
}

func declareCluster(d declarer) {
	d.function("spandrel.now() timestamptz volatile", func(c call) (types.Value, error) {
		epoch := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
		return integer(c.view.Catalog().DB().Now().Time().Sub(epoch).Microseconds()), nil
	})
	d.function("spandrel.split_at(regclass) void volatile", splitAt)
	d.function("spandrel.split_at(regclass, variadic any) void volatile", splitAt)
	d.function("spandrel.drain_node(int4) void volatile", setDuty(txn.Draining))
	d.function("spandrel.activate_node(int4) void volatile", setDuty(txn.Active))
	d.function("spandrel.remove_node(int4) void volatile", setDuty(txn.Removing))
	d.function("spandrel.scatter(regclass) void volatile", overRanges((*txn.DB).Scatter))
	d.function("spandrel.unsplit(regclass) void volatile", overRanges((*txn.DB).Unsplit))
}

func overRanges(f func(*txn.DB, context.Context, txn.Span) error) func(call) (types.Value, error) {
	return func(c call) (types.Value, error) {
		x, err := c.administered(c.ctx, c.args[0].OID())
		if err != nil {
			return null, err
		}
		return text(""), f(c.view.Catalog().DB(), c.ctx, x.Storage.Span())
	}
}

func setDuty(duty txn.Duty) func(call) (types.Value, error) {
	return func(c call) (types.Value, error) {
		if !c.view.IsSuperuser(c.view.User()) {
			return null, pgerr.New(pgerr.InsufficientPrivilege, "must be superuser to drain or remove nodes")
		}
		err := c.view.Catalog().DB().SetDuty(c.ctx, uint32(max(0, c.args[0].Int())), duty)
		if errors.Is(err, txn.ErrNode) {
			return null, pgerr.New(pgerr.ObjectNotInPrerequisiteState, "%s", err)
		}
		return text(""), err
	}
}

// administered locks a table or an index for a superuser, and returns the index that orders its storage.
func (s *Session) administered(ctx context.Context, id catalog.OID) (*catalog.Index, error) {
	if !s.view.IsSuperuser(s.view.User()) {
		return nil, pgerr.New(pgerr.InsufficientPrivilege, "must be superuser to split or move ranges")
	}
	owner := id
	if r, _ := s.view.IndexByOID(id); r != nil {
		owner = r.OID
	}
	r, err := s.view.OpenRelation(ctx, owner, txn.AccessShare)
	if err != nil {
		return nil, err
	}
	x := r.Index(id)
	if owner == id {
		x = cmp.Or(r.Clustered(), hiddenKey(r))
	}
	if x == nil || x.Storage == 0 || r.Virtual {
		return nil, pgerr.New(pgerr.WrongObjectType, "%q has no stored rows", r.Name)
	}
	return x, nil
}

func splitAt(c call) (types.Value, error) {
	x, err := c.administered(c.ctx, c.args[0].OID())
	if err != nil {
		return null, err
	}
	values := slices.Clone(c.args[1:])
	if len(values) > len(x.Keys) {
		return null, pgerr.New(pgerr.InvalidParameterValue, "%q has %d key columns, but %d values were given", x.Name, len(x.Keys), len(values))
	}
	for i := range values {
		from, to := c.types[i+1], x.Keys[i].Type
		cast, ok := c.sql.Functions.Cast(from, to, types.NoTypmod, builtin.Explicit)
		if !ok {
			return null, builtin.CannotCast(from, to)
		}
		if values[i], err = cast.Apply(c.tables.Env, values[i]); err != nil {
			return null, err
		}
	}
	for _, span := range (table.Range{Prefix: values}).AppendSpans(nil, x) {
		if err := c.view.Catalog().DB().SplitAt(c.ctx, span.Start); err != nil {
			return null, err
		}
	}
	return text(""), nil
}
