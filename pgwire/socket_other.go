//go:build !linux

package pgwire

import "net"

func tune(conn net.Conn) net.Conn { return conn }
