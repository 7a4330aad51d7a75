package workload

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/spandreldb/spandrel/internal/jepsen/history"
)

const (
	accounts       = 8
	openingBalance = 20
)

// A banking operation is a transfer, or a read of all balances.
type banking struct {
	From, To, Amount int
	Balances         map[int]int
}

// MarshalJSON gives the values of Jepsen's bank test.
func (b banking) MarshalJSON() ([]byte, error) {
	if b.Amount == 0 {
		return json.Marshal(b.Balances)
	}
	return json.Marshal(map[string]int{"from": b.From, "to": b.To, "amount": b.Amount})
}

func newBank(o Options) Test {
	schema := []string{"CREATE TABLE @ (id int PRIMARY KEY, account int NOT NULL, balance int NOT NULL)"}
	for account := range accounts {
		schema = append(schema, fmt.Sprintf("INSERT INTO @ VALUES (%d, %d, %d)", rowID(account), account, openingBalance))
	}
	read := request[banking]{f: "read"}
	return model[banking]{
		schema: schema,
		next: func(_ int, rng *rand.Rand) request[banking] {
			if rng.IntN(2) == 0 {
				return read
			}
			pick := rng.Perm(accounts)
			return request[banking]{"transfer", banking{From: pick[0], To: pick[1], Amount: 1 + rng.IntN(5)}}
		},
		final: func(int) []request[banking] { return []request[banking]{read} },
		apply: func(s *session, r request[banking]) (banking, error) {
			if r.f == "transfer" {
				lock := o.Judge == history.ReadCommitted || s.rng.IntN(2) == 0
				return r.value, s.transact(func() error { return transfer(s, r.value, lock) })
			}
			rows, err := pairs(s, "SELECT account, balance FROM @")
			balances := map[int]int{}
			for _, row := range rows {
				balances[row.First] += row.Second
			}
			return banking{Balances: balances}, err
		},
		check: checkBank,
	}.test(o)
}

// transfer computes the new balances on the client, so that a lost update changes the total.
func transfer(s *session, b banking, lock bool) error {
	query := "SELECT balance FROM @ WHERE id = $1"
	if lock {
		query += " FOR UPDATE"
	}
	for _, side := range []struct{ account, change int }{{b.To, b.Amount}, {b.From, -b.Amount}} {
		balance, err := column[int](s, query, rowID(side.account))
		switch {
		case err != nil:
			return err
		case len(balance) != 1:
			return fmt.Errorf("%w: account %d has the balances %v", errMalformed, side.account, balance)
		case balance[0]+side.change < 0:
			return errDeclined
		}
		if _, err := s.exec("UPDATE @ SET balance = $2 WHERE id = $1", rowID(side.account), balance[0]+side.change); err != nil {
			return err
		}
	}
	return nil
}

func checkBank(ops []history.Op[banking]) (found history.Anomalies) {
	for _, op := range ops {
		if op.F != "read" || op.Outcome != history.OK {
			continue
		}
		balances, total := slices.Collect(maps.Values(op.Out.Balances)), 0
		for _, balance := range balances {
			total += balance
		}
		switch {
		case len(balances) != accounts:
			found.Add("missing account", "%v read %v", op.Call, op.Out.Balances)
		case total != accounts*openingBalance:
			found.Add("wrong total", "%v read %v, which adds up to %d, not %d", op.Call, op.Out.Balances, total, accounts*openingBalance)
		case slices.Min(balances) < 0:
			found.Add("negative balance", "%v read %v", op.Call, op.Out.Balances)
		}
	}
	return found
}
