// Package number declares the arithmetic, mathematical functions and casts of the types of number.
package number

import (
	"math"
	"math/bits"
	"strconv"
	"strings"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/numeric"
)

type (
	call  = builtin.Call
	value = types.Value
)

// Declare adds the family to t.
func Declare(t *builtin.Table) {
	declareIntegers(t)
	declareFloats(t)
	declareDecimals(t)
	declareMoney(t)
	declareCasts(t)
}

var integers = []*types.Type{types.Int2, types.Int4, types.Int8}

// narrow returns i as a value of t, unless it does not fit or has already overflowed.
func narrow(t *types.Type, i int64, ok bool) (value, error) {
	if unused := uint(64-8*t.Len) & 63; !ok || i<<unused>>unused != i {
		return types.Null, types.OutOfRange(t)
	}
	return types.NewInt(i), nil
}

func add(t *types.Type) builtin.Scalar {
	return func(_ *call, a []value) (value, error) {
		x, y := a[0].Int(), a[1].Int()
		return narrow(t, x+y, (x+y > x) == (y > 0))
	}
}

func subtract(t *types.Type) builtin.Scalar {
	return func(_ *call, a []value) (value, error) {
		x, y := a[0].Int(), a[1].Int()
		return narrow(t, x-y, (x-y < x) == (y > 0))
	}
}

func product(x, y int64) (int64, bool) {
	hi, lo := bits.Mul64(uint64(x), uint64(y))
	return int64(lo), int64(hi)-x>>63&y-y>>63&x == int64(lo)>>63
}

func multiply(t *types.Type) builtin.Scalar {
	return func(_ *call, a []value) (value, error) {
		p, ok := product(a[0].Int(), a[1].Int())
		return narrow(t, p, ok)
	}
}

func divide(t *types.Type) builtin.Scalar {
	return func(_ *call, a []value) (value, error) {
		x, y := a[0].Int(), a[1].Int()
		if y == 0 {
			return types.Null, numeric.ErrDivisionByZero
		}
		return narrow(t, x/y, x != math.MinInt64 || y != -1)
	}
}

func modulo(_ *call, a []value) (value, error) {
	if a[1].Int() == 0 {
		return types.Null, numeric.ErrDivisionByZero
	}
	return types.NewInt(a[0].Int() % a[1].Int()), nil
}

func gcd(x, y int64) int64 {
	for y != 0 {
		x, y = y, x%y
	}
	return x
}

func absolute(t *types.Type, i int64) (value, error) {
	return narrow(t, max(i, -i), i != math.MinInt64)
}

func declareIntegers(t *builtin.Table) {
	for _, left := range integers {
		for _, right := range integers {
			result, name := left, left.Name
			if left != right {
				name += right.Name[len("int"):]
			}
			if right.Len > left.Len {
				result = right
			}
			args := "(" + left.Name + ", " + right.Name + ") " + result.Name
			t.Func("+ "+name+"pl"+args, add(result))
			t.Func("- "+name+"mi"+args, subtract(result))
			t.Func("* "+name+"mul"+args, multiply(result))
			t.Func("/ "+name+"div"+args, divide(result))
		}
		declareWidth(t, left)
	}
	for name, base := range [...]int{2, 8, 16} {
		for _, typ := range integers[1:] {
			t.Func([...]string{"to_bin", "to_oct", "to_hex"}[name]+"("+typ.Name+") text", func(_ *call, a []value) (value, error) {
				return types.NewText(strconv.FormatUint(uint64(a[0].Int())&(1<<(8*typ.Len)-1), base)), nil
			})
		}
	}
}

func declareWidth(t *builtin.Table, typ *types.Type) {
	declare := func(signature string, f builtin.Scalar) { t.Func(strings.ReplaceAll(signature, "T", typ.Name), f) }
	unused := 64 - 8*typ.Len
	bitwise := func(signature string, f func(x, y int64) int64) {
		declare(signature, func(_ *call, a []value) (value, error) {
			return types.NewInt(f(a[0].Int(), a[len(a)-1].Int()) << unused >> unused), nil
		})
	}
	shiftMask := int64(max(8*typ.Len, 32) - 1)
	bitwise("& Tand(T, T) T", func(x, y int64) int64 { return x & y })
	bitwise("| Tor(T, T) T", func(x, y int64) int64 { return x | y })
	bitwise("# Txor(T, T) T", func(x, y int64) int64 { return x ^ y })
	bitwise("~ Tnot(T) T", func(x, _ int64) int64 { return ^x })
	bitwise("<< Tshl(T, int4) T", func(x, y int64) int64 { return x << (y & shiftMask) })
	bitwise(">> Tshr(T, int4) T", func(x, y int64) int64 { return x >> (y & shiftMask) })
	bitwise("Tlarger(T, T) T", func(x, y int64) int64 { return max(x, y) })
	bitwise("Tsmaller(T, T) T", func(x, y int64) int64 { return min(x, y) })
	declare("% Tmod mod(T, T) T", modulo)
	declare("+ Tup(T) T", builtin.Identity)
	declare("- Tum(T) T", func(_ *call, a []value) (value, error) { return narrow(typ, -a[0].Int(), a[0].Int() != math.MinInt64) })
	declare("@ Tabs abs(T) T", func(_ *call, a []value) (value, error) { return absolute(typ, a[0].Int()) })
	if typ == types.Int2 {
		return
	}
	declare("gcd(T, T) T", func(_ *call, a []value) (value, error) { return absolute(typ, gcd(a[0].Int(), a[1].Int())) })
	declare("lcm(T, T) T", func(_ *call, a []value) (value, error) {
		x, y := a[0].Int(), a[1].Int()
		if x == 0 || y == 0 {
			return types.NewInt(0), nil
		} else if p, ok := product(x/gcd(x, y), y); ok {
			return absolute(typ, p)
		}
		return types.Null, types.OutOfRange(typ)
	})
	t.Set(strings.ReplaceAll("generate_series(T, T) setof T", "T", typ.Name), intSeries)
	t.Set(strings.ReplaceAll("generate_series(T, T, T) setof T", "T", typ.Name), intSeries)
}

var errZeroStep = builtin.BadArgument("step size cannot equal zero")

func intSeries(_ *call, a []value) (builtin.Iterator, error) {
	next, stop, step, overflowed := a[0].Int(), a[1].Int(), int64(1), false
	if len(a) > 2 {
		if step = a[2].Int(); step == 0 {
			return nil, errZeroStep
		}
	}
	return func() (value, bool, error) {
		i := next
		if overflowed || step > 0 && i > stop || step < 0 && i < stop {
			return types.Null, false, nil
		}
		next += step
		overflowed = (next > i) != (step > 0)
		return types.NewInt(i), true, nil
	}, nil
}

func declareMoney(t *builtin.Table) {
	t.Func("+ cash_pl(money, money) money", add(types.Money))
	t.Func("- cash_mi(money, money) money", subtract(types.Money))
	t.Func("cash_words(money) text", builtin.Unary(cashWords))
	t.Func("cashlarger(money, money) money", func(_ *call, a []value) (value, error) { return types.NewInt(max(a[0].Int(), a[1].Int())), nil })
	t.Func("cashsmaller(money, money) money", func(_ *call, a []value) (value, error) { return types.NewInt(min(a[0].Int(), a[1].Int())), nil })
	t.Func("/(money, money) float8", func(_ *call, a []value) (value, error) {
		return quotient(types.Float8, float64(a[0].Int()), float64(a[1].Int()))
	})
	for _, typ := range integers {
		t.Func("*(money, "+typ.Name+") money", multiply(types.Money))
		t.Func("*("+typ.Name+", money) money", multiply(types.Money))
		t.Func("/(money, "+typ.Name+") money", divide(types.Money))
	}
	times := func(_ *call, a []value) (value, error) {
		return roundFloat(types.Money, float64(a[0].Int())*a[1].Float())
	}
	for _, typ := range floats {
		t.Func("*(money, "+typ.Name+") money", times)
		t.Func("*("+typ.Name+", money) money", builtin.Commuted(times))
		t.Func("/(money, "+typ.Name+") money", func(_ *call, a []value) (value, error) {
			if a[1].Float() == 0 {
				return types.Null, numeric.ErrDivisionByZero
			}
			return roundFloat(types.Money, float64(a[0].Int())/a[1].Float())
		})
	}
}
