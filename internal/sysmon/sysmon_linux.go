package sysmon

/*
#cgo LDFLAGS: -Wl,--wrap=pthread_create
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>

static void slacken(int signal) { prctl(PR_SET_TIMERSLACK, 1000000); }

static int slacken_on_signal(void) {
	struct sigaction action = {.sa_handler = slacken, .sa_flags = SA_ONSTACK | SA_RESTART};
	return sigaction(SIGRTMAX, &action, 0) == 0 ? SIGRTMAX : -1;
}

// The monitor starts threads, which would inherit its slack.
__typeof__(pthread_create) __real_pthread_create;
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attr, void *(*run)(void *), void *arg) {
	int slack = prctl(PR_GET_TIMERSLACK);
	prctl(PR_SET_TIMERSLACK, 0);
	int err = __real_pthread_create(thread, attr, run, arg);
	prctl(PR_SET_TIMERSLACK, slack);
	return err;
}
*/
import "C"

import (
	"errors"
	"os"
	"strconv"
	"syscall"
)

// Calm lets each of the monitor's naps last a millisecond longer. Without privileges a thread can
// ask that only for itself, and the monitor runs no goroutine, so it asks from a signal's handler.
func Calm() error {
	thread, err := monitor()
	if err != nil {
		return err
	}
	signal, err := C.slacken_on_signal()
	if signal < 0 {
		return err
	}
	return syscall.Tgkill(os.Getpid(), thread, syscall.Signal(signal))
}

// monitor returns the first thread that the runtime started. The kernel lists them by age.
func monitor() (thread int, err error) {
	threads, err := os.Open("/proc/self/task")
	if err != nil {
		return 0, err
	}
	oldest, err := threads.Readdirnames(2)
	if err := errors.Join(err, threads.Close()); err != nil {
		return 0, err
	}
	return strconv.Atoi(oldest[len(oldest)-1])
}
