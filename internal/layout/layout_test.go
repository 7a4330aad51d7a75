// Package layout tests that the source tree keeps the shape that docs/architecture.md describes.
package layout

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const module = "github.com/spandreldb/spandrel/"

var root = os.DirFS("../..")

// layers runs from the bottom up. A package belongs to the longest entry that contains it, and may
// import its own layer and those before it. Folders that share a line share a layer.
var layers = [][]string{
	{"internal/codec", "internal/certs", "internal/socket", "internal/sysmon", "internal/worker"},
	{"clock"},
	{"internal/rpc"},
	{"raftgroup"},
	{"kv"},
	{"txn"},
	{"sql/pgerr"},
	{"sql/types", "sql/password"},
	{"sql/builtin", "sql/spool"},
	{"sql/parse"},
	{"sql/catalog"},
	{"sql/table", "sql/foreign"},
	{"sql/tree"},
	{"sql/bind"},
	{"sql/plan", "sql/deparse"},
	{"sql/exec"},
	{"sql/stream"},
	{"sql/ddl", "sql/sysview", "sql/copy", "sql/settings"},
	{"sql/routine", "sql/notify", "sql/physical", "sql/usage", "sql/xid", "sql/expiry"},
	{"sql/monitor"},
	{"sql"},
	{"pgwire"},
	{"internal/console"},
	{"internal/node"},
	{"internal", "sql/sqltest"}, // the shell, the demo, the fault harness and test support
	{"cmd"},
}

// hidden lists what a folder must not import although it lies below.
var hidden = map[string][]string{
	"sql":    {"raftgroup"},
	"pgwire": {"raftgroup", "kv", "sql/plan"},
}

func within(pkg, folder string) bool { return pkg == folder || strings.HasPrefix(pkg, folder+"/") }

func layerOf(pkg string) int {
	layer, longest := -1, 0
	for i, folders := range layers {
		for _, folder := range folders {
			if within(pkg, folder) && len(folder) > longest {
				layer, longest = i, len(folder)
			}
		}
	}
	return layer
}

func allowed(from, to string) bool {
	for folder, targets := range hidden {
		if within(from, folder) && slices.ContainsFunc(targets, func(t string) bool { return within(to, t) }) {
			return false
		}
	}
	// Fault hooks stay out of reach of a normal node: only the command links the harness.
	if within(to, "internal/jepsen") {
		return within(from, "internal/jepsen") || within(from, "cmd")
	}
	return layerOf(to) >= 0 && layerOf(to) <= layerOf(from)
}

func TestImportsPointDown(t *testing.T) {
	checked := 0
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && name != "." && (entry.Name()[0] == '.' || entry.Name() == "testdata") {
			return fs.SkipDir
		}
		if path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") {
			return nil
		}
		source, err := fs.ReadFile(root, name)
		if err != nil {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			imported, err := strconv.Unquote(spec.Path.Value)
			if err != nil {
				return err
			}
			if to, ours := strings.CutPrefix(imported, module); ours {
				checked++
				if !allowed(path.Dir(name), to) {
					t.Errorf("%s must not import %s", name, to)
				}
			}
		}
		return nil
	})
	if err != nil || checked == 0 {
		t.Fatalf("checked %d imports: %v", checked, err)
	}
}

func TestWrongImportsAreRefused(t *testing.T) {
	for _, edge := range [][2]string{
		{"kv/system", "txn"},
		{"sql/types", "sql/exec"},
		{"sql/exec", "sql"},
		{"sql/table", "raftgroup"},
		{"internal/testcluster", "internal/jepsen/faultnode"},
	} {
		if allowed(edge[0], edge[1]) {
			t.Errorf("%s may import %s", edge[0], edge[1])
		}
	}
}

// Folders with no Go in them, such as a node's data or a harness report, are not source.
func TestTopLevelFolders(t *testing.T) {
	known := []string{"clock", "cmd", "docs", "internal", "kv", "pgwire", "raftgroup", "sql", "txn"}
	for _, pattern := range []string{"*.go", "*/*.go", "*/*/*.go", "*/*/*/*.go"} {
		files, err := fs.Glob(root, pattern)
		if err != nil {
			t.Fatal(err)
		}
		for _, file := range files {
			if top, _, _ := strings.Cut(file, "/"); !slices.Contains(known, top) {
				t.Errorf("%s is outside the top-level folders %v", file, known)
			}
		}
	}
}
