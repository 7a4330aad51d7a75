package sysmon

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

func TestCalmSlackensTheMonitor(t *testing.T) {
	thread, err := monitor()
	if err != nil {
		t.Fatal(err)
	}
	if err := Calm(); err != nil {
		t.Fatal(err)
	}
	await := func(file, prefix string) {
		t.Helper()
		for began := time.Now(); ; {
			text, err := os.ReadFile(fmt.Sprint("/proc/", thread, "/", file))
			switch {
			case err != nil:
				t.Skip("looking into another thread takes privileges:", err)
			case strings.HasPrefix(string(text), prefix):
				return
			case time.Since(began) > time.Minute:
				t.Fatalf("%s of thread %d is %q, want %q", file, thread, text, prefix)
			}
		}
	}
	await("syscall", fmt.Sprint(syscall.SYS_NANOSLEEP, " ")) // Other threads wait for events.
	await("timerslack_ns", "1000000\n")

	// The monitor starts a thread in place of each that blocks.
	var sleepers sync.WaitGroup
	for range 20 {
		sleepers.Go(func() {
			_ = syscall.Nanosleep(&syscall.Timespec{Nsec: 100e6}, nil)
		})
	}
	sleepers.Wait()
	threads, err := os.ReadDir("/proc/self/task")
	if err != nil {
		t.Fatal(err)
	}
	for _, other := range threads {
		slack, _ := os.ReadFile("/proc/" + other.Name() + "/timerslack_ns")
		if string(slack) == "1000000\n" && other.Name() != fmt.Sprint(thread) {
			t.Errorf("thread %s has the monitor's slack", other.Name())
		}
	}
}
