package bench

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spandreldb/spandrel/internal/bench/shop"
)

const usersPerScale, shopPrefix = 10_000, "shop/"

var shopTables = &tables{"a shop", func(s *server, ctx context.Context) error {
	return s.exec(ctx, shop.Schema(s.Scale*usersPerScale), "VACUUM ANALYZE shop.users, shop.products, shop.orders, shop.stock, shop.readings")
}}

// Shop returns a row like the given one for each of the shop's scripts.
func Shop(like Row) (rows []Row) {
	for _, script := range shop.Scripts() {
		like.Script = shopPrefix + script.Name
		rows = append(rows, like)
	}
	return rows
}

func withShop(all map[string]script) map[string]script {
	for _, own := range shop.Scripts() {
		all[shopPrefix+own.Name] = script{tables: shopTables, program: "pgbench", run: func(s *server, ctx context.Context, row Row) (sample, error) {
			return s.runScript(ctx, row, own.Text, fmt.Sprint("--define=users=", s.Scale*usersPerScale), "--protocol", row.Mode)
		}}
	}
	return all
}

// runScript gives pgbench a script of its own.
func (s *server) runScript(ctx context.Context, row Row, text string, args ...string) (_ sample, err error) {
	file, err := os.CreateTemp("", "spandrel-bench-")
	if err != nil {
		return sample{}, err
	}
	defer func() { err = errors.Join(err, os.Remove(file.Name())) }()
	_, err = file.WriteString(text)
	if err := errors.Join(err, file.Close()); err != nil {
		return sample{}, err
	}
	return s.samplePgbench(ctx, row, append(args, "--file", file.Name())...)
}
