package tpch

import (
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	suppliersPerPart = 4
	// Dates count days from the first of 1992. Orders end 151 days before 1999, and today is 1995-06-17.
	lastOrderDay, lastDay, today = 2405, 2556, 1263
	proseSize                    = 1 << 20
)

// A generator writes the rows of a scale in COPY's text format. They depend on nothing else.
type generator struct {
	suppliers, parts, customers, orders, clerks int

	source *rand.PCG
	random *rand.Rand
	prose  string
	dates  []string
	out    []byte
}

func newGenerator(scale float64) *generator {
	scaled := func(n, least int) int { return max(int(float64(n)*scale+0.5), least) }
	g := &generator{
		suppliers: scaled(10_000, suppliersPerPart), parts: scaled(200_000, 1), customers: scaled(150_000, 1),
		orders: scaled(1_500_000, 1), clerks: scaled(1000, 1), source: rand.NewPCG(0, 0),
	}
	g.random = rand.New(g.source)
	var prose strings.Builder
	for prose.Len() < proseSize {
		for _, choices := range sentence {
			prose.WriteString(g.pick(choices) + " ")
		}
	}
	g.prose = prose.String()
	for day := range lastDay + 1 {
		g.dates = append(g.dates, time.Date(1992, time.January, 1+day, 0, 0, 0, 0, time.UTC).Format(time.DateOnly))
	}
	return g
}

// A table says how many groups of rows it has, and writes the group with a number from 1.
type table struct {
	name   string
	groups int
	write  func(n int)
}

func (g *generator) tables() []table {
	return []table{
		{"region", len(regions), g.region}, {"nation", len(nations), g.nation}, {"supplier", g.suppliers, g.supplier},
		{"part", g.parts, g.part}, {"partsupp", g.parts, g.supplies}, {"customer", g.customers, g.customer},
		{"orders", g.orders, g.order}, {"lineitem", g.orders, g.lineItems},
	}
}

// The streams of random numbers. An order and its items share one, which is why each row seeds its own.
const (
	regionStream uint64 = iota + 1
	nationStream
	supplierStream
	partStream
	supplyStream
	customerStream
	orderStream
)

func (g *generator) seed(stream uint64, n int) {
	const golden = 0x9e3779b97f4a7c15
	g.source.Seed(stream*golden, uint64(n)*golden)
}

func (g *generator) between(low, high int) int { return low + g.random.IntN(high-low+1) }

func (g *generator) pick(choices []string) string { return choices[g.random.IntN(len(choices))] }

func (g *generator) comment(shortest, longest int) string {
	start := g.random.IntN(len(g.prose) - longest)
	return g.prose[start : start+g.between(shortest, longest)]
}

func (g *generator) address() string {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789, "
	address := make([]byte, g.between(10, 40))
	for i := range address {
		address[i] = letters[g.random.IntN(len(letters))]
	}
	return string(address)
}

func (g *generator) texts(values ...string) {
	for _, v := range values {
		g.out = append(append(g.out, v...), '\t')
	}
}

func (g *generator) integers(values ...int) {
	for _, v := range values {
		g.out = append(strconv.AppendInt(g.out, int64(v), 10), '\t')
	}
}

func (g *generator) hundredths(values ...int) {
	for _, v := range values {
		if v < 0 {
			g.out, v = append(g.out, '-'), -v
		}
		g.out = append(strconv.AppendInt(g.out, int64(v/100), 10), '.', byte('0'+v/10%10), byte('0'+v%10), '\t')
	}
}

// end writes the last column of a row, which in each table is a comment.
func (g *generator) end(comment string) { g.out = append(append(g.out, comment...), '\n') }

func (g *generator) region(n int) {
	g.seed(regionStream, n)
	g.integers(n - 1)
	g.texts(regions[n-1])
	g.end(g.comment(31, 115))
}

func (g *generator) nation(n int) {
	g.seed(nationStream, n)
	g.integers(n - 1)
	g.texts(nations[n-1])
	g.integers(regionOfNation[n-1])
	g.end(g.comment(31, 114))
}

// party writes the columns that suppliers and customers begin with.
func (g *generator) party(kind string, n int) {
	nation := g.random.IntN(len(nations))
	g.integers(n)
	g.texts(fmt.Sprintf("%s#%09d", kind, n), g.address())
	g.integers(nation)
	g.texts(fmt.Sprintf("%d-%d-%d-%d", nation+10, g.between(100, 999), g.between(100, 999), g.between(1000, 9999)))
	g.hundredths(g.between(-99_999, 999_999))
}

func (g *generator) supplier(n int) {
	g.seed(supplierStream, n)
	g.party("Supplier", n)
	switch g.random.IntN(2000) {
	case 0:
		g.end("Customer " + g.comment(6, 80) + " Complaints")
	case 1:
		g.end("Customer " + g.comment(6, 80) + " Recommends")
	default:
		g.end(g.comment(25, 100))
	}
}

func (g *generator) customer(n int) {
	g.seed(customerStream, n)
	g.party("Customer", n)
	g.texts(g.pick(segments))
	g.end(g.comment(29, 116))
}

func retailPrice(part int) int { return 90_000 + part/10%20_001 + 100*(part%1000) }

func (g *generator) part(n int) {
	g.seed(partStream, n)
	var name []string
	for len(name) < 5 {
		if color := g.pick(colors); !slices.Contains(name, color) {
			name = append(name, color)
		}
	}
	maker := g.between(1, 5)
	g.integers(n)
	g.texts(strings.Join(name, " "), fmt.Sprint("Manufacturer#", maker), fmt.Sprint("Brand#", 10*maker+g.between(1, 5)),
		g.pick(grades)+" "+g.pick(finishes)+" "+g.pick(metals))
	g.integers(g.between(1, 50))
	g.texts(g.pick(containerSizes) + " " + g.pick(containers))
	g.hundredths(retailPrice(n))
	g.end(g.comment(5, 22))
}

// supplierOf returns one of the four suppliers of a part. The specification's stride
// could repeat one at a small scale, so it is kept below a third of them.
func (g *generator) supplierOf(part, i int) int {
	stride := min(g.suppliers/suppliersPerPart+(part-1)/g.suppliers, (g.suppliers-1)/(suppliersPerPart-1))
	return (part+i*stride)%g.suppliers + 1
}

func (g *generator) supplies(part int) {
	g.seed(supplyStream, part)
	for i := range suppliersPerPart {
		g.integers(part, g.supplierOf(part, i), g.between(1, 9999))
		g.hundredths(g.between(100, 100_000))
		g.end(g.comment(49, 198))
	}
}

// An item is a line of an order. Its price, discount and tax are in hundredths.
type item struct {
	part, supplier, quantity, price, discount, tax int
	shipped, committed, received                   int
}

// orderKey uses the first eight of each 32 keys.
func orderKey(n int) int { return n/8*32 + n%8 }

// items starts the stream of an order, and returns its date and its items.
func (g *generator) items(n int) (day int, items []item) {
	g.seed(orderStream, n)
	day, items = g.between(0, lastOrderDay), make([]item, g.between(1, 7))
	for i := range items {
		it := &items[i]
		it.part, it.quantity, it.discount, it.tax = g.between(1, g.parts), g.between(1, 50), g.between(0, 10), g.between(0, 8)
		it.supplier, it.price = g.supplierOf(it.part, g.random.IntN(suppliersPerPart)), it.quantity*retailPrice(it.part)
		it.shipped, it.committed = day+g.between(1, 121), day+g.between(30, 90)
		it.received = it.shipped + g.between(1, 30)
	}
	return day, items
}

func (it item) status() string {
	if it.shipped > today {
		return "O"
	}
	return "F"
}

func (g *generator) order(n int) {
	day, items := g.items(n)
	status, total := items[0].status(), 0
	for _, it := range items {
		if total += it.price * (100 - it.discount) / 100 * (100 + it.tax) / 100; it.status() != items[0].status() {
			status = "P"
		}
	}
	// Every third customer orders nothing.
	customer := g.between(1, g.customers)
	for customer%3 == 0 {
		customer = g.between(1, g.customers)
	}
	g.integers(orderKey(n), customer)
	g.texts(status)
	g.hundredths(total)
	g.texts(g.dates[day], g.pick(priorities), fmt.Sprintf("Clerk#%09d", g.between(1, g.clerks)), "0")
	g.end(g.comment(19, 78))
}

func (g *generator) lineItems(n int) {
	_, items := g.items(n)
	for i, it := range items {
		returned := "N"
		if it.received <= today {
			returned = g.pick([]string{"R", "A"})
		}
		g.integers(orderKey(n), it.part, it.supplier, i+1)
		g.hundredths(100*it.quantity, it.price, it.discount, it.tax)
		g.texts(returned, it.status(), g.dates[it.shipped], g.dates[it.committed], g.dates[it.received], g.pick(instructions), g.pick(shipModes))
		g.end(g.comment(10, 43))
	}
}

// A rowReader reads the rows of a table as they are generated.
type rowReader struct {
	*generator
	table
	done int
}

func (r *rowReader) Read(p []byte) (int, error) {
	for ; len(r.out) < len(p) && r.done < r.groups; r.done++ {
		r.write(r.done + 1)
	}
	if len(r.out) == 0 {
		return 0, io.EOF
	}
	n := copy(p, r.out)
	r.out = append(r.out[:0], r.out[n:]...)
	return n, nil
}
