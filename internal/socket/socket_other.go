//go:build !linux

package socket

import "net"

// Duplex returns conn.
func Duplex(conn net.Conn) net.Conn { return conn }

// Answering returns conn.
func Answering(conn net.Conn) net.Conn { return conn }
