// Package password makes and reads SCRAM-SHA-256 verifiers, in the form in which PostgreSQL stores them.
// A password itself is never stored.
package password

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"encoding/base64"
	"fmt"
	"regexp"
	"strconv"

	"github.com/xdg-go/scram"
)

const (
	iterations = 4096
	saltSize   = 16
)

// Verifier returns what to store for a password. Text that is already a verifier is returned as it is.
func Verifier(password string) (string, error) {
	if _, ok := Credentials(password); ok {
		return password, nil
	}
	client, err := scram.SHA256.NewClient("", password, "")
	if err != nil {
		// As in PostgreSQL, a password that cannot be normalized is used as it is.
		if client, err = scram.SHA256.NewClientUnprepped("", password, ""); err != nil {
			return "", err
		}
	}
	c, err := client.GetStoredCredentialsWithError(scram.KeyFactors{Salt: rand.Text()[:saltSize], Iters: iterations})
	encode := base64.StdEncoding.EncodeToString
	return fmt.Sprintf("SCRAM-SHA-256$%d:%s$%s:%s", c.Iters, encode([]byte(c.Salt)), encode(c.StoredKey), encode(c.ServerKey)), err
}

var form = regexp.MustCompile(`^SCRAM-SHA-256\$(\d{1,9}):([^$]+)\$([^:]{44}):(.{44})$`)

// Credentials reads a verifier.
func Credentials(verifier string) (c scram.StoredCredentials, ok bool) {
	parts := form.FindStringSubmatch(verifier)
	if parts == nil {
		return c, false
	}
	var decoded [3][]byte
	for i := range decoded {
		var err error
		if decoded[i], err = base64.StdEncoding.DecodeString(parts[2+i]); err != nil {
			return c, false
		}
	}
	count, err := strconv.Atoi(parts[1])
	c.Iters, c.Salt, c.StoredKey, c.ServerKey = count, string(decoded[0]), decoded[1], decoded[2]
	return c, err == nil
}

// Decoy returns credentials that no password matches. Like real ones, they
// show a client the same salt each time that it gives the same user.
func Decoy(secret, user string) scram.StoredCredentials {
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write([]byte(user))
	return scram.StoredCredentials{
		KeyFactors: scram.KeyFactors{Salt: base32.StdEncoding.EncodeToString(mac.Sum(nil))[:saltSize], Iters: iterations},
		StoredKey:  make([]byte, sha256.Size),
		ServerKey:  make([]byte, sha256.Size),
	}
}
