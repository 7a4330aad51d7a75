package sysview

import (
	"strings"

	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/datetime"
	"github.com/spandreldb/spandrel/sql/types/tsearch"
)

// localeSources lists what is built in for languages and places: text search and time zones.
func localeSources() []source {
	return []source{
		{oid: 3602, name: "pg_ts_config", columns: "oid oid, cfgname, cfgnamespace oid = 11, cfgowner oid = 10, cfgparser oid = 3722", rows: func(o *output) {
			for _, c := range tsearch.Configs {
				o.add(integer(int(c.OID)), text(c.Name))
			}
		}},
		{oid: 3600, name: "pg_ts_dict", rows: func(o *output) {
			for _, c := range tsearch.Configs {
				o.add(integer(int(c.DictionaryOID)), text(c.Dictionary), when(c != tsearch.Simple, text("language = '"+c.Name+"', stopwords = '"+c.Name+"'")))
			}
		}, columns: "oid oid, dictname, dictnamespace oid = 11, dictowner oid = 10, dicttemplate oid = 0, dictinitoption text"},
		{oid: 3603, name: "pg_ts_config_map", columns: "mapcfg oid, maptokentype int4, mapseqno int4, mapdict oid"},
		{oid: 3601, name: "pg_ts_parser", rows: func(o *output) { o.add(text("default")) }, columns: `oid oid = 3722, prsname, prsnamespace oid = 11,
			prsstart regproc = -, prstoken regproc = -, prsend regproc = -, prsheadline regproc = -, prslextype regproc = -`},
		{name: "pg_timezone_names", live: true, columns: "name text, abbrev text, utc_offset interval, is_dst bool", rows: func(o *output) {
			for _, name := range datetime.ZoneNames() {
				if zone := datetime.LoadZone(name); zone != nil {
					abbreviation, offset := zone.At(o.tables.Env.Now)
					o.add(text(name), text(abbreviation), seconds(offset), boolean(zone.Daylight(o.tables.Env.Now)))
				}
			}
		}},
		{name: "pg_timezone_abbrevs", live: true, columns: "abbrev text, utc_offset interval, is_dst bool", rows: func(o *output) {
			for _, name := range datetime.AbbreviationNames() {
				if zone, daylight := o.tables.Env.Abbreviation(name); zone != nil {
					o.add(text(strings.ToUpper(name)), seconds(zone.Offset(o.tables.Env.Now)), boolean(daylight))
				}
			}
		}},
	}
}

func seconds(n int) types.Value {
	return types.NewInterval(datetime.Interval{Micros: int64(n) * datetime.Second})
}
