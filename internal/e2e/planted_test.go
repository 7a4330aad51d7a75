package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var planted = flag.Bool("planted", false, "check that the harness catches planted bugs; takes some minutes")

// A bug replaces what a pattern matches in one file of a scratch build, so the product has no switch for it.
type bug struct {
	name, file, correct, broken string
	flags                       string // that bring it out
}

var bugs = []bug{
	{
		"no commit wait", "kv/system/time.go",
		`(t clock.Timestamp\) error {\s+)if c.spin\(t\) {`, "${1}if true {",
		"--workload=register,set --isolation=repeatable-read --fault=delay,clock-drift --fault-time=20s --clients=6 --rate=500",
	},
	{
		"no prepare check", "kv/replica/prepare.go",
		`err = r.validate\(op.Items, op.Guards, in.stamp\)`, "",
		"--workload=append --isolation=serializable --fault=move-leaders --clients=6 --rate=200",
	},
	{
		"no sync", "raftgroup/raftlog/sync.go",
		`ApplyNoSyncWait\((.*), pebble.Sync\)`, "Apply($1, pebble.NoSync)",
		"--workload=set --isolation=repeatable-read --fault=power-loss-all",
	},
	{
		"reading past a lease", "kv/replica/tenure.go",
		` \|\| at >= held.Expiry:`, ":",
		"--workload=register,set --fault=pause,partition,one-way-partition --fault-time=3s --clients=6 --rate=100",
	},
	{
		"recovery without a logged refusal", "kv/replica/outcome.go",
		`if found \|\| err != nil {`, "if found || true {",
		"--workload=append,bank --isolation=repeatable-read --fault=partial-partition,pause,delay,drop-connections --fault-time=3s --clients=6 --rate=100",
	},
}

// Only a checker's finding counts: a crash or a hang would not show that the checkers work.
var checkerFinding = regexp.MustCompile(`(?m)^\S+: (G\S+|lost \w+|stale read|aborted read|incompatible order|not linearizable|wrong \w+|partial commit) \(\d+ found\)`)

func TestPlantedBugsAreCaught(t *testing.T) {
	if !*planted {
		t.Skip("needs -planted")
	}
	const seeds = 8
	for _, b := range bugs {
		t.Run(b.name, func(t *testing.T) {
			program := b.build(t)
			for seed := 1; seed <= seeds; seed++ {
				args := strings.Fields(fmt.Sprintf("jepsen --time=30s --seed=%d %s", seed, b.flags))
				out, err := exec.CommandContext(bounded(t), program, append(args, "--out", t.TempDir())...).CombinedOutput()
				if finding := checkerFinding.Find(out); finding != nil {
					t.Logf("seed %d: %s", seed, finding)
					return
				} else if err != nil {
					t.Logf("seed %d: %v\n%s", seed, err, out)
				}
			}
			t.Errorf("not caught in %d runs", seeds)
		})
	}
}

func TestPlantedBugsFitTheCode(t *testing.T) {
	for _, b := range bugs {
		b.plant(t)
	}
}

func (b bug) plant(t *testing.T) (original string, changed []byte) {
	original, err := filepath.Abs(filepath.Join("../..", b.file))
	must(t, err)
	source, err := os.ReadFile(original)
	must(t, err)
	correct := regexp.MustCompile(b.correct)
	if !correct.Match(source) {
		t.Fatalf("%s has nothing that matches %s", b.file, b.correct)
	}
	return original, correct.ReplaceAll(source, []byte(b.broken))
}

func (b bug) build(t *testing.T) (program string) {
	original, source := b.plant(t)
	dir := t.TempDir()
	program, changed, overlay := filepath.Join(dir, "spandrel"), filepath.Join(dir, "changed.go"), filepath.Join(dir, "overlay.json")
	must(t, os.WriteFile(changed, source, 0o600))
	replacements, err := json.Marshal(map[string]map[string]string{"Replace": {original: changed}})
	must(t, err)
	must(t, os.WriteFile(overlay, replacements, 0o600))
	must(t, build(program, "-overlay", overlay))
	return program
}
