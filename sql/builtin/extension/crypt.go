package extension

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/crypto/blowfish" //nolint:staticcheck // bcrypt is defined by it, and the bcrypt package takes no salt.

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// A bcrypt hash is $2a$, two digits of cost, $, the salt and the digest.
const (
	bcryptPrefix        = "$2a$"
	leastCost, mostCost = 4, 31
	saltBytes           = 16
)

var (
	bcryptDigits = base64.NewEncoding("./ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789").WithPadding(base64.NoPadding)
	errNotBcrypt = pgerr.Unsupported("a password algorithm other than bf")
)

func bcryptSetting(cost int, salt []byte) string {
	return fmt.Sprintf("%s%02d$%s", bcryptPrefix, cost, bcryptDigits.EncodeToString(salt))
}

func generateSalt(_ *builtin.Call, args []types.Value) (types.Value, error) {
	const usualCost = 6
	cost := int(args[1].Int())
	if cost == 0 {
		cost = usualCost
	}
	if !strings.EqualFold(args[0].Text(), "bf") {
		return types.Null, errNotBcrypt
	} else if cost < leastCost || cost > mostCost {
		return types.Null, builtin.BadArgument("gen_salt: Incorrect number of rounds")
	}
	salt := make([]byte, saltBytes)
	_, err := rand.Read(salt)
	return types.NewText(bcryptSetting(cost, salt)), err
}

func crypt(c *builtin.Call, args []types.Value) (types.Value, error) {
	setting, ok := strings.CutPrefix(args[1].Text(), bcryptPrefix)
	if !ok {
		return types.Null, errNotBcrypt
	}
	digits, encoded, _ := strings.Cut(setting, "$")
	cost, costErr := strconv.Atoi(digits)
	salt, saltErr := bcryptDigits.DecodeString(encoded[:min(len(encoded), bcryptDigits.EncodedLen(saltBytes))])
	if costErr != nil || saltErr != nil || len(digits) != 2 || cost < leastCost || cost > mostCost || len(salt) != saltBytes {
		return types.Null, builtin.BadArgument("invalid salt")
	}
	key := []byte(args[0].Text() + "\x00")
	cipher, err := blowfish.NewSaltedCipher(key, salt)
	for i := 0; i < 1<<cost && err == nil; i++ {
		blowfish.ExpandKey(key, cipher)
		blowfish.ExpandKey(salt, cipher)
		err = c.Poll()
	}
	if err != nil {
		return types.Null, err
	}
	digest := []byte("OrpheanBeholderScryDoubt")
	for range 64 {
		for i := 0; i < len(digest); i += blowfish.BlockSize {
			cipher.Encrypt(digest[i:], digest[i:])
		}
	}
	return types.NewText(bcryptSetting(cost, salt) + bcryptDigits.EncodeToString(digest[:len(digest)-1])), nil
}
