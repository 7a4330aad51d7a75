// Package shop holds the schema and the everyday statements of an online shop, which touch many features.
package shop

import (
	_ "embed"
	"strconv"
	"strings"
)

//go:embed schema.sql
var schema string

//go:embed statements.sql
var statements string

// Schema returns the statements that replace the schema shop and fill it. users is at least 10,000.
func Schema(users int) string { return strings.ReplaceAll(schema, ":users", strconv.Itoa(users)) }

// A Script is for pgbench, and needs the variable users.
type Script struct{ Name, Text string }

// Scripts lists those that only read first.
func Scripts() (scripts []Script) {
	for _, section := range strings.Split(statements, "\n-- ")[1:] {
		name, text, _ := strings.Cut(section, "\n")
		scripts = append(scripts, Script{name, "\\set u random(1, :users)\n" + text})
	}
	return scripts
}
