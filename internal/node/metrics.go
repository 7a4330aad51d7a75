package node

import (
	"context"
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/sql/usage"
)

// metricsHandler serves this node's own figures. They are open to all, so none names or quotes anything.
func (n *Node) metricsHandler() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), metrics{n})
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

// metrics reads the layers' counters when it is scraped, so it costs nothing in between.
type metrics struct{ *Node }

// Describe sends nothing, which lets the set of metrics grow once the node has started.
func (metrics) Describe(chan<- *prometheus.Desc) {}

func (m metrics) Collect(out chan<- prometheus.Metric) {
	describe := func(name, help string) *prometheus.Desc { return prometheus.NewDesc("spandrel_"+name, help, nil, nil) }
	gauge := func(name, help string, value float64) {
		out <- prometheus.MustNewConstMetric(describe(name, help), prometheus.GaugeValue, value)
	}
	counter := func(name, help string, value uint64) {
		out <- prometheus.MustNewConstMetric(describe(name+"_total", help), prometheus.CounterValue, float64(value))
	}
	ready := 0.0
	if m.checkReady(context.Background()) == nil {
		ready = 1
	}
	if gauge("ready", "1 while the node can begin a transaction.", ready); !m.ready.Load() {
		return
	}

	sql := m.engine.Usage()
	buckets, below := map[float64]uint64{}, uint64(0)
	for i, count := range sql.Latencies {
		// One bucket for each doubling, from 16 µs to 67 s.
		if below += count; i%4 == 3 && i >= 11 && i < 100 {
			buckets[sql.Latencies.Limit(i).Seconds()] = below
		}
	}
	out <- prometheus.MustNewConstHistogram(describe("statement_duration_seconds", "The time of each statement, with its implicit commit."), below, sql.Time.Seconds(), buckets)
	counter("commits", "Transactions committed, including those that only read.", sql.Events[usage.Commit])
	counter("retries", "Transactions that the node ran again after a conflict.", sql.Events[usage.Retry])
	counter("errors", "Errors sent to clients.", sql.Events[usage.Failure])
	counter("failed_logins", "Logins refused for a wrong password.", m.server.FailedLogins())
	gauge("sessions", "Open SQL sessions.", float64(sql.Sessions))
	gauge("query_memory_bytes", "Memory held by sorts, joins and aggregates.", float64(sql.QueryMemory))
	gauge("memory_budget_bytes", "The value of --memory.", float64(m.config.Memory))

	cluster := m.storage.Cluster
	down := func(node rpc.NodeID) bool { return !cluster.Endpoint().Alive(node) }
	var unreachable, leaders, degraded, bytes float64
	for _, node := range cluster.Nodes() {
		if down(node.ID) {
			unreachable++
		}
	}
	replicas := m.storage.Store.Replicas()
	for _, r := range replicas {
		status := r.Status()
		if bytes += float64(status.Bytes); status.Leading {
			leaders++
		}
		if status.Leading && slices.ContainsFunc(status.Voters(), down) {
			degraded++
		}
	}
	gauge("nodes", "Nodes in the cluster.", float64(len(cluster.Nodes())))
	gauge("unreachable_nodes", "Nodes to which this one has no link.", unreachable)
	gauge("replicas", "Ranges with a replica on this node.", float64(len(replicas)))
	gauge("leaders", "Ranges that this node leads.", leaders)
	gauge("degraded_ranges", "Ranges that this node leads, and that have an unreachable voter.", degraded)
	gauge("replica_bytes", "The size of this node's replicas before compression, old versions included.", bytes)
	gauge("clock_uncertainty_seconds", "How far the slowest member's clock may be behind this node's.", cluster.Uncertainty().Seconds())
}
