package rpc

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// ErrWrongKey reports a peer whose cluster key differs.
const ErrWrongKey = Refusal("the nodes have different cluster keys")

// SplitKeys returns the keys in text, which has one a line. A node presents the first and accepts
// any, so a cluster can pass from one key to another a node at a time.
func SplitKeys(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' })
}

// deriveTLS turns each cluster key into a key pair that all nodes share. Each
// side proves that it holds a pair. Names and dates play no part, so a wrong
// wall clock cannot cut a node off.
func deriveTLS(keys string) (*tls.Config, error) {
	var pairs []ed25519.PrivateKey
	for _, key := range SplitKeys(keys) {
		seed, err := hkdf.Key(sha256.New, []byte(key), nil, "spandrel peer identity 1", ed25519.SeedSize)
		if err != nil {
			return nil, fmt.Errorf("deriving the peer identity: %w", err)
		}
		pairs = append(pairs, ed25519.NewKeyFromSeed(seed))
	}
	if len(pairs) == 0 {
		return nil, errors.New("the cluster key is empty")
	}
	template := &x509.Certificate{}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, pairs[0].Public(), pairs[0])
	if err != nil {
		return nil, fmt.Errorf("making the peer certificate: %w", err)
	}
	return &tls.Config{
		MinVersion:                  tls.VersionTLS13,
		Certificates:                []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: pairs[0]}},
		ClientAuth:                  tls.RequireAnyClientCert,
		SessionTicketsDisabled:      true,
		DynamicRecordSizingDisabled: true,
		InsecureSkipVerify:          true, // VerifyConnection replaces the check of a chain.
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 || !slices.ContainsFunc(pairs, func(pair ed25519.PrivateKey) bool {
				return pair.Public().(ed25519.PublicKey).Equal(state.PeerCertificates[0].PublicKey)
			}) {
				return ErrWrongKey
			}
			return nil
		},
	}, nil
}

// SetKeys replaces Config.Key. A link whose other end presented a key that is gone is made anew.
func (e *Endpoint) SetKeys(keys string) error {
	secure, err := deriveTLS(keys)
	if err != nil {
		return err
	}
	e.tls.Store(secure)
	for _, p := range *e.peers.Load() {
		if l := p.newest.Load(); l != nil {
			e.checkKey(l)
		}
	}
	return nil
}

func (e *Endpoint) checkKey(l *link) {
	if err := e.tls.Load().VerifyConnection(l.wire.tls.ConnectionState()); err != nil {
		_ = l.close(errors.New("its cluster key was withdrawn"))
	}
}
