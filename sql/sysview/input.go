package sysview

import (
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

func declareInputChecks(d declarer) {
	d.function("pg_input_is_valid(text, text) bool stable", func(c call) (types.Value, error) {
		refusal, err := c.tryInput()
		return types.NewBool(refusal == nil), err
	})
	d.function("pg_input_error_info(value text, type_name text) (message text, detail text, hint text, sql_error_code text) stable",
		func(c call) (types.Value, error) {
			fields := make([]types.Value, 4)
			refusal, err := c.tryInput()
			if refusal != nil {
				for i, s := range []string{refusal.Message, refusal.Detail, refusal.Hint, string(refusal.Code)} {
					fields[i] = when(s != "", text(s))
				}
			}
			return types.NewRecord(inputErrorRow, fields), err
		})
}

var inputErrorRow = types.RecordOf([]types.Field{
	{Name: "message", Type: types.Text}, {Name: "detail", Type: types.Text},
	{Name: "hint", Type: types.Text}, {Name: "sql_error_code", Type: types.Text},
})

// tryInput reads the first argument as the type that the second names, and returns why that type refuses it.
func (c call) tryInput() (*pgerr.Error, error) {
	t, typmod, err := c.parseType(c.args[1].Text())
	if err != nil {
		return nil, err
	}
	// A constraint that fails to run says nothing of the value.
	env, broken := *c.tables.Env, false
	env.CheckDomain = func(t *types.Type, v types.Value) error {
		err := c.tables.Env.CheckDomain(t, v)
		broken = err != nil && !pgerr.Is(err, pgerr.CheckViolation) && !pgerr.Is(err, pgerr.NotNullViolation)
		return err
	}
	if _, err = t.Parse(&env, c.args[0].Text(), typmod); err == nil || broken {
		return nil, err
	}
	// Only errors about the value count: those of data, constraints, names and sizes.
	switch e := pgerr.From(err); e.Code[:2] {
	case "22", "23", "3F", "42", "54":
		return e, nil
	}
	return nil, err
}
