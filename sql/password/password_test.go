package password

import (
	"reflect"
	"testing"

	"github.com/xdg-go/scram"
)

func TestVerifierMatchesItsPassword(t *testing.T) {
	verifier, err := Verifier("pencil")
	if err != nil {
		t.Fatal(err)
	}
	got, ok := Credentials(verifier)
	client, _ := scram.SHA256.NewClient("", "pencil", "")
	if want, _ := client.GetStoredCredentialsWithError(got.KeyFactors); !ok || !reflect.DeepEqual(got, want) {
		t.Errorf("%s reads as %v", verifier, got)
	}
	if again, _ := Verifier(verifier); again != verifier {
		t.Errorf("a verifier was hashed again, to %s", again)
	}
}
