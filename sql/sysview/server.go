package sysview

import (
	"maps"
	"slices"
	"strings"
	"sync"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/builtin/extension"
	"github.com/spandreldb/spandrel/sql/parse"
	"github.com/spandreldb/spandrel/sql/types"
)

// encodings are PostgreSQL's, by number. Databases are all in UTF8.
var encodings = strings.Fields(`SQL_ASCII EUC_JP EUC_CN EUC_KR EUC_TW EUC_JIS_2004 UTF8 MULE_INTERNAL LATIN1 LATIN2 LATIN3 LATIN4
	LATIN5 LATIN6 LATIN7 LATIN8 LATIN9 LATIN10 WIN1256 WIN1258 WIN866 WIN874 KOI8R WIN1251 WIN1252 ISO_8859_5 ISO_8859_6 ISO_8859_7
	ISO_8859_8 WIN1250 WIN1253 WIN1254 WIN1255 WIN1257 KOI8U SJIS BIG5 GBK UHC GB18030 JOHAB SHIFT_JIS_2004`)

var keywordKinds = map[pg.KeywordKind]struct {
	code        byte
	description string
}{
	pg.KeywordKind_UNRESERVED_KEYWORD:     {'U', "unreserved"},
	pg.KeywordKind_COL_NAME_KEYWORD:       {'C', "unreserved (cannot be function or type name)"},
	pg.KeywordKind_TYPE_FUNC_NAME_KEYWORD: {'T', "reserved (can be function or type name)"},
	pg.KeywordKind_RESERVED_KEYWORD:       {'R', "reserved"},
}

// keywords asks the grammar which of its tokens are words, and where they may stand.
var keywords = sync.OnceValues(func() (rows [][]types.Value, _ error) {
	words := each(slices.Collect(maps.Keys(pg.Token_value)), func(token string) string { return strings.ToLower(strings.TrimSuffix(token, "_P")) })
	slices.Sort(words)
	words = slices.Compact(words)
	scanned, err := pg.Scan(strings.Join(words, " "))
	if err != nil {
		return nil, err
	}
	for i, token := range scanned.Tokens {
		if kind, ok := keywordKinds[token.KeywordKind]; ok {
			labelled, err := parse.One("SELECT 1 " + words[i])
			bare := err == nil && labelled.GetSelectStmt().TargetList[0].GetResTarget().Name == words[i]
			rows = append(rows, []types.Value{text(words[i]), integer(kind.code), boolean(bare), text(kind.description), text(choose(bare, "can be bare label", "requires AS"))})
		}
	}
	return rows, nil
})

// declareServer declares what tools ask in order to learn what kind of server they have reached.
func declareServer(d declarer) {
	d.set("pg_get_keywords() setof (word text, catcode char, barelabel bool, catdesc text, baredesc text) stable", func(call) ([][]types.Value, error) { return keywords() })
	d.lookup("getdatabaseencoding() name", func(call) types.Value { return text("UTF8") })
	d.lookup("pg_encoding_to_char(int4) name", func(c call) types.Value {
		if i := int(c.args[0].Int()); i >= 0 && i < len(encodings) {
			return text(encodings[i])
		}
		return text("")
	})
	d.lookup("pg_char_to_encoding(name) int4", func(c call) types.Value {
		plain := strings.NewReplacer("-", "", "_", "").Replace
		return integer(slices.IndexFunc(encodings, func(name string) bool { return strings.EqualFold(plain(name), plain(c.args[0].Text())) }))
	})
	// name[i] stands for this.
	d.lookup("pg_name_byte(name, int4) char", func(c call) types.Value {
		name, i := append(make([]byte, 0, types.Name.Len), c.args[0].Text()...)[:types.Name.Len], c.args[1].Int()
		if i < 0 || i >= int64(len(name)) {
			return null
		}
		return integer(name[i])
	})
	d.set("pg_available_extensions() setof (name name, default_version text, comment text) stable", func(call) ([][]types.Value, error) {
		rows := [][]types.Value{{text("plpgsql"), text("1.0"), text(plpgsqlComment)}}
		for _, e := range extension.Available {
			rows = append(rows, []types.Value{text(e.Name), text(e.Version), text(e.Comment)})
		}
		return rows, nil
	})
	// Every node takes writes, so none is a standby.
	d.lookup("pg_is_in_recovery pg_jit_available() bool", func(call) types.Value { return boolean(false) })
	d.lookup("pg_last_xact_replay_timestamp() timestamptz", func(call) types.Value { return null })
	// Settings take effect as they are changed, and statistics are read anew by each statement.
	d.function("pg_reload_conf() bool volatile", func(call) (types.Value, error) { return boolean(true), nil })
	d.function("pg_stat_clear_snapshot() void volatile", func(call) (types.Value, error) { return text(""), nil })
}

// declareTransactionIDs declares how xmin and xmax compare with numbers.
func declareTransactionIDs(d declarer) {
	same := func(c call) bool { return uint32(c.args[0].Int()) == uint32(c.args[1].Int()) }
	d.lookup("= xideqint4(xid, int4) bool", func(c call) types.Value { return boolean(same(c)) })
	d.lookup("<> xidneqint4(xid, int4) bool", func(c call) types.Value { return boolean(!same(c)) })
}
