package node

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"

	"github.com/spandreldb/spandrel/internal/certs"
	"github.com/spandreldb/spandrel/internal/rpc"
)

// authorityFile, in the data folder, is what clients check a generated certificate against.
const authorityFile = "ca.crt"

// certificate reads the operator's certificate, or else makes one.
func (c *Config) certificate() (tls.Certificate, error) {
	if (c.TLSCert == "") != (c.TLSKey == "") {
		return tls.Certificate{}, errors.New("--tls-cert and --tls-key go together")
	}
	if c.TLSCert == "" {
		keys := append(rpc.SplitKeys(c.ClusterKey), "") // Opening the cluster refuses an empty key.
		return certs.Issue(keys[0], c.hosts())
	}
	chain, chainErr := ReadText(c.TLSCert)
	key, keyErr := ReadText(c.TLSKey)
	if err := errors.Join(chainErr, keyErr); err != nil {
		return tls.Certificate{}, err
	}
	certificate, err := tls.X509KeyPair([]byte(chain), []byte(key))
	if err != nil {
		err = fmt.Errorf("cannot use %s and %s: %w", c.TLSCert, c.TLSKey, err)
	}
	return certificate, err
}

// hosts lists the names and addresses by which clients may know this node.
func (c *Config) hosts() []string {
	hosts := append([]string{"localhost", "127.0.0.1", "::1"}, c.TLSNames...)
	if name, err := os.Hostname(); err == nil {
		hosts = append(hosts, name)
	}
	for _, address := range []string{c.Listen, c.HTTP, c.Peer, c.Advertise} {
		switch host, _, err := net.SplitHostPort(address); {
		case err != nil:
		case host == "" || net.ParseIP(host).IsUnspecified():
			hosts = append(hosts, interfaceAddresses()...)
		default:
			hosts = append(hosts, host)
		}
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

func interfaceAddresses() (hosts []string) {
	addresses, _ := net.InterfaceAddrs() // Without them, --tls-names must list them.
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok {
			hosts = append(hosts, network.IP.String())
		}
	}
	return hosts
}

func (c *Config) writeAuthorities() error {
	if c.TLSCert != "" {
		return nil
	}
	text, err := certs.Authorities(rpc.SplitKeys(c.ClusterKey))
	if err != nil {
		return err
	}
	return renameio.WriteFile(filepath.Join(c.Data, authorityFile), text, 0o644)
}

// Reload reads the certificate again, and takes on new cluster keys: the given ones, or else those
// in the data folder. If either is unfit, it changes nothing. Open sessions are not disturbed.
func (n *Node) Reload(clusterKey string) error {
	config := n.config
	config.ClusterKey = clusterKey
	if err := config.findSecrets(false); err != nil {
		return err
	}
	certificate, err := config.certificate()
	if err != nil {
		return err
	}
	if err := n.storage.Cluster.SetKeys(config.ClusterKey); err != nil {
		return err
	}
	n.certificate.Store(&certificate)
	return config.writeAuthorities()
}
