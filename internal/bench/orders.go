package bench

import (
	"context"
	"fmt"
)

// These scripts place orders for customers, in tables that Spandrel has cut into many ranges. They
// differ only in whether its tables are interleaved. PostgreSQL's are plain in both.
const (
	customersPerScale = 10_000
	orderRanges       = 8

	createOrders = `DROP TABLE IF EXISTS %[1]s_line, %[1]s_order, %[1]s_customer;
		CREATE TABLE %[1]s_customer (id int PRIMARY KEY, orders int);
		CREATE TABLE %[1]s_order (customer int REFERENCES %[1]s_customer, n int, at timestamptz, PRIMARY KEY (customer, n));
		CREATE TABLE %[1]s_line (customer int, n int, line int, amount int, PRIMARY KEY (customer, n, line), FOREIGN KEY (customer, n) REFERENCES %[1]s_order);
		INSERT INTO %[1]s_customer SELECT generate_series(1, %[2]d), 0`
	interleaveOrders = "ALTER TABLE %[1]s_order SET (interleave_in = %[1]s_customer); ALTER TABLE %[1]s_line SET (interleave_in = %[1]s_order)"
	placeOrder       = `\set id random(1, %[2]d)
BEGIN;
UPDATE %[1]s_customer SET orders = orders + 1 WHERE id = :id RETURNING orders \gset
INSERT INTO %[1]s_order VALUES (:id, :orders, now());
INSERT INTO %[1]s_line VALUES (:id, :orders, 1, 10), (:id, :orders, 2, 20), (:id, :orders, 3, 30);
COMMIT;
`
)

// orders is one set of those tables.
type orders struct {
	prefix      string
	interleaved bool
}

var (
	plainOrders, interleavedOrders = orders{"bench_plain", false}, orders{"bench_family", true}

	plainOrderTables       = &tables{"plain orders", plainOrders.load}
	interleavedOrderTables = &tables{"interleaved orders", interleavedOrders.load}
)

func (o orders) load(s *server, ctx context.Context) error {
	customers := s.Scale * customersPerScale
	statements, cut := []string{fmt.Sprintf(createOrders, o.prefix, customers)}, []string{"customer", "order", "line"}
	if s.name != spandrel {
		return s.exec(ctx, statements...)
	}
	if o.interleaved {
		statements, cut = append(statements, fmt.Sprintf(interleaveOrders, o.prefix)), cut[:1]
	}
	for _, table := range cut {
		statements = append(statements, scattering(o.prefix+"_"+table, customers, orderRanges)...)
	}
	return s.exec(ctx, statements...)
}

func (o orders) run(s *server, ctx context.Context, row Row) (sample, error) {
	return s.runScript(ctx, row, fmt.Sprintf(placeOrder, o.prefix, s.Scale*customersPerScale), "--protocol", "prepared")
}
