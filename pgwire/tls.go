package pgwire

import (
	"crypto/tls"
	"crypto/x509"

	"github.com/xdg-go/scram"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

// startTLS accepts a request for TLS. It returns what ties a SCRAM exchange to the certificate.
func (c *conn) startTLS() (scram.ChannelBinding, error) {
	// Whatever came with the request would otherwise pass for encrypted input.
	if c.at < len(c.in) {
		return scram.ChannelBinding{}, pgerr.New(pgerr.ProtocolViolation, "received unencrypted data after SSL request")
	}
	c.out = append(c.out, 'S')
	err := c.Flush()
	certificate := c.server.config.Certificate()
	c.stream = tls.Server(c.stream, &tls.Config{Certificates: []tls.Certificate{*certificate}, SessionTicketsDisabled: true})
	// No binding is defined for some kinds of signature, and none is then offered.
	binding, _ := scram.NewTLSServerEndpointBinding(&tls.ConnectionState{PeerCertificates: []*x509.Certificate{certificate.Leaf}})
	return binding, err
}
