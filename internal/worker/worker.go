// Package worker reuses goroutines. A new one must grow its stack, which costs as much as a short request does.
package worker

import (
	"sync"
	"time"
)

// linger is how long a goroutine lives at most, once it is idle.
const linger = 5 * time.Second

var idle = make(chan task)

type task struct {
	run   func()
	group *sync.WaitGroup
}

// Go is the go statement for a function that needs a deep stack. group counts it, unless that is nil.
func Go(group *sync.WaitGroup, f func()) {
	if group != nil {
		group.Add(1)
	}
	select {
	case idle <- task{f, group}:
	default:
		go work(task{f, group})
	}
}

func work(t task) {
	retire := time.NewTicker(linger)
	defer retire.Stop()
	for {
		if t.run(); t.group != nil {
			t.group.Done()
		}
		select {
		case t = <-idle:
		case <-retire.C:
			return
		}
	}
}
