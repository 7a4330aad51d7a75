package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/creack/pty"
)

// A screen collects what a program writes to its terminal.
type screen struct {
	t        *testing.T
	keyboard *os.File
	mu       sync.Mutex
	unseen   string
}

func (s *screen) watch() {
	for buffer := make([]byte, 1<<16); ; {
		n, err := s.keyboard.Read(buffer)
		if err != nil {
			return
		}
		s.mu.Lock()
		s.unseen += string(buffer[:n])
		s.mu.Unlock()
	}
}

// enter types keys, and waits for each text to appear in turn.
func (s *screen) enter(keys string, texts ...string) {
	s.t.Helper()
	_, err := s.keyboard.WriteString(keys)
	must(s.t, err)
	for _, text := range texts {
		eventually(s.t, text+" after "+keys, func() bool {
			s.mu.Lock()
			defer s.mu.Unlock()
			_, rest, found := strings.Cut(s.unseen, text)
			if found {
				s.unseen = rest
			}
			return found
		})
	}
}

func TestShellOnATerminal(t *testing.T) {
	n := startCluster(t, 1).Nodes[0]
	query(t, n, "CREATE TABLE orchards AS SELECT 'apple' || 's' AS fruit")
	history := filepath.Join(t.TempDir(), "history")
	cmd := spandrel(t, "sql", n.URL)
	cmd.Env = append(cmd.Env, "SPANDREL_HISTORY="+history, "TERM=xterm", "INPUTRC="+os.DevNull)
	keyboard, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 50, Cols: 200})
	must(t, err)
	s := &screen{t: t, keyboard: keyboard}
	var watching sync.WaitGroup
	watching.Go(s.watch)
	t.Cleanup(func() {
		watching.Wait() // The end of the test has ended the shell.
		must(t, keyboard.Close())
		if t.Failed() {
			t.Logf("the screen ends with %q", s.unseen)
		}
	})

	const prompt, interrupt, up, end = "postgres=> ", "\x03", "\x1b[A", "\x04"
	s.enter("", prompt)
	s.enter("SELECT 6 *\r7 * 1000;\r", "42000", prompt)
	s.enter(up, "1000")
	s.enter("\r", "42000", prompt)
	s.enter("SELECT fruit FROM orch\t", "orchards")
	s.enter(";\r", "apples", prompt)

	// Ctrl-C cancels a statement that runs, and drops one that is being typed. The session lives on.
	s.enter("SET application_name = 'same' ;\r", "SET\r\n", prompt)
	s.enter("SELECT pg_sleep(1000);\r")
	eventually(t, "the sleep", func() bool {
		return query(t, n, "SELECT count(*) FROM pg_stat_activity WHERE state = 'active' AND query LIKE 'SELECT pg_sleep%'") == "1"
	})
	s.enter(interrupt, "canceling statement", prompt)
	s.enter("DROP TABLE orchards", "orchards")
	s.enter(interrupt, "^C", prompt)
	s.enter("SELECT upper(current_setting('application_name') || fruit) FROM orchards;\r", "SAMEAPPLES", prompt)

	s.enter("CREATE ROLE ann PASSWORD 'hidden';\r", "CREATE ROLE\r\n", prompt)
	s.enter(end)
	must(t, cmd.Wait())
	if kept, err := os.ReadFile(history); err != nil || !strings.Contains(string(kept), "pg_sleep") || strings.Contains(string(kept), "hidden") {
		t.Errorf("the history is %q (%v)", kept, err)
	}
}
