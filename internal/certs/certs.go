// Package certs loads TLS certificates, and loads them again when their files change.
package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kvrouter/kvrouter/config"
)

const (
	lookEvery = time.Second
	lookTime  = 100 * time.Millisecond // A handshake waits no longer for the files, and then uses the certificate in hand.
)

// Pair is a certificate and its key, as their files last held them.
type Pair struct {
	certFile, keyFile string
	logger            *slog.Logger

	current atomic.Pointer[tls.Certificate]

	looking   sync.Mutex // is held while the files are read, and guards the rest
	looked    time.Time
	cert, key []byte
}

// Load returns nil if no file is named.
func Load(certFile, keyFile string, logger *slog.Logger) (*Pair, error) {
	if certFile == "" {
		return nil, nil
	}
	p := &Pair{certFile: certFile, keyFile: keyFile, logger: logger, looked: time.Now()}
	return p, p.read()
}

// Get returns the certificate for a handshake. While the files are broken, as between the writing of the two, the last good one stays.
func (p *Pair) Get() *tls.Certificate {
	if !p.looking.TryLock() {
		return p.current.Load()
	}
	if time.Since(p.looked) < lookEvery {
		p.looking.Unlock()
		return p.current.Load()
	}
	p.looked = time.Now()
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer p.looking.Unlock()
		if err := p.read(); err != nil {
			p.logger.Warn("the old certificate stays", "error", err)
		}
	}()
	select {
	case <-done:
	case <-time.After(lookTime):
	}
	return p.current.Load()
}

func (p *Pair) read() error {
	cert, err := os.ReadFile(p.certFile)
	if err != nil {
		return fmt.Errorf("cannot read the certificate: %w", err)
	}
	key, err := os.ReadFile(p.keyFile)
	if err != nil {
		return fmt.Errorf("cannot read the certificate's key: %w", err)
	}
	if p.current.Load() != nil && bytes.Equal(cert, p.cert) && bytes.Equal(key, p.key) {
		return nil
	}
	p.cert, p.key = cert, key
	loaded, err := tls.X509KeyPair(withoutMark(cert), withoutMark(key))
	if err != nil {
		return fmt.Errorf("%s and %s are not a certificate and its key in PEM: %w", p.certFile, p.keyFile, err)
	}
	p.current.Store(&loaded)
	return nil
}

// authorities reads CA certificates. It returns nil, which stands for the system's, if no file is named.
func authorities(file string) (*x509.CertPool, error) {
	if file == "" {
		return nil, nil
	}
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("cannot read the CA: %w", err)
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(withoutMark(text)) {
		return nil, fmt.Errorf("%s holds no certificate in PEM", file)
	}
	return pool, nil
}

func withoutMark(text []byte) []byte { return bytes.TrimPrefix(text, []byte("\ufeff")) }

// Client returns the settings for connections to a pool's replicas.
func Client(pool config.PoolTLS, logger *slog.Logger) (*tls.Config, error) {
	roots, err := authorities(pool.CAFile)
	if err != nil {
		return nil, err
	}
	client := &tls.Config{RootCAs: roots, ServerName: pool.ServerName}
	pair, err := Load(pool.CertFile, pool.KeyFile, logger)
	if pair != nil {
		client.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return pair.Get(), nil }
	}
	return client, err
}
