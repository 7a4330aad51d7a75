package types

// The built-in types.
var (
	Bool    = define(Type{OID: 16, Name: "bool", sqlName: "boolean", Category: 'B', Preferred: true, Len: 1, codec: boolCodec}, 1000)
	Int2    = define(Type{OID: 21, Name: "int2", sqlName: "smallint", Category: 'N', Len: 2, codec: intCodec}, 1005)
	Int4    = define(Type{OID: 23, Name: "int4", sqlName: "integer", Category: 'N', Len: 4, codec: intCodec}, 1007)
	Int8    = define(Type{OID: 20, Name: "int8", sqlName: "bigint", Category: 'N', Len: 8, codec: intCodec}, 1016)
	Float4  = define(Type{OID: 700, Name: "float4", sqlName: "real", Category: 'N', Len: 4, codec: floatCodec}, 1021)
	Float8  = define(Type{OID: 701, Name: "float8", sqlName: "double precision", Category: 'N', Preferred: true, Len: 8, codec: floatCodec}, 1022)
	Numeric = define(Type{OID: 1700, Name: "numeric", Category: 'N', Len: -1, codec: numericCodec}, 1231)
	Money   = define(Type{OID: 790, Name: "money", Category: 'N', Len: 8, codec: moneyCodec}, 791)

	Text    = define(Type{OID: 25, Name: "text", Category: 'S', Preferred: true, Len: -1, Collation: DefaultCollation, codec: textCodec}, 1009)
	Varchar = define(Type{OID: 1043, Name: "varchar", sqlName: "character varying", Category: 'S', Len: -1, Collation: DefaultCollation, codec: varcharCodec}, 1015)
	// BPChar is character(n), and Char the one-byte "char" of the catalogs, held by NewInt.
	BPChar = define(Type{OID: 1042, Name: "bpchar", sqlName: "character", Category: 'S', Len: -1, Collation: DefaultCollation, codec: bpcharCodec}, 1014)
	Char   = define(Type{OID: 18, Name: "char", sqlName: `"char"`, Category: 'Z', Len: 1, codec: charCodec}, 1002)
	Name   = define(Type{OID: 19, Name: "name", Category: 'S', Len: 64, Collation: CCollation, codec: nameCodec}, 1003)
	Bytea  = define(Type{OID: 17, Name: "bytea", Category: 'U', Len: -1, codec: byteaCodec}, 1001)
	Bit    = define(Type{OID: 1560, Name: "bit", Category: 'V', Len: -1, codec: bitCodec}, 1561)
	Varbit = define(Type{OID: 1562, Name: "varbit", sqlName: "bit varying", Category: 'V', Preferred: true, Len: -1, codec: bitCodec}, 1563)

	Date        = define(Type{OID: 1082, Name: "date", Category: 'D', Len: 4, codec: dateCodec}, 1182)
	Time        = define(Type{OID: 1083, Name: "time", sqlName: "time without time zone", Category: 'D', Len: 8, codec: timeCodec}, 1183)
	TimeTZ      = define(Type{OID: 1266, Name: "timetz", sqlName: "time with time zone", Category: 'D', Len: 12, codec: timeTZCodec}, 1270)
	Timestamp   = define(Type{OID: 1114, Name: "timestamp", sqlName: "timestamp without time zone", Category: 'D', Len: 8, codec: timestampCodec}, 1115)
	TimestampTZ = define(Type{OID: 1184, Name: "timestamptz", sqlName: "timestamp with time zone", Category: 'D', Preferred: true, Len: 8, codec: timestampTZCodec}, 1185)
	Interval    = define(Type{OID: 1186, Name: "interval", Category: 'T', Preferred: true, Len: 16, codec: intervalCodec}, 1187)

	UUID     = define(Type{OID: 2950, Name: "uuid", Category: 'U', Len: 16, codec: uuidCodec}, 2951)
	JSON     = define(Type{OID: 114, Name: "json", Category: 'U', Len: -1, codec: jsonCodec}, 199)
	JSONB    = define(Type{OID: 3802, Name: "jsonb", Category: 'U', Len: -1, codec: jsonbCodec}, 3807)
	JSONPath = define(Type{OID: 4072, Name: "jsonpath", Category: 'U', Len: -1, codec: jsonPathCodec}, 4073)
	Inet     = define(Type{OID: 869, Name: "inet", Category: 'I', Preferred: true, Len: -1, codec: inetCodec}, 1041)
	CIDR     = define(Type{OID: 650, Name: "cidr", Category: 'I', Len: -1, codec: inetCodec}, 651)
	MACAddr  = define(Type{OID: 829, Name: "macaddr", Category: 'U', Len: 6, codec: macCodec}, 1040)
	MACAddr8 = define(Type{OID: 774, Name: "macaddr8", Category: 'U', Len: 8, codec: macCodec}, 775)

	TSVector      = define(Type{OID: 3614, Name: "tsvector", Category: 'U', Len: -1, codec: tsVectorCodec}, 3643)
	TSQuery       = define(Type{OID: 3615, Name: "tsquery", Category: 'U', Len: -1, codec: tsQueryCodec}, 3645)
	RegConfig     = define(Type{OID: 3734, Name: "regconfig", Category: 'N', Len: 4, codec: regConfigCodec}, 3735)
	RegDictionary = define(Type{OID: 3769, Name: "regdictionary", Category: 'N', Len: 4, codec: regDictionaryCodec}, 3770)

	// Oid is the type oid.
	Oid          = define(Type{OID: 26, Name: "oid", Category: 'N', Preferred: true, Len: 4, codec: oidCodec}, 1028)
	RegProc      = defineReg(24, "regproc", 1008)
	RegProcedure = defineReg(2202, "regprocedure", 2207)
	RegOper      = defineReg(2203, "regoper", 2208)
	RegOperator  = defineReg(2204, "regoperator", 2209)
	RegClass     = defineReg(2205, "regclass", 2210)
	RegType      = defineReg(2206, "regtype", 2211)
	RegNamespace = defineReg(4089, "regnamespace", 4090)
	RegRole      = defineReg(4096, "regrole", 4097)
	RegCollation = defineReg(4191, "regcollation", 4192)

	// These appear in the columns of pg_catalog. The vectors are arrays that start at 0.
	XID        = define(Type{OID: 28, Name: "xid", Category: 'U', Len: 4, codec: oidCodec}, 1011)
	ACLItem    = define(Type{OID: 1033, Name: "aclitem", Category: 'U', Len: 16, codec: aclItemCodec}, 1034)
	NodeTree   = define(Type{OID: 194, Name: "pg_node_tree", Category: 'Z', Len: -1, Collation: DefaultCollation, codec: textCodec}, 0)
	Int2Vector = define(Type{OID: 22, Name: "int2vector", Category: 'A', Len: -1, Elem: Int2, codec: vectorCodec}, 1006)
	OidVector  = define(Type{OID: 30, Name: "oidvector", Category: 'A', Len: -1, Elem: Oid, codec: vectorCodec}, 1013)
	RefCursor  = define(Type{OID: 1790, Name: "refcursor", Category: 'U', Len: -1, codec: textCodec}, 2201)
)

// The pseudo-types.
var (
	// Unknown is the type of a string literal, a NULL or a parameter until its context gives it one.
	Unknown = define(Type{OID: 705, Name: "unknown", Kind: 'p', Category: 'X', Len: -2, codec: textCodec}, 0)
	Record  = define(Type{OID: 2249, Name: "record", Kind: 'p', Category: 'P', Len: -1, codec: recordCodec}, 2287)
	CString = define(Type{OID: 2275, Name: "cstring", Kind: 'p', Category: 'P', Len: -2, codec: textCodec}, 1263)
	// Void has one value, the empty text.
	Void = define(Type{OID: 2278, Name: "void", Kind: 'p', Category: 'P', Len: 4, codec: textCodec}, 0)

	Trigger                 = definePseudo(2279, "trigger")
	Internal                = definePseudo(2281, "internal")
	Any                     = definePseudo(2276, "any")
	AnyElement              = definePseudo(2283, "anyelement")
	AnyArray                = definePseudo(2277, "anyarray")
	AnyNonArray             = definePseudo(2776, "anynonarray")
	AnyEnum                 = definePseudo(3500, "anyenum")
	AnyRange                = definePseudo(3831, "anyrange")
	AnyMultirange           = definePseudo(4537, "anymultirange")
	AnyCompatible           = definePseudo(5077, "anycompatible")
	AnyCompatibleArray      = definePseudo(5078, "anycompatiblearray")
	AnyCompatibleNonArray   = definePseudo(5079, "anycompatiblenonarray")
	AnyCompatibleRange      = definePseudo(5080, "anycompatiblerange")
	AnyCompatibleMultirange = definePseudo(4538, "anycompatiblemultirange")
)

var (
	all    []*Type
	byOID  = map[OID]*Type{}
	byName = map[string]*Type{}
)

// All returns the built-in types, arrays included.
func All() []*Type { return all }

// ByOID returns a built-in type, or nil.
func ByOID(oid OID) *Type { return byOID[oid] }

// ByName returns the built-in type with this name in pg_type, or nil.
func ByName(name string) *Type { return byName[name] }

func register(t *Type) *Type {
	all, byOID[t.OID], byName[t.Name] = append(all, t), t, t
	if t.Array != nil {
		register(t.Array)
	}
	return t
}

func define(t Type, array OID) *Type {
	if t.Kind == 0 {
		t.Kind = KindBase
	}
	return register(t.withArray(array))
}

func defineReg(oid OID, name string, array OID) *Type {
	return define(Type{OID: oid, Name: name, Category: 'N', Len: 4, codec: regCodec}, array)
}

func definePseudo(oid OID, name string) *Type {
	return define(Type{OID: oid, Name: name, Kind: 'p', Category: 'P', Len: -1, codec: pseudoCodec}, 0)
}
