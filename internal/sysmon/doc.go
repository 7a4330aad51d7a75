// Package sysmon slows the monitor thread of Go's scheduler, where the system allows.
//
// After a blocking system call, such as a sync of the log, the monitor wakes every 20 µs for a while. In a node
// it never stops. That takes time from a core, and leaves it pauses too short for the kernel to move work there.
package sysmon
