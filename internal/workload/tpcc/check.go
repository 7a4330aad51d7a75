package tpcc

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// Each condition is the specification's, as two queries that must return the same rows.
var conditions = []struct{ name, left, right string }{
	{
		"a warehouse's takings are those of its districts",
		"SELECT w_id, w_ytd FROM warehouse", "SELECT d_w_id, sum(d_ytd) FROM district GROUP BY 1",
	},
	{
		"a district's next order follows its last",
		"SELECT d_w_id, d_id, d_next_o_id - 1 FROM district", "SELECT o_w_id, o_d_id, max(o_id) FROM orders GROUP BY 1, 2",
	},
	{
		"the undelivered orders are the latest, with no gap",
		"SELECT no_w_id, no_d_id, max(no_o_id), count(*) FROM new_order GROUP BY 1, 2",
		"SELECT d_w_id, d_id, d_next_o_id - 1, d_next_o_id - min(no_o_id) FROM district JOIN new_order ON no_w_id = d_w_id AND no_d_id = d_id GROUP BY 1, 2, d_next_o_id",
	},
	{
		"an order has its number of lines, which are delivered if it has a carrier",
		"SELECT o_w_id, o_d_id, o_id, o_carrier_id IS NULL, o_ol_cnt FROM orders",
		"SELECT ol_w_id, ol_d_id, ol_o_id, ol_delivery_d IS NULL, count(*) FROM order_line GROUP BY 1, 2, 3, 4",
	},
	{
		"the orders without a carrier are the undelivered ones",
		"SELECT o_w_id, o_d_id, o_id FROM orders WHERE o_carrier_id IS NULL", "SELECT * FROM new_order",
	},
	{
		"a district's takings are in the history",
		"SELECT d_w_id, d_id, d_ytd FROM district", "SELECT h_w_id, h_d_id, sum(h_amount) FROM history GROUP BY 1, 2",
	},
	{
		"customers owe what was delivered, less what they paid",
		"SELECT c_w_id, c_d_id, sum(c_balance + c_ytd_payment) FROM customer GROUP BY 1, 2",
		"SELECT ol_w_id, ol_d_id, sum(ol_amount) FROM order_line WHERE ol_delivery_d IS NOT NULL GROUP BY 1, 2",
	},
}

// Check fails unless the tables meet the specification's consistency conditions.
func Check(ctx context.Context, server *pgx.ConnConfig) error {
	conn, err := pgx.ConnectConfig(ctx, server)
	if err != nil {
		return err
	}
	var failures []error
	for _, c := range conditions {
		var differing int
		query := fmt.Sprintf("WITH a AS (%s), b AS (%s) SELECT count(*) FROM ((TABLE a EXCEPT TABLE b) UNION ALL (TABLE b EXCEPT TABLE a)) d", c.left, c.right)
		if err := conn.QueryRow(ctx, query).Scan(&differing); err != nil {
			failures = append(failures, fmt.Errorf("checking that %s: %w", c.name, err))
		} else if differing > 0 {
			failures = append(failures, fmt.Errorf("%d rows break the condition that %s", differing, c.name))
		}
	}
	return errors.Join(append(failures, conn.Close(ctx))...)
}
