package tsearch

import (
	"slices"
	"strings"
)

// Config is a built-in configuration of text search. It has one dictionary for words.
type Config struct {
	Name, Dictionary   string
	OID, DictionaryOID uint32
}

// Simple only lowers the case of words.
var Simple = &Config{"simple", "simple", 3748, 3765}

// Configs lists the configurations. Their OIDs are stored.
var Configs = []*Config{
	Simple,
	stemming("danish", 13279), stemming("dutch", 13281), stemming("english", 13283), stemming("finnish", 13287),
	stemming("french", 13289), stemming("german", 13291), stemming("hungarian", 13297), stemming("italian", 13303),
	stemming("norwegian", 13309), stemming("portuguese", 13311), stemming("russian", 13315), stemming("spanish", 13319),
	stemming("swedish", 13321), stemming("turkish", 13325),
}

func stemming(language string, oid uint32) *Config {
	return &Config{language, language + "_stem", oid, oid - 1}
}

// FindConfig returns the first configuration that match accepts, or nil.
func FindConfig(match func(*Config) bool) *Config {
	if i := slices.IndexFunc(Configs, match); i >= 0 {
		return Configs[i]
	}
	return nil
}

// LocalName reads the name of a configuration or a dictionary, which may be quoted and qualified.
func LocalName(written string) string {
	parts := strings.Split(written, ".")
	for i, part := range parts {
		if part = strings.TrimSpace(part); len(part) > 1 && part[0] == '"' && part[len(part)-1] == '"' {
			parts[i] = part[1 : len(part)-1]
		} else {
			parts[i] = strings.ToLower(part)
		}
	}
	return strings.TrimPrefix(strings.Join(parts, "."), "pg_catalog.")
}

// ConfigNamed returns the configuration that a name means, or nil.
func ConfigNamed(written string) *Config {
	name := LocalName(written)
	return FindConfig(func(c *Config) bool { return c.Name == name })
}
