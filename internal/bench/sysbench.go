package bench

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"time"
)

const sysbenchRowsPerScale = 10_000 // in each of four tables

// sysbench passes the password in the environment, where other users cannot read it.
func (s *server) sysbench(ctx context.Context, script string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "sysbench", append([]string{
		script, "--db-driver=pgsql", "--pgsql-host=" + s.config.Host, fmt.Sprint("--pgsql-port=", s.config.Port),
		"--pgsql-user=" + s.config.User, "--pgsql-db=" + s.config.Database, "--tables=4", fmt.Sprint("--table-size=", s.Scale*sysbenchRowsPerScale),
	}, args...)...)
	if cmd.Env = append(os.Environ(), "PGPASSWORD="+s.config.Password); s.config.TLSConfig == nil {
		cmd.Env = append(cmd.Env, "PGSSLMODE=disable")
	}
	report, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("sysbench: %w\n%s", err, report)
	}
	return string(report), nil
}

func (s *server) loadSysbench(ctx context.Context) error {
	_, err := s.sysbench(ctx, "oltp_read_write", "cleanup")
	if err == nil {
		_, err = s.sysbench(ctx, "oltp_read_write", "prepare")
	}
	return err
}

// runSysbench counts the transactions that commit. sysbench itself tries again after a conflict.
func (s *server) runSysbench(ctx context.Context, row Row) (sample, error) {
	report, err := s.sysbench(ctx, row.Script, fmt.Sprint("--threads=", row.Clients), fmt.Sprint("--time=", int(s.Duration.Seconds())), "--histogram", "run")
	if err != nil {
		return sample{}, err
	}
	return parseSysbench(report)
}

var (
	sysbenchRate   = regexp.MustCompile(`transactions: +\d+ +\(([\d.]+) per sec`)
	sysbenchBucket = regexp.MustCompile(`(?m)^ *([\d.]+) \|[* ]+(\d+)$`)
)

func parseSysbench(report string) (sample, error) {
	var latencies []time.Duration
	for _, bucket := range sysbenchBucket.FindAllStringSubmatch(report, -1) {
		latency, _ := time.ParseDuration(bucket[1] + "ms") // The pattern admits only numbers.
		count, _ := strconv.Atoi(bucket[2])
		latencies = append(latencies, slices.Repeat([]time.Duration{latency}, count)...)
	}
	match := sysbenchRate.FindStringSubmatch(report)
	if match == nil {
		return sample{}, fmt.Errorf("sysbench printed no result:\n%s", report)
	}
	rate, err := strconv.ParseFloat(match[1], 64)
	return sampleOf(rate, latencies), err
}
