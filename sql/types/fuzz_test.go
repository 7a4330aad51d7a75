package types_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// fuzzTypes runs check on each type that has values of its own, starting from what encode makes of random ones.
func fuzzTypes(f *testing.F, encode func(*types.Type, types.Value) []byte, check func(*testing.T, *types.Type, []byte)) {
	all := slices.Concat(sampled, slices.DeleteFunc(slices.Clone(types.All()), func(t *types.Type) bool {
		return t.Category == types.CategoryPseudo || slices.Contains(sampled, t)
	}))
	g := generator{rand.New(rand.NewPCG(1, 1)), f}
	for i, typ := range all {
		if f.Add(uint8(i), []byte("1")); i < len(sampled) {
			f.Add(uint8(i), encode(typ, g.value(typ)))
		}
	}
	f.Fuzz(func(t *testing.T, which uint8, data []byte) {
		typ := all[int(which)%len(all)]
		t.Log(typ)
		check(t, typ, data)
	})
}

// checkInput requires that what a client sends is refused with a SQLSTATE, or can be used in every way.
func checkInput(t *testing.T, typ *types.Type, v types.Value, err error) {
	if err != nil {
		if pgerr.From(err).Code == pgerr.InternalError {
			t.Fatal(err)
		}
		return
	}
	env := types.NewEnv()
	loaded, err := typ.Load(typ.AppendStored(nil, v))
	if err != nil || typ.Text(env, loaded) != typ.Text(env, v) {
		t.Fatalf("%q does not survive storage: %v", typ.Text(env, v), err)
	}
	if _, err := typ.ParseBinary(env, typ.AppendBinary(env, nil, v), types.NoTypmod); pgerr.Is(err, pgerr.InternalError) {
		t.Fatal(err)
	}
	if typ.Ordered() && (typ.Compare(v, loaded, nil) != 0 || !slices.Equal(typ.AppendKey(nil, v, types.Order{}), typ.AppendKey(nil, loaded, types.Order{}))) {
		t.Fatalf("%q differs from itself", typ.Text(env, v))
	}
}

func FuzzTextInput(f *testing.F) {
	env := types.NewEnv()
	fuzzTypes(f, func(typ *types.Type, v types.Value) []byte { return typ.AppendText(env, nil, v) }, func(t *testing.T, typ *types.Type, data []byte) {
		if types.CheckText(string(data)) == nil {
			v, err := typ.Parse(env, string(data), types.NoTypmod)
			checkInput(t, typ, v, err)
		}
	})
}

func FuzzBinaryInput(f *testing.F) {
	env := types.NewEnv()
	fuzzTypes(f, func(typ *types.Type, v types.Value) []byte { return typ.AppendBinary(env, nil, v) }, func(t *testing.T, typ *types.Type, data []byte) {
		v, err := typ.ParseBinary(env, data, types.NoTypmod)
		checkInput(t, typ, v, err)
	})
}

func FuzzKeys(f *testing.F) {
	fuzzTypes(f, func(typ *types.Type, v types.Value) []byte { return typ.AppendKey(nil, v, types.Order{}) }, func(t *testing.T, typ *types.Type, data []byte) {
		for _, order := range []types.Order{{}, {Desc: true}} {
			if !typ.Ordered() || !typ.KeyHoldsValue(order) {
				continue
			}
			if _, rest, err := typ.DecodeKey(data, order); err == nil && len(rest) >= len(data) {
				t.Error("a key took no bytes")
			}
		}
	})
}

func FuzzStoredValues(f *testing.F) {
	fuzzTypes(f, func(typ *types.Type, v types.Value) []byte { return typ.AppendFramed(nil, v) }, func(t *testing.T, typ *types.Type, data []byte) {
		if _, rest, err := typ.LoadFramed(data); err == nil && len(rest) >= len(data) {
			t.Error("a value took no bytes")
		}
	})
}
