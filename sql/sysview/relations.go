package sysview

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/deparse"
	"github.com/spandreldb/spandrel/sql/types"
)

// The OIDs of the catalogs that other rows point to.
const (
	pgType       = 1247
	pgProc       = 1255
	pgClass      = 1259
	pgAuthid     = 1260
	pgDatabase   = 1262
	pgAttrdef    = 2604
	pgConstraint = 2606
	pgNamespace  = 2615
	pgRewrite    = 2618
	pgTrigger    = 2620
	pgExtension  = 3079
	pgPolicy     = 3256
)

var accessMethods = map[string]catalog.OID{"heap": 2, "btree": 403, "hash": 405, "gist": 783, "gin": 2742, "brin": 3580, "spgist": 4000}

func relationSources() []source {
	return []source{
		{oid: pgClass, name: "pg_class", rows: perRelation(classRows), columns: `*oid oid, *relname, relnamespace oid, reltype oid, reloftype oid = 0,
			relowner oid, relam oid, relfilenode oid, reltablespace oid = 0, relpages int4 = 0, reltuples float4, relallvisible int4 = 0,
			reltoastrelid oid = 0, relhasindex bool, relisshared bool = f, relpersistence char, relkind char, relnatts int2, relchecks int2,
			relhasrules bool, relhastriggers bool, relhassubclass bool, relrowsecurity bool, relforcerowsecurity bool, relispopulated bool,
			relreplident char, relispartition bool, relrewrite oid = 0, relfrozenxid xid = 0, relminmxid xid = 0, relacl aclitem[],
			reloptions text[], relpartbound pg_node_tree`},
		{oid: 1249, name: "pg_attribute", rows: perRelation(attributeRows), columns: `*attrelid oid, attname, atttypid oid, attlen int2, attnum int2,
			attcacheoff int4 = -1, atttypmod int4, attndims int2, attbyval bool, attalign char, attstorage char, attcompression char = '',
			attnotnull bool, atthasdef bool, atthasmissing bool, attidentity char, attgenerated char, attisdropped bool, attislocal bool,
			attinhcount int2, attcollation oid, attstattarget int2, attacl aclitem[], attoptions text[], attfdwoptions text[],
			attmissingval text[] = null`},
		{oid: pgAttrdef, name: "pg_attrdef", columns: "*oid oid, *adrelid oid, adnum int2, adbin pg_node_tree", rows: perRelation(func(o *output, r *catalog.Relation) {
			for _, c := range r.Columns {
				if c.DefaultOID != 0 {
					o.add(oid(c.DefaultOID), oid(r.OID), integer(c.Num), tree(deparse.ColumnPlace(r, c).Kind, c.TypeOID, c.Default))
				}
			}
		})},
		{oid: 2610, name: "pg_index", rows: perRelation(indexRows), columns: `*indexrelid oid, *indrelid oid, indnatts int2, indnkeyatts int2,
			indisunique bool, indnullsnotdistinct bool, indisprimary bool, indisexclusion bool = f, indimmediate bool, indisclustered bool,
			indisvalid bool, indcheckxmin bool = f, indisready bool, indislive bool = t, indisreplident bool, indkey int2vector,
			indcollation oidvector, indclass oidvector, indoption int2vector, indexprs pg_node_tree, indpred pg_node_tree`},
		{oid: pgConstraint, name: "pg_constraint", rows: constraintRows, columns: `*oid oid, conname, connamespace oid, contype char,
			condeferrable bool, condeferred bool, convalidated bool, *conrelid oid, contypid oid, conindid oid, conparentid oid, confrelid oid,
			confupdtype char, confdeltype char, confmatchtype char, conislocal bool, coninhcount int2, connoinherit bool, conkey int2[],
			confkey int2[], conpfeqop oid[] = null, conppeqop oid[] = null, conffeqop oid[] = null, confdelsetcols int2[],
			conexclop oid[] = null, conbin pg_node_tree`},
		{oid: 2224, name: "pg_sequence", rows: perRelation(func(o *output, r *catalog.Relation) {
			if q := r.Sequence; q != nil {
				o.add(oid(r.OID), oid(q.TypeOID), integer(q.Start), integer(q.Increment), integer(q.Max), integer(q.Min), integer(q.Cache), boolean(q.Cycle))
			}
		}), columns: "*seqrelid oid, seqtypid oid, seqstart int8, seqincrement int8, seqmax int8, seqmin int8, seqcache int8, seqcycle bool"},
		{oid: pgRewrite, name: "pg_rewrite", rows: perRelation(func(o *output, r *catalog.Relation) {
			if r.Query != nil {
				o.add(oid(r.RuleOID), oid(r.OID), tree(deparse.Query, 0, r.Query))
			}
		}), columns: `oid oid, rulename name = _RETURN, *ev_class oid, ev_type char = 1, ev_enabled char = O, is_instead bool = t,
			ev_qual pg_node_tree = <>, ev_action pg_node_tree`},
		{oid: pgTrigger, name: "pg_trigger", rows: perRelation(triggerRows), columns: `oid oid, *tgrelid oid, tgparentid oid, tgname, tgfoid oid,
			tgtype int2, tgenabled char, tgisinternal bool, tgconstrrelid oid, tgconstrindid oid, tgconstraint oid, tgdeferrable bool,
			tginitdeferred bool, tgnargs int2, tgattr int2vector, tgargs bytea, tgqual pg_node_tree, tgoldtable, tgnewtable`},
		{oid: pgPolicy, name: "pg_policy", rows: perRelation(func(o *output, r *catalog.Relation) {
			for _, p := range r.Policies {
				o.add(oid(p.OID), text(p.Name), oid(r.OID), integer(p.Command), boolean(!p.Restrictive), array(p.Roles, oid),
					tree(deparse.Policy, 0, p.Using), tree(deparse.Policy, 0, p.WithCheck))
			}
		}), columns: "oid oid, polname, *polrelid oid, polcmd char, polpermissive bool, polroles oid[], polqual pg_node_tree, polwithcheck pg_node_tree"},
		{oid: 2611, name: "pg_inherits", rows: perRelation(func(o *output, r *catalog.Relation) {
			if r.Partition != nil {
				o.add(oid(r.OID), oid(r.Partition.Of))
			}
			for _, x := range r.Indexes {
				if x.Parent != 0 {
					o.add(oid(x.OID), oid(x.Parent))
				}
			}
		}), columns: "*inhrelid oid, inhparent oid, inhseqno int4 = 1, inhdetachpending bool = f"},
		{oid: 3350, name: "pg_partitioned_table", rows: perRelation(partitioningRows), columns: `*partrelid oid, partstrat char, partnatts int2,
			partdefid oid, partattrs int2vector, partclass oidvector, partcollation oidvector, partexprs pg_node_tree`},
		{oid: 2608, name: "pg_depend", rows: dependRows, columns: "classid oid, *objid oid, objsubid int4, refclassid oid, refobjid oid, refobjsubid int4, deptype char"},
		{oid: 2609, name: "pg_description", columns: "*objoid oid, classoid oid, objsubid int4, description text", rows: func(o *output) {
			for _, object := range o.objects() {
				for _, part := range catalog.Parts(object) {
					if *part.Comment != "" {
						class, id := o.classOf(part.Ref)
						o.add(oid(id), oid(class), integer(part.Column), text(*part.Comment))
					}
				}
			}
		}},
	}
}

// options returns a relation's storage parameters, with the present names of what they refer to.
func (o *output) options(r *catalog.Relation) []string {
	options := slices.Clip(r.Options)
	if r.InterleaveIn != 0 {
		options = append(options, "interleave_in="+o.names.Relation(r.InterleaveIn))
	}
	if r.ExpireAt != 0 {
		options = append(options, "expire_at="+r.Columns[r.ExpireAt-1].Name)
	}
	return options
}

func classRows(o *output, r *catalog.Relation) {
	stores := r.Kind == catalog.KindTable || r.Kind == catalog.KindMaterializedView
	tuples := types.NewFloat(float64(float32(choose(r.Analyzed, r.Rows, -1))))
	checks, triggers := 0, len(r.Triggers) > 0 || len(o.view.Referencing(r.OID)) > 0
	for _, c := range r.Constraints {
		// PostgreSQL enforces these by triggers, and psql looks for them only if there are any.
		triggers = triggers || c.Kind == catalog.ForeignKey || c.Deferrable
		checks += choose(c.Kind == catalog.Check, 1, 0)
	}
	identity := cmp.Or(r.ReplicaIdentity, choose[byte](stores || r.Partitioning != nil, 'd', 'n'))
	bound := null
	if r.Partition != nil {
		bound = tree("", 0, &catalog.Expr{SQL: o.partitionBound(r)})
	}
	o.add(oid(r.OID), text(r.Name), oid(r.Parent), oid(r.RowTypeOID), oid(r.Owner), oid(choose(stores, accessMethods["heap"], 0)), integer(r.Storage), tuples,
		boolean(len(r.Indexes) > 0), integer(r.Persistence), integer(r.Kind), integer(len(r.Columns)), integer(checks), boolean(r.Query != nil), boolean(triggers),
		boolean(r.Partitioning != nil && len(o.view.Partitions(r.OID)) > 0), boolean(r.RowSecurity), boolean(r.ForceRowSecurity), boolean(!r.Unpopulated),
		integer(identity), boolean(r.Partition != nil), o.acl(r.ACL), array(o.options(r), text), bound)
	no := boolean(false)
	for _, x := range r.Indexes {
		o.add(oid(x.OID), text(x.Name), oid(r.Parent), oid(0), oid(r.Owner), oid(accessMethods[x.Method]), integer(x.Storage), tuples,
			no, integer(r.Persistence), integer(choose(r.Partitioning != nil, 'I', 'i')), integer(len(x.Keys)+len(x.Include)), integer(0), no, no,
			boolean(r.Partitioning != nil), no, no, boolean(true), integer('n'), boolean(x.Parent != 0), null, array(x.Options, text), null)
	}
}

func attributeRows(o *output, r *catalog.Relation) {
	add := func(of catalog.OID, c *catalog.Column, inherited bool) {
		target := null
		if c.StatisticsTarget != nil {
			target = integer(*c.StatisticsTarget)
		}
		byValue, align, storage := physical(c.Type)
		o.add(oid(of), text(c.Name), oid(c.TypeOID), integer(c.Type.Len), integer(c.Num), integer(c.Typmod), integer(c.Dims),
			boolean(byValue), integer(align), integer(cmp.Or(c.Storage, storage)), boolean(c.NotNull), boolean(c.DefaultOID != 0), boolean(c.Missing != nil),
			integer(c.Identity), integer(choose(c.Generated, 's', 0)), boolean(c.Dropped), boolean(!inherited), integer(choose(inherited, 1, 0)),
			collationOID(c.Collated()), target, o.acl(c.ACL), array(c.Options, text), array(c.ForeignOptions, text))
	}
	for _, c := range r.Columns {
		add(r.OID, c, r.Partition != nil)
	}
	for _, x := range r.Indexes {
		for i, key := range x.Keys {
			c := catalog.Column{Name: key.Name, Num: i + 1, Type: key.Type, TypeOID: key.TypeOID, Typmod: types.NoTypmod, Collation: key.Collation}
			if key.Column != 0 {
				c.Typmod = r.Columns[key.Column-1].Typmod
			}
			add(x.OID, &c, false)
		}
		for i, num := range x.Include {
			c := r.Columns[num-1]
			add(x.OID, &catalog.Column{Name: c.Name, Num: len(x.Keys) + i + 1, Type: c.Type, TypeOID: c.TypeOID, Typmod: c.Typmod}, false)
		}
	}
}

func keyColumn(k catalog.IndexKey) int { return k.Column }

func keyExpr(k catalog.IndexKey) *catalog.Expr { return k.Expr }

func keyCollation(k catalog.IndexKey) types.Value { return collationOID(k.Order.Collation) }

func (o *output) keyClasses(method string, keys []catalog.IndexKey) types.Value {
	return vector(keys, func(k catalog.IndexKey) types.Value {
		class, err := catalog.FindOpclass(method, k.Opclass, k.Type)
		o.fail(err)
		return oid(class.OID)
	})
}

func indexRows(o *output, r *catalog.Relation) {
	for _, x := range r.Indexes {
		columns := append(each(x.Keys, keyColumn), x.Include...)
		options := vector(x.Keys, func(k catalog.IndexKey) types.Value {
			return integer(choose(k.Desc, 1, 0) | choose(k.NullsFirst, 2, 0))
		})
		o.add(oid(x.OID), oid(r.OID), integer(len(columns)), integer(len(x.Keys)), boolean(x.Unique), boolean(x.NullsNotDistinct), boolean(x.Primary),
			boolean(!x.Deferrable), boolean(x.ClusterOn), boolean(!x.Invalid && o.view.IndexComplete(r, x)), boolean(!x.Invalid), boolean(x.ReplicaIdentity), vector(columns, integer),
			vector(x.Keys, keyCollation), o.keyClasses(x.Method, x.Keys), options,
			tree(deparse.IndexExpression, 0, each(x.Keys, keyExpr)...), tree(deparse.IndexPredicate, 0, x.Predicate))
	}
}

func partitioningRows(o *output, r *catalog.Relation) {
	p := r.Partitioning
	if p == nil {
		return
	}
	var fallback catalog.OID
	for _, partition := range o.view.Partitions(r.OID) {
		if partition.Partition.Default {
			fallback = partition.OID
		}
	}
	o.add(oid(r.OID), integer(p.Strategy), integer(len(p.Keys)), oid(fallback), vector(each(p.Keys, keyColumn), integer),
		o.keyClasses("btree", p.Keys), vector(p.Keys, keyCollation), tree(deparse.PartitionKey, 0, each(p.Keys, keyExpr)...))
}

// shownConstraints lists the constraints of a table, with those that only stand for a NOT NULL or a part of a foreign key.
func (s *Session) shownConstraints(r *catalog.Relation) []*catalog.Constraint {
	all := slices.Clone(r.Constraints)
	for _, c := range r.NotNulls() {
		own := *c
		if r.Partition != nil {
			if from := s.view.RelationByOID(r.Partition.Of).Column(r.Columns[c.Columns[0]-1].Name).Required; from != nil {
				own.Parent = from.OID
			}
		}
		all = append(all, &own)
	}
	for _, c := range r.Constraints {
		for _, m := range c.Mirrors {
			all = append(all, s.mirror(c, m))
		}
	}
	return all
}

// mirror returns a foreign key as it applies to one partition of its parent table.
func (s *Session) mirror(c *catalog.Constraint, m catalog.Mirror) *catalog.Constraint {
	own, to := *c, *c.References
	parent, partition := s.view.RelationByOID(to.Table), s.view.RelationByOID(m.Table)
	to.Table, to.Columns = m.Table, each(to.Columns, func(num int) int { return partition.Column(parent.Columns[num-1].Name).Num })
	own.OID, own.Name, own.Parent, own.Triggers, own.References = m.OID, m.Name, m.Parent, m.Triggers, &to
	for _, x := range partition.Indexes {
		if slices.Contains(s.lineage(x.OID), c.Index) {
			own.Index = x.OID
		}
	}
	return &own
}

func constraintRows(o *output) {
	add := func(c *catalog.Constraint, schema, table, domain catalog.OID) {
		references, match := catalog.Reference{OnUpdate: ' ', OnDelete: ' '}, ' '
		if c.References != nil {
			references, match = *c.References, choose(c.References.MatchFull, 'f', 's')
		}
		o.add(oid(c.OID), text(c.Name), oid(schema), integer(c.Kind), boolean(c.Deferrable), boolean(c.InitiallyDeferred), boolean(!c.NotValid),
			oid(table), oid(domain), oid(c.Index), oid(choose(c.Kind == catalog.Check || c.Kind == catalog.NotNull, 0, c.Parent)), oid(references.Table),
			integer(references.OnUpdate), integer(references.OnDelete), integer(match), boolean(c.Parent == 0), integer(choose(c.Parent == 0, 0, 1)),
			boolean(c.NoInherit || c.Kind != catalog.Check && c.Kind != catalog.NotNull), array(c.Columns, integer), array(references.Columns, integer),
			array(references.SetColumns, integer), tree(deparse.Check, domain, c.Check))
	}
	for _, r := range o.relations() {
		for _, c := range o.shownConstraints(r) {
			add(c, r.Parent, r.OID, 0)
		}
		for _, t := range r.Triggers {
			if t.Constraint {
				add(&catalog.Constraint{OID: t.OID, Name: t.Name, Kind: 't', Deferrable: t.Deferrable, InitiallyDeferred: t.InitiallyDeferred}, r.Parent, r.OID, 0)
			}
		}
	}
	for _, t := range o.types() {
		for _, c := range t.Checks {
			add(c, t.Parent, 0, t.OID)
		}
	}
}

func triggerRows(o *output, r *catalog.Relation) {
	// enforced is nil for a user's trigger.
	add := func(t *catalog.Trigger, enforced *catalog.Constraint) {
		args, c := strings.Join(append(slices.Clone(t.Args), ""), "\x00"), cmp.Or(enforced, &catalog.Constraint{OID: choose(t.Constraint, t.OID, 0)})
		o.add(oid(t.OID), oid(r.OID), oid(t.Parent), text(t.Name), oid(t.Function), integer(int(t.Timing)|int(t.Events)|choose(t.ForEachRow, 1, 0)),
			integer(t.Enabled), boolean(enforced != nil), oid(t.From), oid(c.Index), oid(c.OID), boolean(t.Deferrable), boolean(t.InitiallyDeferred),
			integer(len(t.Args)), vector(t.Columns, integer), text(args), tree(deparse.TriggerWhen, 0, t.When), optional(t.OldTable), optional(t.NewTable))
	}
	internal := func(c *catalog.Constraint, place int, prefix, function string, events catalog.Event, other catalog.OID, defers bool) {
		add(&catalog.Trigger{
			OID: c.Triggers[place], Name: fmt.Sprint(prefix, c.Triggers[place]), Function: supportOID(function), Events: events, ForEachRow: true,
			Enabled: choose[byte](r.ForeignKeysOff && other != 0, 'D', 'O'), From: other, Deferrable: defers && c.Deferrable, InitiallyDeferred: defers && c.InitiallyDeferred,
		}, c)
	}
	for _, t := range r.Triggers {
		add(t, nil)
	}
	for _, c := range r.Constraints {
		if c.References != nil {
			internal(c, 2, "RI_ConstraintTrigger_c_", "RI_FKey_check_ins", catalog.OnInsert, c.References.Table, true)
			internal(c, 3, "RI_ConstraintTrigger_c_", "RI_FKey_check_upd", catalog.OnUpdate, c.References.Table, true)
		} else if len(c.Triggers) > 0 {
			internal(c, 0, choose(c.Kind == catalog.PrimaryKey, "PK", "Unique")+"_ConstraintTrigger_", "unique_key_recheck", catalog.OnInsert|catalog.OnUpdate, 0, true)
		}
	}
	for _, parent := range o.view.Lineage(r) {
		for _, child := range o.view.Referencing(parent.OID) {
			for _, c := range child.ForeignKeysTo(parent.OID) {
				applies := parent == r && c.Parent == 0
				if i := slices.IndexFunc(c.Mirrors, func(m catalog.Mirror) bool { return m.Table == r.OID }); i >= 0 {
					c, applies = o.mirror(c, c.Mirrors[i]), true
				}
				if to := c.References; applies {
					internal(c, 0, "RI_ConstraintTrigger_a_", actionFunction(to.OnDelete, "del"), catalog.OnDelete, child.OID, to.OnDelete == catalog.NoAction)
					internal(c, 1, "RI_ConstraintTrigger_a_", actionFunction(to.OnUpdate, "upd"), catalog.OnUpdate, child.OID, to.OnUpdate == catalog.NoAction)
				}
			}
		}
	}
}

func actionFunction(a catalog.Action, event string) string {
	return "RI_FKey_" + strings.ToLower(strings.ReplaceAll(actions[a], " ", "")) + "_" + event
}

// classOf returns the catalog that lists an object or a part, and its OID there. A composite type goes by its row type.
func (s *Session) classOf(ref catalog.Ref) (class, id catalog.OID) {
	object := s.view.Object(ref.OID)
	noun := catalog.PartOf(object, ref).Noun
	if class := map[string]catalog.OID{"constraint": pgConstraint, "trigger": pgTrigger, "policy": pgPolicy}[noun]; class != 0 {
		return class, ref.OID
	}
	switch o := object.(type) {
	case *catalog.Database:
		class = pgDatabase
	case *catalog.Role:
		class = pgAuthid
	case *catalog.Schema:
		class = pgNamespace
	case *catalog.Publication:
		class = publicationClass(o, ref.OID)
	case *catalog.Wrapper:
		class = pgWrapper
	case *catalog.Server:
		class = pgServer
	case *catalog.UserMapping:
		class = pgUserMapping
	case *catalog.Subscription:
		class = pgSubscription
	case *catalog.Extension:
		class = pgExtension
	case *catalog.Function:
		class = pgProc
	case *catalog.Type:
		class = pgType
	case *catalog.Relation:
		switch {
		case noun == "type":
			return pgType, o.RowTypeOID
		case ref.OID == o.RowTypeOID || ref.OID == o.ArrayOID:
			class = pgType
		case ref.OID == o.RuleOID:
			class = pgRewrite
		case noun == "" && ref.OID != o.OID:
			class = pgAttrdef
		default:
			class = pgClass
		}
	}
	return class, ref.OID
}

func dependRows(o *output) {
	row := func(class, id catalog.OID, column int, on catalog.Ref, kind rune) {
		onClass, onID := o.classOf(on)
		o.add(oid(class), oid(id), integer(column), oid(onClass), oid(onID), integer(on.Column), integer(kind))
	}
	add := func(by, on catalog.Ref, kind rune) {
		class, id := o.classOf(by)
		row(class, id, by.Column, on, kind)
	}
	ref := func(oid catalog.OID) catalog.Ref { return catalog.Ref{OID: oid} }
	for _, object := range o.objects() {
		h := object.Head()
		if h.OID < catalog.FirstUserOID {
			continue
		}
		if catalog.Get[*catalog.Schema](o.view.Snapshot, h.Parent) != nil {
			add(ref(h.OID), ref(h.Parent), 'n')
		}
		r, _ := object.(*catalog.Relation)
		typ, _ := object.(*catalog.Type)
		for _, d := range catalog.Dependencies(object) {
			switch {
			case d.On.OID == h.Extension:
				add(d.By, d.On, 'e')
			case typ != nil && d.On.OID == typ.MultirangeOID:
			case typ != nil && typ.Kind == catalog.Multirange:
				add(d.By, d.On, 'i')
			case r != nil && r.Query != nil && d.By == ref(r.OID):
				add(ref(r.RuleOID), d.On, 'n')
			case r != nil && r.Sequence != nil && r.Sequence.Identity:
				add(d.By, d.On, 'i')
			case r != nil && r.IndexConstraint(d.On.OID) != nil && d.Auto && r.IndexConstraint(d.On.OID).OID == d.By.OID:
				add(d.On, d.By, 'i')
			case r == nil || r.IndexConstraint(d.By.OID) == nil || !d.Auto:
				add(d.By, d.On, choose(d.Auto, 'a', 'n'))
			}
		}
		if t, ok := object.(*catalog.Type); ok {
			add(ref(t.ArrayOID), ref(t.OID), 'i')
			for _, c := range t.Checks {
				add(ref(c.OID), ref(t.OID), 'a')
			}
		}
		if r == nil || r.RowTypeOID == 0 {
			continue
		}
		if add(ref(r.ArrayOID), ref(r.RowTypeOID), 'i'); r.Kind == catalog.KindComposite {
			row(pgClass, r.OID, 0, ref(r.RowTypeOID), 'i')
		} else {
			add(ref(r.RowTypeOID), ref(r.OID), 'i')
		}
		if r.Query != nil {
			add(ref(r.RuleOID), ref(r.OID), 'i')
		}
		for _, c := range r.Columns {
			if c.DefaultOID != 0 {
				add(ref(c.DefaultOID), catalog.Ref{OID: r.OID, Column: c.Num}, choose(c.Generated, 'i', 'a'))
			}
		}
		for _, t := range r.Triggers {
			add(ref(t.OID), ref(r.OID), 'a')
		}
		for _, p := range r.Policies {
			add(ref(p.OID), ref(r.OID), 'a')
		}
	}
}
