package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestFlagsOutrankVariables(t *testing.T) {
	t.Setenv("SPANDREL_LISTEN", "variable:1")
	t.Setenv("SPANDREL_JOIN", "a:1,b:2")
	t.Setenv("SPANDREL_MEMORY", "2GiB")
	t.Setenv("SPANDREL_LOG_LEVEL", "warn")
	flags := startCommand().Flags()
	if err := flags.Parse([]string{"--listen", "flag:1"}); err != nil {
		t.Fatal(err)
	}
	if err := readEnvironment(flags); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{"listen": "flag:1", "join": "[a:1,b:2]", "memory": "2147483648", "log-level": "WARN"} {
		if got := flags.Lookup(name).Value.String(); got != want {
			t.Errorf("--%s is %s, want %s", name, got, want)
		}
	}
	t.Setenv("SPANDREL_MEMORY", "plenty")
	if err := readEnvironment(startCommand().Flags()); err == nil || !strings.Contains(err.Error(), "SPANDREL_MEMORY") {
		t.Errorf("a bad size gave %v", err)
	}
}

func TestSecretFiles(t *testing.T) {
	path := filepath.Join(t.TempDir(), "secret")
	t.Setenv(passwordVariable, "")
	t.Setenv(passwordVariable+"_FILE", path)
	for contents, want := range map[string]string{"a b": "a b", "a b\n": "a b", "\ufeffa b\r\n": "a b", "\xff\xfea\x00\n\x00": "a", "\n": ""} {
		if err := os.WriteFile(path, []byte(contents), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := secret(passwordVariable); got != want || (err != nil) != (want == "") {
			t.Errorf("%q: got %q, %v", contents, got, err)
		}
	}
	t.Setenv(passwordVariable, "also")
	if _, err := secret(passwordVariable); err == nil || !strings.Contains(err.Error(), "not both") {
		t.Errorf("two sources gave %v", err)
	}
}
