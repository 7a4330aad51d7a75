package jsonpath

import (
	"cmp"
	"errors"
	"strings"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types/datetime"
	"github.com/spandreldb/spandrel/sql/types/jsonb"
	"github.com/spandreldb/spandrel/sql/types/numeric"
)

// Options is what a path needs beside its document.
type Options struct {
	Settings *datetime.Settings
	// Variables is an object, or missing.
	Variables jsonb.Value
	// Moments is an array of the names of the variables that are dates or times in ISO form, or missing.
	Moments jsonb.Value
	// Print, if not nil, gives the text of a date or a time that is found, from its ISO form and the name of its type.
	Print func(iso, typeName string) (string, error)
	// UseZone allows conversions that depend on the session's time zone.
	UseZone bool
	// Poll is called in loops, and stops the run with its error.
	Poll func() error
}

// Query returns the items that the path finds. With an error, it returns those found before it.
func (p *Path) Query(document jsonb.Value, o Options) ([]jsonb.Value, error) {
	var found []jsonb.Value
	var held budget
	err := p.start(document, o).eval(p.root, item{json: document}, func(it item) error {
		if err := held.spend(it); err != nil {
			return err
		}
		if it.moment != nil && o.Print != nil {
			text, err := o.Print(it.json.Unquoted(), it.moment.String())
			found = append(found, jsonb.NewString(text))
			return err
		}
		found = append(found, it.json)
		return nil
	})
	return found, err
}

// Exists reports whether the path finds anything.
func (p *Path) Exists(document jsonb.Value, o Options) (bool, error) {
	return p.start(document, o).exists(p.root, item{json: document})
}

// Suppressible reports whether err is about the data, which predicates and the silent option hide.
func Suppressible(err error) bool { return pgerr.From(err).Code[:2] == "22" }

// item is a JSON value. For a date or time it is the text, and moment is set.
type item struct {
	json   jsonb.Value
	moment *moment
}

func (it item) is(k jsonb.Kind) bool { return it.moment == nil && it.json.Kind() == k }

func number(d numeric.Decimal) item { return item{json: jsonb.NewNumber(d)} }

// budget counts the bytes of a list of items, as they would be in one array.
type budget int

func (b *budget) spend(it item) error {
	const overhead = 64
	if *b += budget(len(it.json) + overhead); *b > pgerr.MaxValueSize {
		return pgerr.ErrTooLarge
	}
	return nil
}

type sink func(item) error

type runner struct {
	Options
	root, current item
	// lax wraps and unwraps arrays as steps need. lenient passes over steps that do not fit.
	lax, lenient bool
	// size is that of the array being subscripted.
	size int
	// objects counts those that keyvalue has numbered outside the document.
	objects int64
	// probing is the expression of which it is only asked whether it has an item.
	probing *node
}

func (p *Path) start(document jsonb.Value, o Options) *runner {
	return &runner{Options: o, root: item{json: document}, current: item{json: document}, lax: !p.strict, lenient: !p.strict}
}

func (r *runner) mismatch(code pgerr.Code, format string, args ...any) error {
	if r.lenient {
		return nil
	}
	return pgerr.New(code, format, args...)
}

func each(values []jsonb.Value, emit sink) error {
	for _, v := range values {
		if err := emit(item{json: v}); err != nil {
			return err
		}
	}
	return nil
}

func children(v jsonb.Value) (values []jsonb.Value) {
	if v.Kind() == jsonb.KindArray {
		return v.Elements()
	} else if v.Kind() == jsonb.KindObject {
		for _, m := range v.Members() {
			values = append(values, m.Value)
		}
	}
	return values
}

// unwrapping passes on the elements of an array in its place, in lax mode.
func (r *runner) unwrapping(emit sink) sink {
	return func(it item) error {
		if r.lax && it.is(jsonb.KindArray) {
			return each(it.json.Elements(), emit)
		}
		return emit(it)
	}
}

func (n *node) unwraps() bool {
	return n.kind == kindKey || n.kind == kindAnyKey || n.kind == kindFilter || n.kind == kindMethod && n.name != "type" && n.name != "size"
}

// forks reports whether a step may give several items for one.
func (n *node) forks() bool {
	return n.kind > kindKey && n.kind < kindComparison && n.kind != kindFilter
}

// eval runs n and the steps after it.
func (r *runner) eval(n *node, it item, emit sink) error {
	n, it, err := r.follow(n, it)
	if err != nil || it.json == "" {
		return err
	}
	return r.spread(n, it, emit)
}

// follow takes the steps that give one item or none, as most do, and returns the first that may give more.
func (r *runner) follow(n *node, it item) (rest *node, _ item, err error) {
	for err = r.Poll(); n != nil && err == nil && it.json != ""; n = n.next {
		if n.forks() || r.lax && it.is(jsonb.KindArray) && n.unwraps() {
			break
		}
		it, err = r.advance(n, it)
	}
	return n, it, err
}

// spread is eval for what follow leaves.
func (r *runner) spread(n *node, it item, emit sink) error {
	if n == nil {
		return emit(it)
	}
	next := func(it item) error { return r.eval(n.next, it, emit) }
	if n.unwraps() {
		return r.unwrapping(func(it item) error { return r.step(n, it, next) })(it)
	}
	return r.step(n, it, next)
}

// advance takes a step that does not fork. The item is missing if it gives none.
func (r *runner) advance(n *node, it item) (item, error) {
	switch n.kind {
	case kindLiteral:
		return item{json: n.literal}, nil
	case kindRoot:
		return r.root, nil
	case kindCurrent:
		return r.current, nil
	case kindLast:
		return number(numeric.FromInt(int64(r.size - 1))), nil
	case kindVariable:
		if r.Variables == "" || r.Variables.Field(n.name) == "" {
			return item{}, pgerr.New(pgerr.UndefinedObject, `could not find jsonpath variable "%s"`, n.name)
		}
		return r.variable(n.name, r.Variables.Field(n.name)), nil
	case kindKey:
		if v := it.json.Field(n.name); v != "" || r.lenient {
			return item{json: v}, nil
		}
		return item{}, pgerr.New(pgerr.SQLJSONMemberNotFound, `JSON object does not contain key "%s"`, n.name)
	case kindFilter:
		outer := r.current
		r.current = it
		result, err := r.test(n.args[0], it)
		if r.current = outer; result != yes {
			it = item{}
		}
		return it, err
	}
	result, err := r.test(n, it)
	return item{json: [...]jsonb.Value{jsonb.NewBool(false), jsonb.Null, jsonb.NewBool(true)}[result]}, err
}

func (r *runner) step(n *node, it item, next sink) error {
	switch n.kind {
	case kindAnyKey:
		if !it.is(jsonb.KindObject) {
			return r.mismatch(pgerr.SQLJSONObjectNotFound, "jsonpath wildcard member accessor can only be applied to an object")
		}
		return each(children(it.json), next)
	case kindAnyIndex, kindIndex:
		return r.subscript(n, it, next)
	case kindDescendants:
		defer func(was bool) { r.lenient = was }(r.lenient)
		r.lenient = true
		return n.descend(it, 0, next)
	case kindMethod:
		return methods[n.name].run(r, n, it, next)
	case kindSign:
		return r.signed(n, it, next)
	case kindArithmetic:
		return r.arithmetic(n, it, next)
	}
	it, err := r.advance(n, it)
	if err != nil || it.json == "" {
		return err
	}
	return next(it)
}

func (n *node) descend(it item, level int, next sink) error {
	leaf := level > 0 && it.json.Kind() < jsonb.KindArray
	if level >= n.first || n.first == deepest && n.last == deepest && leaf {
		if err := next(it); err != nil {
			return err
		}
	}
	if level == n.last {
		return nil
	}
	return each(children(it.json), func(child item) error { return n.descend(child, level+1, next) })
}

func (r *runner) subscript(n *node, it item, next sink) error {
	size, at := 1, func(int) item { return it }
	if it.is(jsonb.KindArray) {
		size, at = it.json.Len(), func(i int) item { return item{json: it.json.Index(i)} }
	} else if !r.lax {
		return r.mismatch(pgerr.SQLJSONArrayNotFound, "jsonpath array accessor can only be applied to an array")
	}
	defer func(outer int) { r.size = outer }(r.size)
	for pair := 0; pair < max(len(n.args), 1); pair += 2 {
		bounds := [2]int{0, size - 1}
		for i := 0; n.kind == kindIndex && i < len(bounds); i++ {
			r.size = size
			found, err := r.collect(cmp.Or(n.args[pair+i], n.args[pair]), it, false)
			if err != nil {
				return err
			} else if len(found) != 1 || !found[0].is(jsonb.KindNumber) {
				return pgerr.New(pgerr.InvalidSQLJSONSubscript, "jsonpath array subscript is not a single numeric value")
			}
			index, fits := found[0].json.Number().Trunc(0).Int64()
			if bounds[i] = int(index); !fits || index != int64(int32(index)) {
				return pgerr.New(pgerr.InvalidSQLJSONSubscript, "jsonpath array subscript is out of integer range")
			}
		}
		if n.kind == kindIndex && !r.lenient && (bounds[0] < 0 || bounds[0] > bounds[1] || bounds[1] >= size) {
			return pgerr.New(pgerr.InvalidSQLJSONSubscript, "jsonpath array subscript is out of bounds")
		}
		for i := max(bounds[0], 0); i <= min(bounds[1], size-1); i++ {
			if err := next(at(i)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *runner) collect(n *node, it item, unwrap bool) ([]item, error) {
	n, it, err := r.follow(n, it)
	if err != nil || it.json == "" {
		return nil, err
	} else if n == nil && !it.is(jsonb.KindArray) {
		return []item{it}, nil
	}
	var found []item
	var held budget
	emit := func(it item) error { found = append(found, it); return held.spend(it) }
	if unwrap {
		emit = r.unwrapping(emit)
	}
	err = r.spread(n, it, emit)
	return found, err
}

var errFound = errors.New("found")

// exists stops at the first item, unless strict mode must see every error.
func (r *runner) exists(n *node, it item) (bool, error) {
	defer func(outer *node) { r.probing = outer }(r.probing)
	r.probing = n
	n, it, err := r.follow(n, it)
	if err != nil || it.json == "" || n == nil {
		return err == nil && it.json != "", err
	}
	found := false
	err = r.spread(n, it, func(item) error {
		if found = true; r.lax {
			return errFound
		}
		return nil
	})
	if errors.Is(err, errFound) {
		err = nil
	}
	return found, err
}

func (r *runner) signed(n *node, it item, next sink) error {
	operands, err := r.collect(n.args[0], it, true)
	for i := 0; i < len(operands) && err == nil; i++ {
		if !operands[i].is(jsonb.KindNumber) && r.lax && r.probing == n && n.next == nil {
			continue
		} else if !operands[i].is(jsonb.KindNumber) {
			return pgerr.New(pgerr.SQLJSONNumberNotFound, "operand of unary jsonpath operator %s is not a numeric value", n.name)
		} else if n.name == "-" {
			operands[i] = number(operands[i].json.Number().Neg())
		}
		err = next(operands[i])
	}
	return err
}

func (r *runner) operands(n *node, it item) (left, right []item, err error) {
	if left, err = r.collect(n.args[0], it, true); err != nil || len(n.args) == 1 {
		return left, []item{{}}, err
	}
	right, err = r.collect(n.args[1], it, n.name != "starts with")
	return left, right, err
}

func (r *runner) arithmetic(n *node, it item, next sink) error {
	left, right, err := r.operands(n, it)
	if err != nil {
		return err
	} else if len(left) != 1 || len(right) != 1 || !left[0].is(jsonb.KindNumber) || !right[0].is(jsonb.KindNumber) {
		return pgerr.New(pgerr.SingletonSQLJSONItemRequired, "an operand of jsonpath operator %s is not a single numeric value", n.name)
	}
	x, y := left[0].json.Number(), right[0].json.Number()
	switch n.name {
	case "+":
		x, err = x.Add(y).Check()
	case "-":
		x, err = x.Sub(y).Check()
	case "*":
		x, err = x.Mul(y).Check()
	case "/":
		x, err = x.Div(y)
	default:
		x, err = x.Mod(y)
	}
	if err != nil {
		return err
	}
	return next(number(x))
}

// truth is ordered so that AND is the least of two, and OR the greatest.
type truth int

const (
	no truth = iota
	unknown
	yes
)

func truthOf(b bool) truth {
	if b {
		return yes
	}
	return no
}

// orUnknown hides an error about the data.
func orUnknown(t truth, err error) (truth, error) {
	if err != nil && Suppressible(err) {
		return unknown, nil
	}
	return t, err
}

func (r *runner) test(n *node, it item) (truth, error) {
	switch n.kind {
	case kindExists:
		found, err := r.exists(n.args[0], it)
		return orUnknown(truthOf(found), err)
	case kindComparison, kindLikeRegex:
		return orUnknown(r.anyPair(n, it))
	}
	first, err := r.test(n.args[0], it)
	switch {
	case n.kind == kindNot:
		return yes - first, err
	case n.kind == kindIsUnknown:
		return truthOf(first == unknown), err
	case err != nil || first == truthOf(n.name == "||"):
		return first, err
	}
	second, err := r.test(n.args[1], it)
	if n.name == "||" {
		return max(first, second), err
	}
	return min(first, second), err
}

// anyPair is true if some pair of operands passes. In strict mode, one that cannot be compared makes it unknown.
func (r *runner) anyPair(n *node, it item) (truth, error) {
	left, right, err := r.operands(n, it)
	if err != nil {
		return unknown, err
	}
	result := no
	for _, x := range left {
		for _, y := range right {
			t, err := r.compare(n, x, y)
			if err = cmp.Or(err, r.Poll()); err != nil || t == yes && r.lax || t == unknown && !r.lax {
				return t, err
			}
			result = max(result, t)
		}
	}
	return result, nil
}

func (r *runner) compare(n *node, x, y item) (truth, error) {
	var sign int
	switch k := x.json.Kind(); {
	case n.kind == kindLikeRegex && x.is(jsonb.KindString):
		found, err := n.regex.Matches(x.json.Unquoted(), r.Poll)
		return truthOf(found), err
	case n.name == "starts with" && x.is(jsonb.KindString) && y.is(jsonb.KindString):
		return truthOf(strings.HasPrefix(x.json.Unquoted(), y.json.Unquoted())), nil
	case n.kind == kindLikeRegex || n.name == "starts with":
		return unknown, nil
	case x.moment != nil && y.moment != nil && x.moment.hasDate == y.moment.hasDate:
		var err error
		if sign, err = r.compareMoments(*x.moment, *y.moment); err != nil {
			return unknown, err
		}
	case x.is(jsonb.KindNull) != y.is(jsonb.KindNull):
		return truthOf(n.name == "!="), nil
	case !x.is(k) || !y.is(k) || k >= jsonb.KindArray:
		return unknown, nil
	case k == jsonb.KindNumber:
		sign = x.json.Number().Cmp(y.json.Number())
	default:
		sign = cmp.Compare(x.json, y.json)
	}
	if n.name == "!=" {
		return truthOf(sign != 0), nil
	}
	return truthOf(strings.Contains(n.name, "<=>"[sign+1:sign+2])), nil
}
