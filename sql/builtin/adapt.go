package builtin

import (
	"strings"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// Unary makes a Scalar of a function of one value that needs no context.
func Unary(f func(a types.Value) (types.Value, error)) Scalar {
	return func(_ *Call, args []types.Value) (types.Value, error) { return f(args[0]) }
}

// Identity returns its first argument.
func Identity(_ *Call, args []types.Value) (types.Value, error) { return args[0], nil }

// Commuted is f with its two arguments swapped.
func Commuted(f Scalar) Scalar {
	return func(c *Call, args []types.Value) (types.Value, error) {
		return f(c, []types.Value{args[1], args[0]})
	}
}

// Not negates a function that returns a boolean.
func Not(f Scalar) Scalar {
	return func(c *Call, args []types.Value) (types.Value, error) {
		v, err := f(c, args)
		return types.NewBool(!v.Bool()), err
	}
}

// Each iterates over values that are already computed.
func Each(values []types.Value) Iterator {
	return func() (v types.Value, ok bool, err error) {
		if ok = len(values) > 0; ok {
			v, values = values[0], values[1:]
		}
		return v, ok, nil
	}
}

// Elements makes a set-returning function of one that returns an array, or NULL for no rows.
func Elements(f Scalar) SetFunc {
	return func(c *Call, args []types.Value) (Iterator, error) {
		v, err := f(c, args)
		if err != nil || v.IsNull() {
			return Each(nil), err
		}
		return Each(v.Array().Elems), nil
	}
}

// Spread returns the arguments from an index on, and their types. If the caller wrote VARIADIC,
// they are the elements of that array, and ok is false if it is NULL.
func (c *Call) Spread(args []types.Value, from int) (values []types.Value, typeOf func(int) *types.Type, ok bool) {
	if !c.Packed {
		return args[from:], func(i int) *types.Type { return c.Args[from+i] }, true
	} else if args[from].IsNull() {
		return nil, nil, false
	}
	return args[from].Array().Elems, func(int) *types.Type { return c.Args[from].Base().Elem }, true
}

// BadArgument returns the error for an argument whose value makes no sense.
func BadArgument(format string, args ...any) error {
	return pgerr.New(pgerr.InvalidParameterValue, format, args...)
}

// Cached returns compile(source), and calls it only if source differs from the last time.
func Cached[T any](c *Call, source string, compile func(string) (T, error)) (T, error) {
	type entry struct {
		source   string
		compiled T
	}
	if last, ok := c.Cache.(*entry); ok && last.source == source {
		return last.compiled, nil
	}
	source = strings.Clone(source)
	compiled, err := compile(source)
	if err == nil {
		c.Cache = &entry{source, compiled}
	}
	return compiled, err
}
