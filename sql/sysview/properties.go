package sysview

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/deparse"
	"github.com/spandreldb/spandrel/sql/types"
)

// methodProperties lists what is true of each kind of index, of its indexes and of their columns.
var methodProperties = map[string]string{
	"btree": "can_order can_unique can_multi_col can_include clusterable index_scan bitmap_scan backward_scan orderable returnable search_array search_nulls",
	"hash":  "index_scan bitmap_scan backward_scan",
	"gin":   "can_multi_col bitmap_scan",
}

// property answers for a method, or is NULL if the name is not one of those that can be asked.
func property(method string, name types.Value, known string) types.Value {
	asked := strings.ToLower(name.Text())
	return when(slices.Contains(strings.Fields(known), asked), boolean(slices.Contains(strings.Fields(methodProperties[method]), asked)))
}

func indexColumnProperty(c call) types.Value {
	_, x := c.view.IndexByOID(c.args[0].OID())
	place := int(c.args[1].Int()) - 1
	if x == nil || place < 0 || place >= len(x.Keys) {
		return null
	}
	key := x.Keys[place]
	if is, ok := map[string]bool{"asc": !key.Desc, "desc": key.Desc, "nulls_first": key.NullsFirst, "nulls_last": !key.NullsFirst}[strings.ToLower(c.args[2].Text())]; ok {
		return boolean(is && x.Method == "btree")
	}
	return property(x.Method, c.args[2], "orderable distance_orderable returnable search_array search_nulls")
}

func declareIndexProperties(d declarer) {
	d.lookup("pg_index_column_has_property(regclass, int4, text) bool", indexColumnProperty)
	d.lookup("pg_index_has_property(regclass, text) bool", func(c call) types.Value {
		if _, x := c.view.IndexByOID(c.args[0].OID()); x != nil {
			return property(x.Method, c.args[1], "clusterable index_scan bitmap_scan backward_scan")
		}
		return null
	})
	d.lookup("pg_indexam_has_property(oid, text) bool", func(c call) types.Value {
		for method, id := range accessMethods {
			if id == c.args[0].OID() && method != "heap" {
				return property(method, c.args[1], "can_order can_unique can_multi_col can_exclude can_include")
			}
		}
		return null
	})
	d.lookup("pg_get_replica_identity_index(regclass) regclass", func(c call) types.Value {
		r := cmp.Or(c.view.RelationByOID(c.args[0].OID()), &catalog.Relation{})
		if x := r.IdentityIndex(); x != nil {
			return oid(x.OID)
		}
		return null
	})
}

// declareTypeProperties declares the functions that information_schema is written with in PostgreSQL, and that tools borrow.
func declareTypeProperties(d declarer) {
	for _, f := range [][3]string{
		{"char_max_length", "character_maximum_length", "int4"}, {"char_octet_length", "character_octet_length", "int4"},
		{"numeric_precision", "numeric_precision", "int4"}, {"numeric_precision_radix", "numeric_precision_radix", "int4"},
		{"numeric_scale", "numeric_scale", "int4"}, {"datetime_precision", "datetime_precision", "int4"}, {"interval_type", "interval_type", "text"},
	} {
		d.lookup("information_schema._pg_"+f[0]+"(oid, int4) "+f[2], func(c call) types.Value {
			if t := c.view.TypeByOID(c.args[0].OID()); t != nil {
				return c.typeFields("udt", t, int32(c.args[1].Int()))[f[1]]
			}
			return null
		})
	}
	// The arguments are rows of pg_attribute and pg_type.
	underDomain := func(ofDomain, ofColumn string) func(call) types.Value {
		return func(c call) types.Value {
			field := func(arg int, name string) types.Value {
				row := c.args[arg].Record()
				if i := slices.IndexFunc(row.Type.Fields, func(f types.Field) bool { return f.Name == name }); i >= 0 {
					return row.Fields[i]
				}
				return null
			}
			return choose(field(1, "typtype").Int() == int64(catalog.Domain), field(1, ofDomain), field(0, ofColumn))
		}
	}
	d.lookup("information_schema._pg_truetypid(record, record) oid", underDomain("typbasetype", "atttypid"))
	d.lookup("information_schema._pg_truetypmod(record, record) int4", underDomain("typtypmod", "atttypmod"))
	d.lookup("information_schema._pg_index_position(oid, int2) int4", func(c call) types.Value {
		_, x := c.view.IndexByOID(c.args[0].OID())
		place := slices.Index(each(cmp.Or(x, &catalog.Index{}).Keys, keyColumn), int(c.args[1].Int()))
		return when(place >= 0, integer(place+1))
	})
	d.lookup("pg_basetype(regtype) regtype", func(c call) types.Value {
		if t := c.view.TypeByOID(c.args[0].OID()); t != nil {
			return oid(t.Base().OID)
		}
		return null
	})
}

func declareObjectProperties(d declarer) {
	d.lookup("pg_describe_object(oid, oid, int4) text", func(c call) types.Value {
		if c.view.Object(c.args[1].OID()) == nil {
			return null
		}
		return text(c.view.Describe(catalog.Ref{OID: c.args[1].OID(), Column: int(c.args[2].Int())}))
	})
	d.set("pg_identify_object(classid oid, objid oid, objsubid int4) setof (type text, schema text, name text, identity text) stable", identifyObject)
	d.lookup("pg_relation_filenode(regclass) oid", func(c call) types.Value {
		r, x := c.view.IndexByOID(c.args[0].OID())
		if x != nil {
			return when(x.Storage != 0, integer(x.Storage))
		}
		r = cmp.Or(r, c.view.RelationByOID(c.args[0].OID()), &catalog.Relation{})
		return when(r.Storage != 0, integer(r.Storage))
	})
	d.function("pg_get_function_arg_default(oid, int4) text stable", func(c call) (types.Value, error) {
		f, place := c.function(c.args[0].OID()), int(c.args[1].Int())-1
		if f == nil || place < 0 || place >= len(f.Params) {
			return null, nil
		}
		describer, p := c.describer(c.ctx, nil, false), f.Params[place]
		return optional(describer.expr(p.Default, deparse.ParamPlace(c.view.TypeByOID(p.Type)))), describer.err
	})
	d.function("pg_get_partition_constraintdef(oid) text stable", func(c call) (types.Value, error) {
		r := c.view.RelationByOID(c.args[0].OID())
		if r == nil || r.Partition == nil {
			return null, nil
		}
		describer := c.describer(c.ctx, r, false)
		return optional(describer.partitionConstraint()), describer.err
	})
}

// partitionConstraint prints the condition that the rows of a partition meet.
func (d *describer) partitionConstraint() string {
	var conditions []string
	for _, r := range slices.Backward(d.view.Lineage(d.table)) {
		if r.Partition == nil {
			continue
		}
		parent := d.view.RelationByOID(r.Partition.Of)
		if !r.Partition.Default {
			conditions = append(conditions, d.boundConditions(parent, r.Partition)...)
			continue
		}
		var others []string
		for _, sibling := range d.view.Partitions(parent.OID) {
			if sibling != r {
				others = append(others, "("+strings.Join(d.boundConditions(parent, sibling.Partition), " AND ")+")")
			}
		}
		if others != nil {
			conditions = append(conditions, "NOT ("+strings.Join(others, " OR ")+")")
		}
	}
	if conditions == nil {
		return ""
	}
	return d.condition(deparse.Check, &catalog.Expr{SQL: strings.Join(conditions, " AND ")})
}

// boundConditions returns, as stored SQL, what a list or a range requires. A hash has no such form.
func (d *describer) boundConditions(parent *catalog.Relation, p *catalog.Partition) (conditions []string) {
	keys := parent.Partitioning.Keys
	name := func(i int) string {
		if keys[i].Expr != nil {
			return "(" + keys[i].Expr.SQL + ")"
		}
		return columnList(parent, []int{keys[i].Column})
	}
	constant := func(i int, b catalog.Bound) string {
		value, err := keys[i].Type.Load(b.Value)
		d.err = cmp.Or(d.err, err)
		return deparse.Literal(keys[i].Type.Text(types.NewEnv(), value))
	}
	if p.In != nil {
		listed := slices.DeleteFunc(slices.Clone(p.In), func(b catalog.Bound) bool { return b.Value == nil })
		in := name(0) + " IN (" + strings.Join(each(listed, func(b catalog.Bound) string { return constant(0, b) }), ", ") + ")"
		if len(listed) < len(p.In) {
			return []string{"(" + name(0) + " IS NULL" + clause(len(listed) > 0, " OR "+in) + ")"}
		}
		return []string{name(0) + " IS NOT NULL", in}
	}
	for i := range p.From {
		conditions = append(conditions, name(i)+" IS NOT NULL")
	}
	for side, bounds := range [][]catalog.Bound{p.From, p.To} {
		var names, values []string
		operator := []string{">=", "<"}[side]
		for i, b := range bounds {
			if b.Infinite != 0 {
				operator = [][]string{{">=", ">"}, {"<", "<="}}[side][max(b.Infinite, 0)]
				break
			}
			names, values = append(names, name(i)), append(values, constant(i, b))
		}
		if names != nil {
			conditions = append(conditions, "("+strings.Join(names, ", ")+") "+operator+" ("+strings.Join(values, ", ")+")")
		}
	}
	return conditions
}
