// Package certs makes the certificate that a node shows to clients when the operator gives it none.
//
// The authority's key is derived from the cluster key. So all nodes share one authority, which
// none has to store or send, and a client checks any of them against one file.
package certs

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"time"
)

// The dates are fixed, so that a wrong wall clock at a node's start locks no client out.
var notBefore, notAfter = time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC), time.Date(2099, 1, 1, 0, 0, 0, 0, time.UTC)

func authority(clusterKey string) (*x509.Certificate, *ecdsa.PrivateKey, error) {
	const scalarSize, labelSize = 32, 4
	derived, err := hkdf.Key(sha256.New, []byte(clusterKey), nil, "spandrel client authority 1", scalarSize+labelSize)
	if err != nil {
		return nil, nil, err
	}
	key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), derived[:scalarSize])
	if err != nil {
		return nil, nil, err
	}
	template := &x509.Certificate{
		// The label tells the authorities of several keys or clusters apart in one file.
		Subject:   pkix.Name{CommonName: fmt.Sprintf("Spandrel authority %x", derived[scalarSize:])},
		NotBefore: notBefore, NotAfter: notAfter,
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, nil, err
	}
	certificate, err := x509.ParseCertificate(der)
	return certificate, key, err
}

// Authorities returns, as PEM, the authority of each cluster key.
func Authorities(clusterKeys []string) (text []byte, _ error) {
	for _, key := range clusterKeys {
		certificate, _, err := authority(key)
		if err != nil {
			return nil, err
		}
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})...)
	}
	return text, nil
}

// Issue returns a certificate for the given host names and IP addresses. Its private key is new.
func Issue(clusterKey string, hosts []string) (tls.Certificate, error) {
	issuer, issuerKey, err := authority(clusterKey)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Spandrel node"}, NotBefore: notBefore, NotAfter: notAfter,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer, key.Public(), issuerKey)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("making a certificate for %q: %w", hosts, err)
	}
	leaf, err := x509.ParseCertificate(der)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}
