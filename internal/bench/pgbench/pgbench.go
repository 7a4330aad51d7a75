// Package pgbench runs PostgreSQL's stock pgbench and reads its report.
//
// A password reaches pgbench through its environment, never through its arguments, which every
// user of the machine can read.
package pgbench

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A Result is what pgbench reports of a run.
type Result struct {
	Processed, Failed int
	TPS               float64
}

// A Server is a database to run on. Password is used if URL has none.
type Server struct{ URL, Password string }

// Init drops and loads pgbench's tables.
func (s Server) Init(ctx context.Context, scale int) error {
	_, err := s.output(ctx, "--initialize", "--quiet", "--scale", strconv.Itoa(scale))
	return err
}

// Run runs pgbench with args, without vacuuming first.
func (s Server) Run(ctx context.Context, args ...string) (Result, error) {
	report, err := s.output(ctx, append([]string{"--no-vacuum"}, args...)...)
	if err != nil {
		return Result{}, err
	}
	return parse(report)
}

// Sample is Run, and also returns the latencies of one transaction in twenty.
func (s Server) Sample(ctx context.Context, args ...string) (result Result, latencies []time.Duration, err error) {
	dir, err := os.MkdirTemp("", "spandrel-bench-")
	if err != nil {
		return result, nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	if result, err = s.Run(ctx, append(args, "--log", "--sampling-rate=0.05", "--log-prefix", filepath.Join(dir, "log"))...); err != nil {
		return result, nil, err
	}
	logs, err := os.ReadDir(dir)
	for _, entry := range logs {
		log, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		if err != nil {
			return result, nil, err
		}
		for line := range strings.Lines(string(log)) {
			var client, transaction, microseconds int
			if _, err := fmt.Sscan(line, &client, &transaction, &microseconds); err == nil { // A failed one has a word there.
				latencies = append(latencies, time.Duration(microseconds)*time.Microsecond)
			}
		}
	}
	return result, latencies, err
}

func (s Server) output(ctx context.Context, args ...string) (string, error) {
	public, password, err := splitPassword(s.URL)
	if err != nil {
		return "", err
	}
	cmd := exec.CommandContext(ctx, "pgbench", append(args, public)...)
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	if password = cmp.Or(password, s.Password); password != "" {
		cmd.Env = append(cmd.Env, "PGPASSWORD="+password)
	}
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	report, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("pgbench on %s: %w\n%s", public, err, bytes.TrimSpace(complaints.Bytes()))
	}
	return string(report), nil
}

// splitPassword removes the password from either place where a URL can carry it.
func splitPassword(address string) (public, password string, err error) {
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "postgres" && u.Scheme != "postgresql" {
		// The parser's error would repeat the password.
		return "", "", errors.New("a URL must look like postgres://user:password@host:port/database")
	}
	if u.User != nil {
		password, _ = u.User.Password()
		u.User = url.User(u.User.Username())
	}
	// libpq does not read + as a space, so the query must not pass through url.Values.
	parameters := slices.DeleteFunc(strings.Split(u.RawQuery, "&"), func(parameter string) bool {
		value, found := strings.CutPrefix(parameter, "password=")
		if found {
			password, err = url.PathUnescape(value)
		}
		return found
	})
	u.RawQuery = strings.Join(parameters, "&")
	return u.String(), password, err
}

// The count of failures is missing before version 15, where a failure ends the run.
var reportPattern = regexp.MustCompile(
	`(?s)actually processed: (\d+)(?:[^\n]*\nnumber of failed transactions: (\d+))?.*\ntps = ([\d.]+)`)

func parse(report string) (Result, error) {
	match := reportPattern.FindStringSubmatch(report)
	if match == nil {
		return Result{}, fmt.Errorf("pgbench printed no result:\n%s", report)
	}
	var r Result
	_, err := fmt.Sscanf(match[1]+" 0"+match[2]+" "+match[3], "%d %d %f", &r.Processed, &r.Failed, &r.TPS)
	return r, err
}
