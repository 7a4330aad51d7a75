package ddl

import (
	"cmp"
	"context"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/ddl/option"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// mentions reports whether a SET (…) or RESET (…) names one of some parameters.
func mentions(cmd *pg.AlterTableCmd, names ...string) bool {
	return slices.ContainsFunc(cmd.Def.GetList().GetItems(), func(n *pg.Node) bool {
		return n.GetDefElem().GetDefnamespace() == "" && slices.Contains(names, n.GetDefElem().GetDefname())
	})
}

// resolveParameters replaces the parameters that name something by references, which outlast a change of name.
func (s *Session) resolveParameters(ctx context.Context, t *draft) error {
	for _, opt := range t.Options {
		switch name, value, _ := strings.Cut(opt, "="); name {
		case option.ExpireAt:
			c, err := columnNamed(t.Relation, value)
			if err != nil {
				return err
			}
			t.ExpireAt = c.Num
		case option.InterleaveIn:
			oid, err := s.tables.Env.Catalog.ObjectOID(types.RegClass, value)
			if err != nil {
				return err
			}
			parent := s.view.RelationByOID(oid)
			if parent == nil || parent.Kind != catalog.KindTable || parent.Virtual || oid == t.OID {
				return pgerr.New(pgerr.WrongObjectType, "cannot interleave %q in %s", t.Name, value).WithDetail("The parent must be another table, and not a partitioned one.")
			}
			// Changing the child rewrites the parent.
			if err := s.owns(parent); err != nil {
				return err
			}
			if _, err := lockObject(ctx, s, parent, familyLock(t)); err != nil {
				return err
			}
			t.InterleaveIn = oid
		}
	}
	t.Options = option.Without(option.Without(t.Options, option.ExpireAt), option.InterleaveIn)
	return nil
}

// alterLayout carries out what a SET (…) or RESET (…) that has been applied to t's options means for its rows.
func (s *Session) alterLayout(ctx context.Context, t *draft, cmd *pg.AlterTableCmd) error {
	if mentions(cmd, option.ExpireAt) {
		// Rows that have expired must not come back.
		if err := s.tables.Purge(ctx, t.OID); err != nil {
			return err
		}
		t.ExpireAt = 0
	}
	before := t.InterleaveIn
	if mentions(cmd, option.InterleaveIn) {
		t.InterleaveIn = 0
	}
	if err := s.resolveParameters(ctx, t); err != nil || !mentions(cmd, option.HashShards, option.InterleaveIn) {
		return err
	}
	if children := s.view.Interleaved(t.OID); len(children) > 0 && t.InterleaveIn != before {
		return pgerr.Unsupported("changing the parent of %q while %q is interleaved in it", t.Name, children[0].Name).
			WithHint("Reset interleave_in of its children first.")
	}
	if t.InterleaveIn == before && s.laidOut(t.Relation) || t.Tag == 0 && t.Clustered() == nil {
		return nil
	}
	return s.rewrite(ctx, t, t.Columns, nil)
}

// reshardIndex rebuilds an index whose hash_shards has changed.
func (s *Session) reshardIndex(ctx context.Context, t *draft, x *catalog.Index) error {
	if t.Partitioning != nil {
		return pgerr.Unsupported("changing hash_shards of a partitioned index").WithHint("Change it for the index of each partition.")
	}
	if err := s.checkIdle(t.Relation, "ALTER INDEX"); err != nil {
		return err
	}
	if x == t.Clustered() && s.laidOut(t.Relation) || x != t.Clustered() && x.Shards() == catalog.ShardsIn(x.Options) {
		return nil
	}
	return s.fillIndex(ctx, t, x)
}

// sharded returns the layout of an index that is spread over so many shards, which may be none.
func sharded(x *catalog.Index, shards int) *catalog.Layout {
	if shards == 0 {
		return nil
	}
	return &catalog.Layout{Shards: shards, Hashed: len(x.Keys)}
}

// clusteringKey returns the index that orders a table's rows, or will once it is filled. It may be nil.
func clusteringKey(r *catalog.Relation) *catalog.Index {
	if x := r.PrimaryKey(); x != nil && !x.Deferrable {
		return x
	}
	return nil
}

// hostOf returns the table in whose storage r's rows belong, or nil. Until it and its parent have their primary keys, as in a dump, it has none.
func (s *Session) hostOf(r *catalog.Relation) *catalog.Relation {
	if parent := s.view.RelationByOID(r.InterleaveIn); parent != nil && parent.Clustered() != nil && clusteringKey(r) != nil {
		return parent
	}
	return nil
}

// rowLayout returns the layout that the clustering key of r should have.
func (s *Session) rowLayout(r *catalog.Relation) *catalog.Layout {
	host := s.hostOf(r)
	if x := clusteringKey(r); host == nil {
		return sharded(x, cmp.Or(catalog.ShardsIn(x.Options), catalog.ShardsIn(r.Options)))
	}
	outer := host.Clustered()
	l := *cmp.Or(outer.Layout, &catalog.Layout{})
	l.Nests, l.Within = append(slices.Clip(l.Nests), catalog.Nest{After: len(outer.Keys), Tag: r.Tag}), outer.OID
	return &l
}

// laidOut reports whether rewriting a table would leave its keys as they are.
func (s *Session) laidOut(r *catalog.Relation) bool {
	x, host := r.Clustered(), s.hostOf(r)
	return x == nil || x.Layout.Equal(s.rowLayout(r)) && (host == nil || host.Storage == r.Storage)
}

// layOut gives a table that is new, or about to be rewritten, the tag and layout that it should have, and returns its host.
func (s *Session) layOut(ctx context.Context, t *draft) (host *catalog.Relation, err error) {
	if t.InterleaveIn != 0 {
		if err := s.view.Lock(ctx, t.InterleaveIn, familyLock(t), txn.Block); err != nil {
			return nil, err
		}
	}
	if err := s.checkLayout(t.Relation); err != nil {
		return nil, err
	}
	if host = s.hostOf(t.Relation); host == nil {
		t.Tag = 0
	} else if t.Tag == 0 {
		unused, err := s.view.NewOID(ctx)
		if err != nil {
			return nil, err
		}
		t.Tag = catalog.Tag(unused)
	}
	if x := clusteringKey(t.Relation); x != nil {
		x.Layout = s.rowLayout(t.Relation)
	}
	return host, nil
}

// checkLayout refuses a table whose layout parameters do not fit the rest of it, or the tables around it.
func (s *Session) checkLayout(r *catalog.Relation) error {
	if (r.ExpireAt != 0 || r.InterleaveIn != 0) && (r.Kind != catalog.KindTable || r.Partition != nil) {
		return pgerr.Unsupported("%s or %s for a partition or a materialized view", option.ExpireAt, option.InterleaveIn)
	}
	if err := s.checkExpiry(r); err != nil {
		return err
	}
	for _, child := range s.view.Interleaved(r.OID) {
		if err := checkInterleaving(child, r); err != nil {
			return err
		}
	}
	if r.InterleaveIn == 0 {
		return nil
	}
	return checkInterleaving(r, s.view.RelationByOID(r.InterleaveIn))
}

func (s *Session) checkExpiry(r *catalog.Relation) error {
	refuse := func(child, parent *catalog.Relation) error {
		return pgerr.New(pgerr.InvalidForeignKey, "table %q cannot have both expiring rows and a foreign key from %q", parent.Name, child.Name).
			WithDetail("A row could expire while another refers to it.")
	}
	for _, c := range r.Constraints {
		if c.References == nil {
			continue
		}
		parent := r
		if c.References.Table != r.OID {
			parent = s.view.RelationByOID(c.References.Table)
		}
		if parent.ExpireAt != 0 {
			return refuse(r, parent)
		}
	}
	if r.ExpireAt == 0 {
		return nil
	}
	if children := s.view.Referencing(r.OID); len(children) > 0 {
		return refuse(children[0], r)
	}
	// Any other type would name different moments in different time zones.
	if c := r.Columns[r.ExpireAt-1]; c.Type.Base() != types.TimestampTZ {
		return pgerr.New(pgerr.DatatypeMismatch, "column %q of %s must have type timestamp with time zone, not %s", c.Name, option.ExpireAt, c.Type)
	}
	return nil
}

func checkInterleaving(child, parent *catalog.Relation) error {
	refuse := func(format string, args ...any) error {
		return pgerr.New(pgerr.InvalidTableDefinition, "cannot interleave table %q in %q", child.Name, parent.Name).WithDetail(format, args...)
	}
	inner, outer := child.PrimaryKey(), parent.PrimaryKey()
	switch {
	case child.Persistence == catalog.Temporary || parent.Persistence == catalog.Temporary:
		return refuse("Temporary tables cannot be interleaved.")
	case child.Placement() != txn.Rule{} || catalog.ShardsIn(child.Options) != 0 || inner != nil && catalog.ShardsIn(inner.Options) != 0:
		return refuse("An interleaved table has the placement and the %s of its parent.", option.HashShards)
	case inner != nil && inner.Deferrable || outer != nil && outer.Deferrable:
		return refuse("Neither primary key may be deferrable.")
	case inner == nil || outer == nil:
		return nil
	}
	for i, want := range outer.Keys {
		if i == len(inner.Keys) || !table.SameKeys(inner.Keys[i].Type, want.Type) ||
			inner.Keys[i].Order.Collation != want.Order.Collation && !(inner.Keys[i].Order.Collation.Bytewise() && want.Order.Collation.Bytewise()) {
			return refuse("The primary key of %q must begin with columns of the same types and collations as that of %q.", child.Name, parent.Name)
		}
	}
	return nil
}

// checkPlacement refuses a new placement that names a region without nodes, or leaves too few nodes for its replicas.
func (s *Session) checkPlacement(r *catalog.Relation, before txn.Rule) error {
	rule := r.Placement()
	if rule == before {
		return nil
	}
	regions := s.view.Catalog().DB().Regions()
	for _, named := range append(catalog.Regions(rule.Regions), rule.LeaderRegion) {
		if named != "" && !slices.Contains(regions, named) {
			return pgerr.New(pgerr.InvalidParameterValue, "no node is in region %q", named).WithHint("Start nodes with --locality region=NAME.")
		}
	}
	if rule.LeaderRegion != "" && !rule.Admits(rule.LeaderRegion) {
		return pgerr.New(pgerr.InvalidParameterValue, "leader_region %q is not one of the table's regions", rule.LeaderRegion)
	}
	// A small cluster holds as many replicas as it can, but a region must not quietly cost a table any.
	wanted := min(rule.Voters(), len(regions))
	if admitted := len(slices.DeleteFunc(regions, func(region string) bool { return !rule.Admits(region) })); admitted < wanted {
		return pgerr.New(pgerr.InvalidParameterValue, "%d replicas need as many nodes in the table's regions, and there are %d", rule.Voters(), admitted).
			WithHint("Add nodes or regions, or set replicas.")
	}
	return nil
}
