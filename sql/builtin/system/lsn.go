package system

import (
	"math/big"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/numeric"
)

// declareLSN declares the arithmetic of pg_lsn.
func declareLSN(t *builtin.Table) {
	number := func(v types.Value) numeric.Decimal {
		return numeric.FromBig(new(big.Int).SetUint64(uint64(v.LSN())), 0)
	}
	t.Func("- pg_lsn_mi pg_wal_lsn_diff(pg_lsn, pg_lsn) numeric", func(_ *builtin.Call, a []types.Value) (types.Value, error) {
		return types.NewNumeric(number(a[0]).Sub(number(a[1]))), nil
	})
	t.Func("+ pg_lsn_pli(pg_lsn, numeric) pg_lsn", func(_ *builtin.Call, a []types.Value) (types.Value, error) {
		return lsnOf(number(a[0]).Add(a[1].Numeric()))
	})
	t.Func("+ numeric_pl_pg_lsn(numeric, pg_lsn) pg_lsn", func(_ *builtin.Call, a []types.Value) (types.Value, error) {
		return lsnOf(number(a[1]).Add(a[0].Numeric()))
	})
	t.Func("- pg_lsn_mii(pg_lsn, numeric) pg_lsn", func(_ *builtin.Call, a []types.Value) (types.Value, error) {
		return lsnOf(number(a[0]).Sub(a[1].Numeric()))
	})
	t.Func("pg_lsn(numeric) pg_lsn", func(_ *builtin.Call, a []types.Value) (types.Value, error) { return lsnOf(a[0].Numeric()) })
}

func lsnOf(d numeric.Decimal) (types.Value, error) {
	if d.Form != numeric.Finite {
		return types.Null, pgerr.New(pgerr.FeatureNotSupported, "cannot convert NaN or infinity to pg_lsn")
	}
	n := d.Round(0).Coefficient()
	if !n.IsUint64() {
		return types.Null, pgerr.New(pgerr.InvalidParameterValue, "pg_lsn out of range")
	}
	return types.NewLSN(types.LSN(n.Uint64())), nil
}
