package tpcc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// A terminal is one client, which works for its home warehouse.
type terminal struct {
	Config
	dice
	ctx  context.Context
	conn *pgx.Conn
	home int
}

// errUnknownItem rolls back the one new order in a hundred that the specification makes invalid.
var errUnknownItem = errors.New("no such item")

// exec runs a statement whose rows the terminal would only display.
func (t *terminal) exec(sql string, args ...any) error {
	_, err := t.conn.Exec(t.ctx, sql, args...)
	return err
}

func (t *terminal) row(sql string, args ...any) pgx.Row { return t.conn.QueryRow(t.ctx, sql, args...) }

// sometimesRemote returns another warehouse with the given chance, if there is one.
func (t *terminal) sometimesRemote(chance int) int {
	if t.Warehouses == 1 || !t.percent(chance) {
		return t.home
	}
	return (t.home+t.IntN(t.Warehouses-1))%t.Warehouses + 1
}

// findCustomer picks one by number, or the middle one of those with a last name.
func (t *terminal) findCustomer(w, d int) (int, error) {
	if t.percent(40) {
		return t.skewed(1023, 1, t.customers()), nil
	}
	rows, _ := t.conn.Query(t.ctx, "SELECT c_id FROM customer WHERE c_w_id = $1 AND c_d_id = $2 AND c_last = $3 ORDER BY c_first",
		w, d, lastName(t.skewed(255, 0, t.names()-1))) // CollectRows reports its error.
	namesakes, err := pgx.CollectRows(rows, pgx.RowTo[int])
	if len(namesakes) == 0 {
		return 0, cmp.Or(err, pgx.ErrNoRows)
	}
	return namesakes[(len(namesakes)-1)/2], err
}

type orderLine struct{ warehouse, item, quantity int }

func (t *terminal) newOrder() error {
	w, d, c := t.home, t.between(1, districts), t.skewed(1023, 1, t.customers())
	lines, allLocal := make([]orderLine, t.between(5, 15)), 1
	for i := range lines {
		if lines[i] = (orderLine{t.sometimesRemote(1), t.skewed(8191, 1, t.items()), t.between(1, 10)}); lines[i].warehouse != w {
			allLocal = 0
		}
	}
	// In one order everywhere, stock is locked without deadlocks.
	slices.SortFunc(lines, func(a, b orderLine) int { return cmp.Or(a.warehouse-b.warehouse, a.item-b.item) })
	if t.percent(1) {
		lines[len(lines)-1].item = t.items() + 1
	}
	var order int
	if err := t.row("UPDATE district SET d_next_o_id = d_next_o_id + 1 WHERE d_w_id = $1 AND d_id = $2 RETURNING d_next_o_id - 1", w, d).Scan(&order); err != nil {
		return err
	}
	err := t.exec(`SELECT c_discount, c_last, c_credit, w_tax, d_tax FROM customer, district, warehouse
		WHERE w_id = $1 AND d_w_id = $1 AND d_id = $2 AND c_w_id = $1 AND c_d_id = $2 AND c_id = $3`, w, d, c)
	if err != nil {
		return err
	}
	if err := t.exec("INSERT INTO orders VALUES ($1, $2, $3, $4, localtimestamp, NULL, $5, $6)", w, d, order, c, len(lines), allLocal); err != nil {
		return err
	}
	err = t.exec("INSERT INTO new_order VALUES ($1, $2, $3)", w, d, order)
	for i := 0; i < len(lines) && err == nil; i++ {
		err = t.addLine(d, order, i+1, lines[i])
	}
	return err
}

func (t *terminal) addLine(d, order, number int, line orderLine) error {
	var (
		price  pgtype.Numeric
		info   string
		remote int
	)
	if err := t.row("SELECT i_price, i_name, i_data FROM item WHERE i_id = $1", line.item).Scan(&price, nil, nil); errors.Is(err, pgx.ErrNoRows) {
		return errUnknownItem
	} else if err != nil {
		return err
	}
	if line.warehouse != t.home {
		remote = 1
	}
	err := t.row(`UPDATE stock SET s_quantity = s_quantity - $3 + CASE WHEN s_quantity - $3 < 10 THEN 91 ELSE 0 END,
			s_ytd = s_ytd + $3, s_order_cnt = s_order_cnt + 1, s_remote_cnt = s_remote_cnt + $4
		WHERE s_w_id = $1 AND s_i_id = $2 RETURNING substr(s_dist, $5 * 24 - 23, 24), s_quantity, s_data`,
		line.warehouse, line.item, line.quantity, remote, d).Scan(&info, nil, nil)
	if err != nil {
		return err
	}
	return t.exec("INSERT INTO order_line VALUES ($1, $2, $3, $4, $5, $6, NULL, $7, $7::int * $8::numeric, $9)",
		t.home, d, order, number, line.item, line.warehouse, line.quantity, price, info)
}

func (t *terminal) payment() error {
	w, d, amount := t.home, t.between(1, districts), fmt.Sprintf("%d.%02d", t.between(1, 4999), t.IntN(100))
	customerW, customerD := t.sometimesRemote(15), d
	if customerW != w {
		customerD = t.between(1, districts)
	}
	var warehouseName, districtName string
	if err := t.row("UPDATE warehouse SET w_ytd = w_ytd + $2 WHERE w_id = $1 RETURNING w_name, w_address", w, amount).Scan(&warehouseName, nil); err != nil {
		return err
	}
	if err := t.row("UPDATE district SET d_ytd = d_ytd + $3 WHERE d_w_id = $1 AND d_id = $2 RETURNING d_name, d_address", w, d, amount).Scan(&districtName, nil); err != nil {
		return err
	}
	c, err := t.findCustomer(customerW, customerD)
	if err != nil {
		return err
	}
	err = t.exec(`UPDATE customer SET c_balance = c_balance - $4, c_ytd_payment = c_ytd_payment + $4, c_payment_cnt = c_payment_cnt + 1,
			c_data = CASE c_credit WHEN 'BC' THEN left($5 || c_data, 500) ELSE c_data END
		WHERE c_w_id = $1 AND c_d_id = $2 AND c_id = $3
		RETURNING c_first, c_middle, c_last, c_address, c_phone, c_since, c_credit, c_credit_lim, c_discount, c_balance`,
		customerW, customerD, c, amount, fmt.Sprintln(c, customerD, customerW, d, w, amount))
	if err != nil {
		return err
	}
	return t.exec("INSERT INTO history VALUES ($1, $2, $3, $4, $5, localtimestamp, $6, $7)", customerW, customerD, c, w, d, amount, warehouseName+"    "+districtName)
}

func (t *terminal) orderStatus() error {
	w, d := t.home, t.between(1, districts)
	c, err := t.findCustomer(w, d)
	if err != nil {
		return err
	}
	if err := t.exec("SELECT c_balance, c_first, c_middle, c_last FROM customer WHERE c_w_id = $1 AND c_d_id = $2 AND c_id = $3", w, d, c); err != nil {
		return err
	}
	var order int
	err = t.row("SELECT o_id, o_entry_d, o_carrier_id FROM orders WHERE o_w_id = $1 AND o_d_id = $2 AND o_c_id = $3 ORDER BY o_id DESC LIMIT 1", w, d, c).Scan(&order, nil, nil)
	if err != nil {
		return err
	}
	return t.exec("SELECT ol_i_id, ol_supply_w_id, ol_quantity, ol_amount, ol_delivery_d FROM order_line WHERE ol_w_id = $1 AND ol_d_id = $2 AND ol_o_id = $3", w, d, order)
}

func (t *terminal) delivery() (err error) {
	carrier := t.between(1, 10)
	for d := 1; d <= districts && err == nil; d++ {
		err = t.deliverOldest(d, carrier)
	}
	return err
}

func (t *terminal) deliverOldest(d, carrier int) error {
	var order, c int
	err := t.row("SELECT no_o_id FROM new_order WHERE no_w_id = $1 AND no_d_id = $2 ORDER BY no_o_id LIMIT 1 FOR UPDATE", t.home, d).Scan(&order)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	} else if err != nil {
		return err
	}
	if err := t.exec("DELETE FROM new_order WHERE no_w_id = $1 AND no_d_id = $2 AND no_o_id = $3", t.home, d, order); err != nil {
		return err
	}
	if err := t.row("UPDATE orders SET o_carrier_id = $4 WHERE o_w_id = $1 AND o_d_id = $2 AND o_id = $3 RETURNING o_c_id", t.home, d, order, carrier).Scan(&c); err != nil {
		return err
	}
	return t.exec(`WITH lines AS (
			UPDATE order_line SET ol_delivery_d = localtimestamp WHERE ol_w_id = $1 AND ol_d_id = $2 AND ol_o_id = $3 RETURNING ol_amount)
		UPDATE customer SET c_balance = c_balance + (SELECT sum(ol_amount) FROM lines), c_delivery_cnt = c_delivery_cnt + 1
		WHERE c_w_id = $1 AND c_d_id = $2 AND c_id = $4`, t.home, d, order, c)
}

func (t *terminal) stockLevel() error {
	var next int
	w, d := t.home, t.between(1, districts)
	if err := t.row("SELECT d_next_o_id FROM district WHERE d_w_id = $1 AND d_id = $2", w, d).Scan(&next); err != nil {
		return err
	}
	return t.exec(`SELECT count(DISTINCT s_i_id) FROM order_line JOIN stock ON s_w_id = $1 AND s_i_id = ol_i_id
		WHERE ol_w_id = $1 AND ol_d_id = $2 AND ol_o_id >= $3::int - 20 AND ol_o_id < $3 AND s_quantity < $4`, w, d, next, t.between(10, 20))
}
