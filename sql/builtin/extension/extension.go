// Package extension holds what CREATE EXTENSION can install. An extension is a script of SQL
// functions, which call those that this package declares in the schema spandrel.
package extension

import (
	"crypto/hmac"
	"crypto/md5"
	"crypto/rand"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha3"
	"crypto/sha512"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash"
	"strings"
	"time"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// An Extension is a set of functions that are created in one schema.
type Extension struct {
	Name, Version, Comment string
	Script                 string
	// Citext says that it has that type.
	Citext bool
	// Wrapper says that it has a foreign-data wrapper of its name, and so needs a superuser.
	Wrapper bool
}

func function(signature, traits, body string) string {
	return fmt.Sprintf("CREATE FUNCTION %s LANGUAGE sql STRICT %s AS $$SELECT %s$$;\n", signature, traits, body)
}

func namespace(name, digit string) string {
	return function("uuid_ns_"+name+"() RETURNS uuid", "IMMUTABLE", "'6ba7b81"+digit+"-9dad-11d1-80b4-00c04fd430c8'::uuid")
}

// Available lists the extensions.
var Available = []Extension{
	{Name: "pg_stat_statements", Version: "1.11", Comment: "statistics of statements, which are kept whether or not it is installed"},
	{Name: "citext", Version: "1.8", Comment: "text whose comparisons ignore case", Citext: true},
	{Name: "postgres_fdw", Version: "1.1", Comment: "reads tables in other PostgreSQL and Spandrel databases", Wrapper: true, Script: "" +
		function("postgres_fdw_disconnect(text) RETURNS bool", "VOLATILE", "spandrel.disconnect_server($1)") +
		function("postgres_fdw_disconnect_all() RETURNS bool", "VOLATILE", "spandrel.disconnect_servers()")},
	{Name: "pgcrypto", Version: "1.3", Comment: "digests, password hashes and random values", Script: "" +
		function("digest(text, text) RETURNS bytea", "IMMUTABLE", "spandrel.digest($1, $2)") +
		function("digest(bytea, text) RETURNS bytea", "IMMUTABLE", "spandrel.digest($1, $2)") +
		function("hmac(text, text, text) RETURNS bytea", "IMMUTABLE", "spandrel.hmac($1, $2, $3)") +
		function("hmac(bytea, bytea, text) RETURNS bytea", "IMMUTABLE", "spandrel.hmac($1, $2, $3)") +
		function("crypt(text, text) RETURNS text", "IMMUTABLE", "spandrel.crypt($1, $2)") +
		function("gen_salt(text) RETURNS text", "VOLATILE", "spandrel.salt($1, 0)") +
		function("gen_salt(text, int) RETURNS text", "VOLATILE", "spandrel.salt($1, $2)") +
		function("gen_random_bytes(int) RETURNS bytea", "VOLATILE", "spandrel.random_bytes($1)") +
		function("gen_random_uuid() RETURNS uuid", "VOLATILE", "pg_catalog.gen_random_uuid()")},
	{Name: "uuid-ossp", Version: "1.1", Comment: "UUIDs of versions 1, 3, 4 and 5", Script: "" +
		function("uuid_nil() RETURNS uuid", "IMMUTABLE", "'00000000-0000-0000-0000-000000000000'::uuid") +
		namespace("dns", "0") + namespace("url", "1") + namespace("oid", "2") + namespace("x500", "4") +
		function("uuid_generate_v1() RETURNS uuid", "VOLATILE", "spandrel.uuid_of_time()") +
		function("uuid_generate_v1mc() RETURNS uuid", "VOLATILE", "spandrel.uuid_of_time()") +
		function("uuid_generate_v3(namespace uuid, name text) RETURNS uuid", "IMMUTABLE", "spandrel.uuid_of_name($1, $2, 3)") +
		function("uuid_generate_v4() RETURNS uuid", "VOLATILE", "pg_catalog.gen_random_uuid()") +
		function("uuid_generate_v5(namespace uuid, name text) RETURNS uuid", "IMMUTABLE", "spandrel.uuid_of_name($1, $2, 5)")},
}

var digests = map[string]func() hash.Hash{
	"md5": md5.New, "sha1": sha1.New, "sha224": sha256.New224, "sha256": sha256.New, "sha384": sha512.New384, "sha512": sha512.New,
	"sha3-256": func() hash.Hash { return sha3.New256() }, "sha3-512": func() hash.Hash { return sha3.New512() },
}

// digest takes the data, a key if there is one, and the name of the algorithm.
func digest(_ *builtin.Call, args []types.Value) (types.Value, error) {
	name := args[len(args)-1].Text()
	algorithm := digests[strings.ToLower(name)]
	if algorithm == nil {
		return types.Null, pgerr.New(pgerr.InvalidParameterValue, "Cannot use %q: No such hash algorithm", name)
	}
	h := algorithm()
	if len(args) == 3 {
		h = hmac.New(algorithm, args[1].Bytes())
	}
	_, err := h.Write(args[0].Bytes())
	return types.NewBytes(h.Sum(nil)), err
}

func randomBytes(_ *builtin.Call, args []types.Value) (types.Value, error) {
	const most = 1024
	if n := args[0].Int(); n < 1 || n > most {
		return types.Null, pgerr.New(pgerr.ExternalRoutineInvocationException, "Length not in range")
	}
	random := make([]byte, args[0].Int())
	_, err := rand.Read(random)
	return types.NewBytes(random), err
}

// stamped makes a UUID of a version from the first 16 of some bytes.
func stamped(c *builtin.Call, id []byte, version byte) (types.Value, error) {
	id[6], id[8] = id[6]&0x0f|version<<4, id[8]&0x3f|0x80
	return types.UUID.Parse(c.Env, hex.EncodeToString(id[:16]), types.NoTypmod)
}

func uuidOfName(c *builtin.Call, args []types.Value) (types.Value, error) {
	input := append(types.UUID.AppendBinary(c.Env, nil, args[0]), args[1].Text()...)
	if args[2].Int() == 3 {
		sum := md5.Sum(input)
		return stamped(c, sum[:], 3)
	}
	sum := sha1.Sum(input)
	return stamped(c, sum[:], 5)
}

// uuidOfTime has a random node, marked as a multicast address so that it is no real one.
func uuidOfTime(c *builtin.Call, _ []types.Value) (types.Value, error) {
	const ticksFrom1582To1970 = 0x01b21dd213814000
	id := make([]byte, 16)
	if _, err := rand.Read(id[8:]); err != nil {
		return types.Null, err
	}
	ticks := uint64(time.Now().UnixNano()/100 + ticksFrom1582To1970)
	binary.BigEndian.PutUint64(id, ticks<<32|ticks>>16&0xffff0000|ticks>>48)
	id[10] |= 1
	return stamped(c, id, 1)
}

// Declare declares the functions that the scripts call, and those of citext.
func Declare(t *builtin.Table) {
	declareCitext(t)
	t.Func("spandrel.digest(text, text) bytea", digest)
	t.Func("spandrel.digest(bytea, text) bytea", digest)
	t.Func("spandrel.hmac(text, text, text) bytea", digest)
	t.Func("spandrel.hmac(bytea, bytea, text) bytea", digest)
	t.Func("spandrel.crypt(text, text) text", crypt)
	t.Func("spandrel.salt(text, int4) text volatile", generateSalt)
	t.Func("spandrel.random_bytes(int4) bytea volatile", randomBytes)
	t.Func("spandrel.uuid_of_name(uuid, text, int4) uuid", uuidOfName)
	t.Func("spandrel.uuid_of_time() uuid volatile", uuidOfTime)
}
