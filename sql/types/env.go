package types

import (
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types/datetime"
	"github.com/spandreldb/spandrel/sql/types/tsearch"
)

// Env is the part of a session that decides how values are read and printed. Make one with NewEnv.
type Env struct {
	// Settings holds TimeZone, DateStyle and IntervalStyle, and the time at which the transaction began.
	datetime.Settings
	ExtraFloatDigits int
	// ByteaEscape is set by bytea_output = escape.
	ByteaEscape bool
	// SearchConfig is default_text_search_config.
	SearchConfig *tsearch.Config
	// Changes rises with every change of a setting.
	Changes uint64
	// Catalog is nil where there is no database.
	Catalog Catalog
	// CheckDomain tests v, which may be NULL, against the constraints of t and the domains under it.
	// While it is nil, reading a value leaves them unchecked.
	CheckDomain func(t *Type, v Value) error
}

// NewEnv returns the settings that a session starts with.
func NewEnv() *Env { return &Env{ExtraFloatDigits: 1, SearchConfig: tsearch.ConfigNamed("english")} }

// SetSearchConfig sets default_text_search_config, and returns its canonical form.
func (env *Env) SetSearchConfig(name string) (string, error) {
	config := tsearch.ConfigNamed(name)
	if config == nil {
		return "", pgerr.New(pgerr.InvalidParameterValue, `invalid value for parameter "default_text_search_config": "%s"`, name)
	}
	env.SearchConfig = config
	return "pg_catalog." + config.Name, nil
}

// Catalog gives the reg* types their names.
type Catalog interface {
	// ObjectOID finds the object that name denotes in reg, which is RegClass or one of its kin.
	ObjectOID(reg *Type, name string) (OID, error)
	// ObjectName returns the quoted name of an object, qualified if the search path does not find it.
	ObjectName(reg *Type, oid OID) (name string, found bool)
}

// Constrain tests v against t's constraints, if t is a domain.
func (env *Env) Constrain(t *Type, v Value) error {
	if t.Domain == nil || env.CheckDomain == nil {
		return nil
	}
	return env.CheckDomain(t, v)
}
