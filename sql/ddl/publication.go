package ddl

import (
	"cmp"
	"context"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/ddl/option"
	"github.com/spandreldb/spandrel/sql/deparse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/txn"
)

var publishedEvents = map[string]catalog.Event{"insert": catalog.OnInsert, "update": catalog.OnUpdate, "delete": catalog.OnDelete, "truncate": catalog.OnTruncate}

func (s *Session) needSuperuser(action string) error {
	if !s.view.IsSuperuser(s.view.User()) {
		return pgerr.New(pgerr.InsufficientPrivilege, "must be superuser to %s", action)
	}
	return nil
}

// databaseHeader returns the header of a new object that is in the database, and in no schema.
func (s *Session) databaseHeader(ctx context.Context, space catalog.Space, noun, name string) (catalog.Header, error) {
	h := catalog.Header{Name: name, Parent: s.view.Database().OID, Owner: s.view.User()}
	if err := s.reserveInDatabase(ctx, space, noun, name); err != nil {
		return h, err
	}
	err := s.newOIDs(ctx, &h.OID)
	return h, err
}

func (s *Session) reserveInDatabase(ctx context.Context, space catalog.Space, noun, name string) error {
	taken, err := s.view.Reserve(ctx, space, s.view.Database().OID, name)
	if err == nil && taken != 0 {
		return pgerr.New(pgerr.DuplicateObject, "%s %q already exists", noun, name)
	}
	return err
}

func (s *Session) createPublication(ctx context.Context, n *pg.CreatePublicationStmt) (err error) {
	if err := s.view.Check(s.view.Database(), catalog.Create); err != nil {
		return err
	}
	if err := s.needSuperuser("create FOR ALL TABLES publication"); err != nil && n.ForAllTables {
		return err
	}
	p := &catalog.Publication{AllTables: n.ForAllTables, Events: catalog.OnInsert | catalog.OnUpdate | catalog.OnDelete | catalog.OnTruncate}
	if p.Header, err = s.databaseHeader(ctx, catalog.Publications, p.Noun(), n.Pubname); err != nil {
		return err
	}
	if err := setPublicationOptions(p, n.Options); err != nil {
		return err
	}
	if err := s.addPublished(ctx, p, n.Pubobjects); err != nil {
		return err
	}
	return s.view.Put(ctx, p)
}

func (s *Session) alterPublication(ctx context.Context, n *pg.AlterPublicationStmt) error {
	ref, err := s.address(ctx, pg.ObjectType_OBJECT_PUBLICATION, pg.MakeStrNode(n.Pubname), txn.ShareUpdateExclusive)
	if err != nil {
		return err
	}
	return update(ctx, s, catalog.Get[*catalog.Publication](s.view.Snapshot, ref.OID), func(p *catalog.Publication) error {
		switch {
		case n.Options != nil:
			if err := setPublicationOptions(p, n.Options); err != nil {
				return err
			}
			return s.checkPublished(p)
		case p.AllTables:
			return pgerr.New(pgerr.ObjectNotInPrerequisiteState, "publication %q is defined as FOR ALL TABLES", p.Name).
				WithDetail("Tables and schemas cannot be added to or dropped from FOR ALL TABLES publications.")
		case n.Action == pg.AlterPublicationAction_AP_DropObjects:
			return s.dropPublished(p, n.Pubobjects)
		case n.Action == pg.AlterPublicationAction_AP_SetObjects:
			p.Tables, p.Schemas = nil, nil
		}
		return s.addPublished(ctx, p, n.Pubobjects)
	})
}

func setPublicationOptions(p *catalog.Publication, nodes []*pg.Node) error {
	options, err := option.ByName(nodes)
	if err != nil {
		return err
	}
	for name, opt := range options {
		switch name {
		case "publish_via_partition_root":
			if p.ViaRoot, err = option.Bool(opt); err != nil {
				return err
			}
		case "publish":
			p.Events = 0
			for word := range strings.FieldsFuncSeq(strings.ToLower(option.Text(opt)), func(r rune) bool { return r == ',' || r == ' ' }) {
				if p.Events |= publishedEvents[word]; publishedEvents[word] == 0 {
					return pgerr.New(pgerr.SyntaxError, "unrecognized value for publication option %q: %q", name, word)
				}
			}
		default:
			return pgerr.New(pgerr.SyntaxError, "unrecognized publication parameter: %q", name)
		}
	}
	return nil
}

func (s *Session) publishedSchema(spec *pg.PublicationObjSpec) (*catalog.Schema, error) {
	if spec.Pubobjtype != pg.PublicationObjSpecType_PUBLICATIONOBJ_TABLES_IN_CUR_SCHEMA {
		return s.view.Schema(spec.Name)
	}
	if path := s.view.SearchPath(false); len(path) > 0 {
		return path[0], nil
	}
	return nil, pgerr.New(pgerr.InvalidSchemaName, "no schema has been selected for CURRENT_SCHEMA")
}

func (s *Session) addPublished(ctx context.Context, p *catalog.Publication, nodes []*pg.Node) error {
	before := *p
	for _, node := range nodes {
		var err error
		if spec := node.GetPublicationObjSpec(); spec.Pubtable != nil {
			err = s.addPublishedTable(ctx, p, &before, spec.Pubtable)
		} else {
			err = s.addPublishedSchema(ctx, p, &before, spec)
		}
		if err != nil {
			return err
		}
	}
	return s.checkPublished(p)
}

func (s *Session) addPublishedSchema(ctx context.Context, p, before *catalog.Publication, spec *pg.PublicationObjSpec) error {
	schema, err := s.publishedSchema(spec)
	switch err = cmp.Or(err, s.needSuperuser("publish the tables of a schema")); {
	case err != nil:
		return err
	case schema.Parent == 0 || schema.TempNode != 0:
		return pgerr.New(pgerr.InvalidParameterValue, "cannot add schema %q to publication", schema.Name).
			WithDetail("This operation is not supported for system and temporary schemas.")
	case before.Schema(schema.OID) != nil:
		return pgerr.New(pgerr.DuplicateObject, "schema %q is already member of publication %q", schema.Name, p.Name)
	case p.Schema(schema.OID) != nil:
		return nil
	}
	entry := &catalog.PublishedSchema{Schema: schema.OID}
	p.Schemas = append(p.Schemas, entry)
	return s.newOIDs(ctx, &entry.OID)
}

func (s *Session) addPublishedTable(ctx context.Context, p, before *catalog.Publication, n *pg.PublicationTable) error {
	r, err := s.lockRelation(ctx, n.Relation, txn.ShareUpdateExclusive, func(r *catalog.Relation) error { return s.view.CheckOwner(r) })
	if err != nil {
		return err
	}
	switch listed := p.Table(r.OID); {
	case !r.Publishable():
		return pgerr.New(pgerr.InvalidParameterValue, "cannot add relation %q to publication", r.Name).
			WithDetail("Only tables that are neither temporary, unlogged nor the system's can be published.")
	case before.Table(r.OID) != nil:
		return pgerr.New(pgerr.DuplicateObject, "relation %q is already member of publication %q", r.Name, p.Name)
	case listed == nil:
	case listed.Filter != nil || listed.Columns != nil || n.WhereClause != nil || n.Columns != nil:
		return pgerr.New(pgerr.DuplicateObject, "conflicting or redundant WHERE clauses or column lists for table %q", r.Name)
	default:
		return nil
	}
	entry := &catalog.PublishedTable{Table: r.OID}
	for _, name := range catalog.Strings(n.Columns) {
		switch c := r.Column(name); {
		case slices.Contains(catalog.SystemColumns, name), c != nil && c.Generated:
			return pgerr.New(pgerr.InvalidColumnReference, "cannot use system or generated column %q in publication column list", name)
		case c == nil:
			return catalog.UndefinedColumn(r, name)
		case slices.Contains(entry.Columns, c.Num):
			return pgerr.New(pgerr.DuplicateObject, "duplicate column %q in publication column list", name)
		default:
			entry.Columns = append(entry.Columns, c.Num)
		}
	}
	if slices.Sort(entry.Columns); n.WhereClause != nil {
		if entry.Filter, err = s.rowFilter(ctx, r, n.WhereClause); err != nil {
			return err
		}
	}
	p.Tables = append(p.Tables, entry)
	return s.newOIDs(ctx, &entry.OID)
}

// rowFilter admits only what means the same for as long as a stream may have to evaluate it.
func (s *Session) rowFilter(ctx context.Context, r *catalog.Relation, node *pg.Node) (*catalog.Expr, error) {
	bound, err := s.sql.Expr(ctx, node, deparse.Condition(deparse.RowFilter, r))
	if err != nil {
		return nil, err
	}
	filter := bound.Store()
	defined := func(use catalog.Ref) bool {
		return use.OID != r.OID || use.Column != 0 && r.Columns[use.Column-1].TypeOID >= catalog.FirstUserOID
	}
	if !bound.Immutable() || bound.UsesWholeRow() || slices.ContainsFunc(filter.Uses, defined) {
		return nil, pgerr.New(pgerr.FeatureNotSupported, "invalid publication WHERE expression").
			WithDetail("Only columns, constants, built-in types and immutable built-in functions are allowed.")
	}
	return filter, nil
}

func (s *Session) checkPublished(p *catalog.Publication) error {
	for _, t := range p.Tables {
		switch r := s.view.RelationByOID(t.Table); {
		case r == nil:
			return txn.ErrSerialization
		case t.Columns != nil && len(p.Schemas) > 0:
			return pgerr.New(pgerr.InvalidParameterValue, "cannot use column list for relation %q in publication %q", r.Name, p.Name).
				WithDetail("Column lists cannot be specified in publications containing FOR TABLES IN SCHEMA elements.")
		case r.Partitioning != nil && !p.ViaRoot && (t.Columns != nil || t.Filter != nil):
			return pgerr.New(pgerr.InvalidParameterValue, "cannot use a column list or WHERE clause for relation %q in publication %q", r.Name, p.Name).
				WithDetail("They cannot be used for a partitioned table when publish_via_partition_root is false.")
		}
	}
	return nil
}

func (s *Session) dropPublished(p *catalog.Publication, nodes []*pg.Node) error {
	before := *p
	p.Tables, p.Schemas = slices.Clone(p.Tables), slices.Clone(p.Schemas)
	for _, node := range nodes {
		spec := node.GetPublicationObjSpec()
		if spec.Pubtable == nil {
			schema, err := s.publishedSchema(spec)
			if err != nil {
				return err
			}
			if before.Schema(schema.OID) == nil {
				return pgerr.New(pgerr.UndefinedObject, "tables from schema %q are not part of the publication", schema.Name)
			}
			p.Schemas = slices.DeleteFunc(p.Schemas, func(entry *catalog.PublishedSchema) bool { return entry.Schema == schema.OID })
			continue
		}
		name, err := s.view.RangeName(spec.Pubtable.Relation)
		if err != nil {
			return err
		}
		oid, err := s.view.Find(catalog.Relations, name)
		switch {
		case err != nil:
			return err
		case oid == 0:
			return catalog.UndefinedRelation(name)
		case spec.Pubtable.Columns != nil || spec.Pubtable.WhereClause != nil:
			return pgerr.New(pgerr.SyntaxError, "cannot use a column list or WHERE clause when removing a table from a publication")
		case before.Table(oid) == nil:
			return pgerr.New(pgerr.UndefinedObject, "relation %q is not part of the publication", name.Name)
		}
		p.Tables = slices.DeleteFunc(p.Tables, func(entry *catalog.PublishedTable) bool { return entry.Table == oid })
	}
	return nil
}

// checkUnlisted refuses to make a table unlogged that a publication names, as its changes would stop coming.
func (s *Session) checkUnlisted(r *catalog.Relation) error {
	if slices.ContainsFunc(s.view.Publications(s.view.Database().OID), func(p *catalog.Publication) bool { return p.Table(r.OID) != nil }) {
		return pgerr.New(pgerr.ObjectNotInPrerequisiteState, "cannot change table %q to unlogged because it is part of a publication", r.Name)
	}
	return nil
}
