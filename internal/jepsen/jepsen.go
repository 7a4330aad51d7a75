// Package jepsen is the fault harness behind `spandrel jepsen`. It starts a cluster of real processes, runs
// workloads on it while a nemesis hurts it, heals it, reads everything back, and checks the histories.
//
// A run is valid only if it proved something: a workload with no successful operation is a finding.
// docs/testing.md describes the workloads, the faults and the files that a run leaves.
package jepsen

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spandreldb/spandrel/internal/jepsen/faultnode"
	"github.com/spandreldb/spandrel/internal/jepsen/history"
	"github.com/spandreldb/spandrel/internal/jepsen/nemesis"
	"github.com/spandreldb/spandrel/internal/jepsen/report"
	"github.com/spandreldb/spandrel/internal/jepsen/workload"
	"github.com/spandreldb/spandrel/internal/localcluster"
	"github.com/spandreldb/spandrel/kv"
)

// ReportName is the page that a run leaves in its folder.
const ReportName = "report.html"

type run struct {
	Config
	progress io.Writer
	tests    []workload.Test
	epoch    time.Time // when the clients start
	result   report.Run

	// These are nil in a run on given servers.
	cluster *localcluster.Cluster
	nemesis *nemesis.Nemesis
	probe   workload.Test
}

// Run makes one run, in a folder that must be new or empty. Anomalies are in the result; an error means
// that the run could not be made.
func Run(ctx context.Context, config Config, progress io.Writer) (*report.Run, error) {
	r := &run{Config: config, progress: progress, result: report.Run{Seed: config.Seed}}
	tests, testsErr := r.Config.tests(&r.epoch)
	faults, faultsErr := r.faults()
	if err := errors.Join(r.validate(), testsErr, faultsErr); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(r.Dir, 0o755); err != nil {
		return nil, err
	}
	if entries, err := os.ReadDir(r.Dir); err != nil || len(entries) > 0 {
		return nil, errors.Join(err, fmt.Errorf("%s must be a new or empty folder", r.Dir))
	}
	r.tests, r.result.Target = tests, "a given server"
	if err := r.exercise(ctx, faults); err != nil {
		return nil, err
	}
	if err := r.check(); err != nil {
		return nil, err
	}
	if r.cluster != nil && r.result.Valid() {
		for _, n := range r.cluster.Nodes[:r.Nodes] {
			if err := faultnode.Discard(n.Dir); err != nil {
				return nil, err
			}
		}
	}
	return &r.result, r.create(ReportName, r.result.WriteHTML)
}

// exercise records the histories.
func (r *run) exercise(ctx context.Context, faults []*nemesis.Kind) (err error) {
	if len(r.URLs) == 0 {
		if r.cluster, err = localcluster.New(r.Dir, r.Nodes+1, r.Program, faultnode.Command); err != nil {
			return err
		}
		r.nemesis, err = nemesis.Start(ctx, r.cluster, r.Nodes)
		defer r.nemesis.Close()
		defer func() { err = errors.Join(err, r.cluster.Close()) }()
		if err != nil {
			return err
		}
		for _, n := range r.cluster.Nodes[:r.Nodes] {
			r.URLs = append(r.URLs, n.URL)
		}
		r.probe, r.result.Target = workload.NewProbe(r.Nodes, &r.epoch), fmt.Sprintf("%d nodes", r.Nodes)
		r.tests = append(r.tests, r.probe)
	}
	if err := r.setUp(ctx); err != nil {
		return err
	}
	fmt.Fprintf(r.progress, "Running %d workloads for %v with seed %d\n", len(r.tests), r.Duration, r.Seed)
	if err := r.load(ctx, faults); err != nil {
		return err
	}
	if len(r.result.Failures) == 0 {
		r.readBack(ctx)
	}
	return ctx.Err()
}

// client connects to the servers in turn.
func (r *run) client(t workload.Test, process, turn int) (*workload.Client, error) {
	node := turn % len(r.URLs)
	c, err := workload.NewClient(r.URLs[node], node+1, process, t.Options().Level)
	if err == nil && r.nemesis != nil {
		c.OnHang = r.nemesis.DumpStacks
	}
	return c, err
}

func (r *run) withClient(t workload.Test, process, turn int, use func(*workload.Client) error) error {
	c, err := r.client(t, process, turn)
	if err != nil {
		return err
	}
	defer c.Close()
	return use(c)
}

// setUp creates the tables and, on a cluster of its own, cuts each into ranges led by different nodes.
func (r *run) setUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*workload.Patience)
	defer cancel()
	var tables []string
	for i, t := range r.tests {
		if err := r.withClient(t, 0, i, func(c *workload.Client) error { return t.Setup(ctx, c) }); err != nil {
			return err
		}
		tables = append(tables, t.Tables()...)
	}
	if r.cluster == nil {
		return nil
	}
	r.nemesis.Aim(tables, workload.SplitKey)
	for _, table := range tables {
		sql := fmt.Sprintf("SELECT spandrel.split_at('%[1]s', %[2]d), spandrel.split_at('%[1]s', %[3]d); SELECT spandrel.scatter('%[1]s')",
			table, workload.KeySpace/3, workload.KeySpace/3*2)
		if _, err := r.cluster.Nodes[0].Query(ctx, sql); err != nil {
			return fmt.Errorf("%s: %w", sql, err)
		}
	}
	return nil
}

// load runs the clients until the time is up and the last fault is healed.
func (r *run) load(ctx context.Context, faults []*nemesis.Kind) error {
	r.epoch = time.Now()
	running, stop := context.WithCancel(ctx)
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	for i, t := range r.tests {
		count := r.Clients
		if t == r.probe {
			count = r.Nodes
		}
		for process := range count {
			c, err := r.client(t, process, i+process)
			if err != nil {
				return err
			}
			rng := rand.New(rand.NewPCG(r.Seed, uint64(i*maxClients+process)))
			clients.Go(func() {
				defer c.Close()
				for running.Err() == nil {
					next := time.Now().Add(time.Duration(2 * rng.Float64() / r.Rate * float64(time.Second)))
					t.Step(ctx, c, rng)
					time.Sleep(time.Until(next))
				}
			})
		}
	}
	if err := r.hurt(ctx, faults); err != nil {
		r.result.Failures.Add("node failure", "%v", err)
	} else {
		select {
		case <-time.After(time.Until(r.epoch.Add(r.Duration))):
		case <-ctx.Done():
		}
	}
	r.result.Duration = time.Since(r.epoch)
	return ctx.Err()
}

func (r *run) hurt(ctx context.Context, kinds []*nemesis.Kind) error {
	if r.nemesis == nil {
		return nil
	}
	faults, err := r.nemesis.Run(ctx, nemesis.Schedule(r.Seed, kinds, r.Nodes, r.Duration, r.FaultTime), r.epoch, func(f nemesis.Fault) {
		fmt.Fprintf(r.progress, "%s %6.1f to %5.1f s  %v\n", r.epoch.Add(f.Start).Format("15:04:05.000"), f.Start.Seconds(), f.End.Seconds(), f)
	})
	for _, f := range faults {
		r.result.Faults = append(r.result.Faults, report.Fault{
			Kind: f.Kind.Name, Detail: f.Detail, Nodes: f.Nodes, Start: f.Start, End: f.End, Outage: f.Kind.Lane == nemesis.Outages,
		})
	}
	return err
}

func (r *run) readBack(ctx context.Context) {
	errs := make([]error, len(r.tests))
	var readers sync.WaitGroup
	for i, t := range r.tests {
		readers.Go(func() {
			errs[i] = r.withClient(t, maxClients, i, func(c *workload.Client) error { return t.Finish(ctx, c) })
		})
	}
	readers.Wait()
	for i, err := range errs {
		if err != nil {
			r.result.Failures.Add("unavailable after healing", "%s could not be read back: %v", r.tests[i].Options().Name, err)
		}
	}
	if r.nemesis != nil {
		if err := r.nemesis.Crashed(ctx); err != nil {
			r.result.Failures.Add("node failure", "%v", err)
		}
	}
}

// check judges and writes the histories.
func (r *run) check() error {
	for _, t := range r.tests {
		result := report.Test{Name: t.Options().Name, Calls: t.Calls(), Anomalies: t.Check()}
		if !slices.ContainsFunc(result.Calls, func(c history.Call) bool {
			return c.Outcome == history.OK && c.End < r.result.Duration && c.F != "read"
		}) {
			result.Anomalies.Add("no progress", "no write succeeded, so the history proves nothing")
		}
		r.result.Tests = append(r.result.Tests, result)
		err := r.create(result.Name+".jsonl", func(jsonLines io.Writer) error {
			return r.create(result.Name+".edn", func(edn io.Writer) error { return t.Write(jsonLines, edn) })
		})
		if err != nil {
			return err
		}
	}
	if r.probe != nil {
		measureStalls(&r.result, r.Nodes, r.probe.Calls(), r.MaxStall)
		return r.checkLogs()
	}
	return nil
}

// checkLogs finds what the scrubber saw. No fault makes replicas differ: damaged bytes fail their checksum first.
func (r *run) checkLogs() error {
	for _, n := range r.cluster.Nodes {
		log, err := os.ReadFile(n.Log)
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
		for line := range strings.Lines(string(log)) {
			if strings.Contains(line, kv.Diverged) {
				r.result.Failures.Add("replicas differ", "node %d: %s", n.Number, strings.TrimSpace(line))
			}
		}
	}
	return nil
}

func (r *run) create(name string, write func(io.Writer) error) error {
	file, err := os.Create(filepath.Join(r.Dir, name))
	if err != nil {
		return err
	}
	return errors.Join(write(file), file.Close())
}
