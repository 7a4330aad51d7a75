// Package socket makes a TCP connection cheaper to use, where the system allows.
//
// A net.Conn tells Go's scheduler of each system call, in case it blocks, and that wakes the scheduler's
// monitor thread. A socket's calls never block, so these connections make them unannounced.
package socket
