package sysview

import (
	"fmt"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/types"
)

// standardTypeSources declares the views of information_schema that describe types. The
// arguments declare the groups of columns that all descriptions of a type share.
func standardTypeSources(described, identified string) []source {
	perComposite := func(add func(*output, *catalog.Relation)) func(*output) {
		return perRelation(func(o *output, r *catalog.Relation) {
			if r.Kind == catalog.KindComposite && o.knows(r) {
				add(o, r)
			}
		})
	}
	const claim = "is_supported varchar, is_verified_by varchar, comments varchar"
	return []source{
		{name: "information_schema_catalog_name", columns: "catalog_name", rows: func(o *output) { o.add(text(o.view.Database().Name)) }},
		// Spandrel makes no claim to any part of the standard.
		{oid: 13001, name: "sql_features", columns: "feature_id varchar, feature_name varchar, sub_feature_id varchar, sub_feature_name varchar, " + claim},
		{oid: 13002, name: "sql_parts", columns: "feature_id varchar, feature_name varchar, " + claim},
		{oid: 13003, name: "sql_implementation_info", rows: func(o *output) { o.add(text("17"), text("DBMS NAME"), text("PostgreSQL")) },
			columns: "implementation_info_id varchar, implementation_info_name varchar, integer_value int4 = null, character_value varchar, comments varchar = null"},
		{oid: 13004, name: "sql_sizing", rows: func(o *output) { o.add(integer(10005), text("MAXIMUM IDENTIFIER LENGTH"), integer(types.Name.Len-1)) },
			columns: "sizing_id int4, sizing_name varchar, supported_value int4, comments varchar = null"},
		{name: "character_sets", columns: triple("character_set") + ", character_repertoire, form_of_use, " + triple("default_collate"), rows: func(o *output) {
			o.put(fields{"character_set_name": text("UTF8"), "character_repertoire": text("UCS"), "form_of_use": text("UTF8"), "default_collate_catalog": text(o.view.Database().Name)})
		}},
		{name: "collations", columns: triple("collation") + ", pad_attribute varchar", rows: func(o *output) {
			for _, c := range types.Collations() {
				o.put(o.named("collation", catalog.PgCatalog, c.Name), fields{"pad_attribute": text("NO PAD")})
			}
		}},
		{name: "user_defined_types", columns: triple("user_defined_type") + ", user_defined_type_category varchar, is_instantiable varchar",
			rows: perComposite(func(o *output, r *catalog.Relation) {
				o.put(o.named("user_defined_type", r.Parent, r.Name), fields{"user_defined_type_category": text("STRUCTURED"), "is_instantiable": yesNo(true)})
			})},
		{name: "attributes", rows: perComposite(func(o *output, r *catalog.Relation) {
			for _, c := range r.LiveColumns() {
				o.put(o.named("udt", r.Parent, r.Name), o.typeFields("attribute_udt", c.Type, c.Typmod), o.collationFields(c.Collation), fields{
					"attribute_name": text(c.Name), "ordinal_position": integer(c.Num), "is_nullable": yesNo(true),
					"dtd_identifier": decimal(int64(c.Num)), "is_derived_reference_attribute": yesNo(false),
				})
			}
		}), columns: triple("udt") + ", attribute_name, ordinal_position int4, attribute_default varchar, is_nullable varchar, " + described +
			triple("attribute_udt") + ", " + identified + ", is_derived_reference_attribute varchar"},
		{name: "element_types", rows: elementTypes,
			columns: triple("object") + ", object_type varchar, collection_type_identifier, " + described + triple("udt") + ", " + identified},
		{name: "domain_constraints", rows: perDomainCheck(func(o *output, t *catalog.Type, _ *catalog.Constraint, name fields) {
			o.put(name, o.named("domain", t.Parent, t.Name), fields{"is_deferrable": yesNo(false), "initially_deferred": yesNo(false)})
		}), columns: triple("constraint", "domain") + ", is_deferrable varchar, initially_deferred varchar"},
		{name: "domain_udt_usage", columns: triple("udt", "domain"), rows: func(o *output) {
			for _, t := range o.types() {
				if t.Kind == catalog.Domain && o.knows(t) {
					o.put(o.named("domain", t.Parent, t.Name), o.bareType("udt", t.BaseOID))
				}
			}
		}},
	}
}

func perDomainCheck(add func(*output, *catalog.Type, *catalog.Constraint, fields)) func(*output) {
	return func(o *output) {
		for _, t := range o.types() {
			for _, c := range choose(o.knows(t), t.Checks, nil) {
				add(o, t, c, o.named("constraint", t.Parent, c.Name))
			}
		}
	}
}

// elementTypes describes the elements of the arrays that columns, domains and routines have.
func elementTypes(o *output) {
	put := func(object fields, kind string, place int, id catalog.OID) {
		if t := o.view.TypeByOID(id); t != nil && t.Elem != nil {
			o.put(object, o.bareType("udt", t.Elem.OID), fields{
				"object_type": text(kind), "collection_type_identifier": decimal(int64(place)), "dtd_identifier": text(fmt.Sprint("a", place)),
			})
		}
	}
	for _, object := range o.objects() {
		if !o.knows(object) {
			continue
		}
		name := o.named("object", object.Head().Parent, object.Head().Name)
		switch object := object.(type) {
		case *catalog.Relation:
			for _, c := range object.LiveColumns() {
				put(name, choose(object.Kind == catalog.KindComposite, "USER-DEFINED TYPE", "TABLE"), c.Num, c.TypeOID)
			}
		case *catalog.Type:
			put(name, "DOMAIN", 1, object.BaseOID)
		case *catalog.Function:
			name["object_name"] = text(specificName(object))
			for i, p := range append([]catalog.Param{{Type: object.Result}}, object.Params...) {
				put(name, "ROUTINE", i, p.Type)
			}
		}
	}
}
