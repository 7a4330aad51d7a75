package report

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spandreldb/spandrel/internal/jepsen/history"
)

// The plot's area in SVG units; the page adds margins around it.
const plotWidth, plotHeight = 1000.0, 200.0

// A Chart plots some series against the time of the run.
type Chart struct {
	Title          string
	Lines          []Line
	XTicks, YTicks []Tick
}

// A Line is one series, as an SVG path.
type Line struct{ Name, Class, Path string }

// A Tick is a label at a position on an axis.
type Tick struct {
	At    float64
	Label string
}

// X is the position of a time.
func (r *Run) X(t time.Duration) float64 {
	return math.Round(10*plotWidth*min(float64(t)/float64(r.Duration), 1)) / 10
}

// Width is the length of a fault's bar, which is never too thin to see.
func (r *Run) Width(f Fault) float64 { return max(r.X(f.End)-r.X(f.Start), 2) }

// Charts returns throughput and latency, over all workloads.
func (r *Run) Charts() []Chart {
	bucket := max(r.Duration/250, 200*time.Millisecond)
	buckets := max(int(r.Duration/bucket), 1)
	rates := map[history.Outcome][]float64{}
	outcomes := []history.Outcome{history.OK, history.Fail, history.Unknown}
	for _, outcome := range outcomes {
		rates[outcome] = make([]float64, buckets)
	}
	latencies := make([][]time.Duration, buckets)
	for _, t := range r.Tests {
		for _, call := range t.Calls {
			if i := int(call.End / bucket); i < buckets {
				rates[call.Outcome][i] += 1 / bucket.Seconds()
				if call.Outcome == history.OK {
					latencies[i] = append(latencies[i], call.End-call.Start)
				}
			}
		}
	}
	// path leaves a gap where a height, from 0 to 1, is NaN.
	path := func(height func(i int) float64) string {
		var d strings.Builder
		pen := "M"
		for i := range buckets {
			if h := height(i); math.IsNaN(h) {
				pen = "M"
			} else {
				fmt.Fprintf(&d, "%s%.1f %.1f", pen, r.X(time.Duration(i)*bucket+bucket/2), plotHeight*(1-min(max(h, 0), 1)))
				pen = "L"
			}
		}
		return d.String()
	}

	var times []Tick
	for step, t := roundStep(r.Duration.Seconds()/10), 0.0; t <= r.Duration.Seconds(); t += step {
		times = append(times, Tick{plotWidth * t / r.Duration.Seconds(), fmt.Sprintf("%.4g s", t)})
	}

	const divisions = 5
	throughput := Chart{Title: "Operations a second", XTicks: times}
	step := roundStep(max(slices.Max(rates[history.OK]), slices.Max(rates[history.Fail]), divisions) / divisions)
	for i, outcome := range outcomes {
		name := []string{"ok", "failed", "unknown"}[i]
		throughput.Lines = append(throughput.Lines, Line{name, name, path(func(i int) float64 { return rates[outcome][i] / step / divisions })})
	}

	const fastest, decades = 100 * time.Microsecond, divisions
	latency := Chart{Title: "Latency of successful operations", XTicks: times}
	for _, q := range []struct {
		name, class string
		fraction    float64
	}{{"median", "ok", 0.5}, {"99th percentile", "tail", 0.99}} {
		latency.Lines = append(latency.Lines, Line{q.name, q.class, path(func(i int) float64 {
			if len(latencies[i]) == 0 {
				return math.NaN()
			}
			slices.Sort(latencies[i])
			return math.Log10(float64(latencies[i][int(q.fraction*float64(len(latencies[i])))])/float64(fastest)) / decades
		})})
	}
	for i := range divisions + 1 {
		y := plotHeight - plotHeight*float64(i)/divisions
		throughput.YTicks = append(throughput.YTicks, Tick{y, fmt.Sprintf("%.0f", step*float64(i))})
		latency.YTicks = append(latency.YTicks, Tick{y, (fastest * time.Duration(math.Pow10(i))).String()})
	}
	return []Chart{throughput, latency}
}

// roundStep returns the least of 1, 2 or 5 times a power of ten that is at least x.
func roundStep(x float64) float64 {
	power := math.Pow10(int(math.Floor(math.Log10(x))))
	for _, factor := range []float64{1, 2, 5} {
		if factor*power >= x {
			return factor * power
		}
	}
	return 10 * power
}
