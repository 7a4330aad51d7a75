package tpcc

import (
	"bufio"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/jackc/pgx/v5"
)

//go:embed schema.sql
var schema string

const loadedAt = "2025-01-01 00:00:00"

// A filler writes the rows of one table in COPY's text format.
type filler struct {
	Config
	dice
	out *bufio.Writer
}

var tables = []struct {
	name string
	fill func(*filler)
}{
	{"item", (*filler).item}, {"warehouse", (*filler).warehouse}, {"stock", (*filler).stock}, {"district", (*filler).district},
	{"customer", (*filler).customer}, {"history", (*filler).history}, {"orders", (*filler).orders},
	{"new_order", (*filler).newOrder}, {"order_line", (*filler).orderLine},
}

// Load fills the database, unless it has been filled for as many warehouses. A comment that is written last says so.
func Load(ctx context.Context, server *pgx.ConnConfig, config Config, progress io.Writer) (err error) {
	if err := config.check(); err != nil {
		return err
	}
	conn, err := pgx.ConnectConfig(ctx, server)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, conn.Close(ctx)) }()
	var found *string
	if err := conn.QueryRow(ctx, "SELECT obj_description(to_regclass('warehouse'), 'pg_class')").Scan(&found); err != nil {
		return err
	}
	label, setup := fmt.Sprintf("TPC-C with %d warehouses of %d items", config.Warehouses, config.items()), schema
	if config.Replace {
		for _, t := range tables {
			setup = "DROP TABLE IF EXISTS " + t.name + ";\n" + setup
		}
	} else if found != nil && *found == label {
		return nil
	}
	if _, err := conn.Exec(ctx, setup); err != nil {
		return fmt.Errorf("%w; use an empty database, or --replace to drop the nine tables", err)
	}
	for i, t := range tables {
		began := time.Now()
		rows, sink := io.Pipe()
		go func() {
			f := &filler{config, newDice(uint64(i)), bufio.NewWriterSize(sink, 64<<10)}
			t.fill(f)
			sink.CloseWithError(f.out.Flush())
		}()
		tag, err := conn.PgConn().CopyFrom(ctx, rows, "COPY "+t.name+" FROM STDIN")
		if rows.CloseWithError(err); err == nil {
			_, err = conn.Exec(ctx, "VACUUM ANALYZE "+t.name)
		}
		if err != nil {
			return fmt.Errorf("loading %s: %w", t.name, err)
		}
		fmt.Fprintf(progress, "%s: %d rows, %.1f s\n", t.name, tag.RowsAffected(), time.Since(began).Seconds())
	}
	_, err = conn.Exec(ctx, "COMMENT ON TABLE warehouse IS '"+label+"'")
	return err
}

// inDistricts calls row for the numbers from first to last in each district.
func (f *filler) inDistricts(first, last int, row func(w, d, n int)) {
	for w := 1; w <= f.Warehouses; w++ {
		for d := 1; d <= districts; d++ {
			for n := first; n <= last; n++ {
				row(w, d, n)
			}
		}
	}
}

func (f *filler) item() {
	for i := 1; i <= f.items(); i++ {
		fmt.Fprintf(f.out, "%d\t%d\t%s\t%de-2\t%s\n", i, f.between(1, 10000), f.letters(14, 24), f.between(100, 10000), f.description())
	}
}

// Each customer has paid 10.
func (f *filler) districtYTD() int { return 10 * f.customers() }

func (f *filler) warehouse() {
	for w := 1; w <= f.Warehouses; w++ {
		fmt.Fprintf(f.out, "%d\t%s\t%s\t0.%04d\t%d\n", w, f.letters(6, 10), f.address(), f.between(0, 2000), districts*f.districtYTD())
	}
}

func (f *filler) stock() {
	for w := 1; w <= f.Warehouses; w++ {
		for i := 1; i <= f.items(); i++ {
			fmt.Fprintf(f.out, "%d\t%d\t%d\t%s\t0\t0\t0\t%s\n", w, i, f.between(10, 100), f.letters(240, 240), f.description())
		}
	}
}

func (f *filler) district() {
	f.inDistricts(1, 1, func(w, d, _ int) {
		fmt.Fprintf(f.out, "%d\t%d\t%s\t%s\t0.%04d\t%d\t%d\n", w, d, f.letters(6, 10), f.address(), f.between(0, 2000), f.districtYTD(), f.customers()+1)
	})
}

func (f *filler) customer() {
	f.inDistricts(1, f.customers(), func(w, d, c int) {
		name, credit := c-1, "GC"
		if name >= f.names() {
			name = f.skewed(255, 0, f.names()-1)
		}
		if f.percent(10) {
			credit = "BC"
		}
		fmt.Fprintf(f.out, "%d\t%d\t%d\t%s\tOE\t%s\t%s\t%016d\t%s\t%s\t50000\t0.%04d\t-10\t10\t1\t0\t%s\n",
			w, d, c, f.letters(8, 16), lastName(name), f.address(), f.Int64N(1e16), loadedAt, credit, f.between(0, 5000), f.letters(300, 500))
	})
}

func (f *filler) history() {
	f.inDistricts(1, f.customers(), func(w, d, c int) {
		fmt.Fprintf(f.out, "%d\t%d\t%d\t%d\t%d\t%s\t10\t%s\n", w, d, c, w, d, loadedAt, f.letters(12, 24))
	})
}

// Each customer has made one order, and the last three in ten are yet to be delivered.
func (f *filler) delivered() int { return f.customers() * 7 / 10 }

// linesOf must give orders and order_line the same answer.
func linesOf(w, d, o int) int { return 5 + (w*7+d*3+o*o)%11 }

func (f *filler) orders() {
	var buyers []int
	f.inDistricts(1, f.customers(), func(w, d, o int) {
		if o == 1 {
			buyers = f.Perm(f.customers())
		}
		carrier := `\N`
		if o <= f.delivered() {
			carrier = fmt.Sprint(f.between(1, 10))
		}
		fmt.Fprintf(f.out, "%d\t%d\t%d\t%d\t%s\t%s\t%d\t1\n", w, d, o, 1+buyers[o-1], loadedAt, carrier, linesOf(w, d, o))
	})
}

func (f *filler) newOrder() {
	f.inDistricts(f.delivered()+1, f.customers(), func(w, d, o int) { fmt.Fprintf(f.out, "%d\t%d\t%d\n", w, d, o) })
}

func (f *filler) orderLine() {
	f.inDistricts(1, f.customers(), func(w, d, o int) {
		for line := 1; line <= linesOf(w, d, o); line++ {
			deliveredAt, cents := loadedAt, 0
			if o > f.delivered() {
				deliveredAt, cents = `\N`, f.between(1, 999_999)
			}
			fmt.Fprintf(f.out, "%d\t%d\t%d\t%d\t%d\t%d\t%s\t5\t%de-2\t%s\n", w, d, o, line, f.between(1, f.items()), w, deliveredAt, cents, f.letters(24, 24))
		}
	})
}
