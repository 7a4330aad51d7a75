package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/spandreldb/spandrel/internal/jepsen/history"
)

const createTable = "DROP TABLE IF EXISTS hermitage; CREATE TABLE hermitage (id int PRIMARY KEY, value int)"

// Each transaction runs through a different node, and each row is in a range of its own.
func TestHermitage(t *testing.T) {
	c := startCluster(t, 3)
	query(t, c.Nodes[0], createTable)
	query(t, c.Nodes[0], "SELECT spandrel.split_at('hermitage', 2), spandrel.split_at('hermitage', 3), spandrel.split_at('hermitage', 4)")
	query(t, c.Nodes[0], "SELECT spandrel.scatter('hermitage')")
	runSchedules(t, []string{c.Nodes[0].URL, c.Nodes[1].URL, c.Nodes[2].URL}, false)
}

// On PostgreSQL each anomaly must also appear below its level, which shows that the schedule can find it.
func TestPostgresShowsTheHermitageAnomalies(t *testing.T) {
	needPostgres(t)
	conn := connect(t, *postgresURL)
	must(t, conn.Exec(bounded(t), createTable).Close())
	runSchedules(t, []string{*postgresURL}, true)
}

func connect(t *testing.T, url string) *pgconn.PgConn {
	conn, err := pgconn.Connect(bounded(t), url)
	must(t, err)
	t.Cleanup(func() { must(t, conn.Conn().Close()) })
	return conn
}

func runSchedules(t *testing.T, urls []string, exact bool) {
	text, err := os.ReadFile("testdata/hermitage.txt")
	must(t, err)
	for _, schedule := range strings.Split(strings.TrimSpace(strings.ReplaceAll(string(text), "\r", "")), "\n\n")[1:] {
		lines := strings.Split(schedule, "\n")
		name, from, _ := strings.Cut(lines[0], ", prevented from ")
		for level := history.ReadCommitted; level <= history.Serializable; level++ {
			t.Run(name+"/"+level.String(), func(t *testing.T) {
				prevented := int(level) >= slices.Index(history.LevelNames, from)
				if happened := runSchedule(t, urls, level, lines[1:]); happened && prevented || exact && !happened && !prevented {
					t.Errorf("the anomaly happened: %v", happened)
				}
			})
		}
	}
}

var stepPattern = regexp.MustCompile(`^(\d)( waits)?: (.*?)(?: => (.*?))?(?: !> (.*))?$`)

// A party is one transaction of a schedule.
type party struct {
	conn      *pgconn.PgConn
	busy      sync.WaitGroup
	aborted   bool
	unmatched bool // a step did not return the rows that show the anomaly
}

func runSchedule(t *testing.T, urls []string, level history.Level, steps []string) (anomaly bool) {
	ctx := bounded(t)
	parties := map[int]*party{0: {conn: connect(t, urls[0])}}
	must(t, parties[0].conn.Exec(ctx, "DELETE FROM hermitage; INSERT INTO hermitage VALUES (1, 10), (2, 20)").Close())
	for _, step := range steps {
		match := stepPattern.FindStringSubmatch(step)
		number, waits, sql, allowed, witness := int(match[1][0]-'0'), match[2] != "", match[3], match[4], match[5]
		p := parties[number]
		if p == nil {
			p = &party{conn: connect(t, urls[number%len(urls)])}
			parties[number] = p
			must(t, p.conn.Exec(ctx, "BEGIN ISOLATION LEVEL "+level.SQL()).Close())
		}
		if p.busy.Wait(); p.aborted {
			continue
		}
		done := make(chan struct{})
		p.busy.Go(func() {
			defer close(done)
			results, err := p.conn.Exec(ctx, sql).ReadAll()
			if err != nil {
				failure, ok := errors.AsType[*pgconn.PgError](err)
				if !ok || failure.Code != "40001" || level == history.ReadCommitted {
					t.Errorf("%s: %v", step, err)
				}
				p.aborted = true
				return
			}
			var values []string
			for _, row := range results[0].Rows {
				values = append(values, string(row[0]))
			}
			got := cmp.Or(strings.Join(values, " "), "none")
			if allowed != "" && !slices.Contains(strings.Split(allowed, " or "), got) {
				t.Errorf("%s: got %s", step, got)
			}
			p.unmatched = p.unmatched || witness != "" && got != witness
		})
		if !waits {
			<-done
			continue
		}
		eventually(t, step, func() bool {
			select {
			case <-done:
				t.Errorf("%s: it did not wait", step)
				return true
			default:
			}
			blockers, err := parties[0].conn.Exec(ctx, fmt.Sprintf("SELECT unnest(pg_blocking_pids(%d))", p.conn.PID())).ReadAll()
			must(t, err)
			return len(blockers[0].Rows) > 0
		})
	}
	anomaly, aborts := true, 0
	for _, p := range parties {
		if p.busy.Wait(); p.aborted {
			aborts++
		}
		anomaly = anomaly && !p.aborted && !p.unmatched
	}
	if aborts > 1 {
		t.Errorf("%d transactions aborted, where one is enough", aborts)
	}
	return anomaly
}
