//go:build servers

package cluster

import (
	"context"
	"log/slog"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kvrouter/kvrouter/internal/certs/certstest"
	"github.com/kvrouter/kvrouter/internal/valkeytest"
)

func options(t *testing.T) (Options, *valkeytest.Server) {
	server, err := valkeytest.Start()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Kill)
	return Options{URL: server.URL + "/3", Name: "test", Dial: new(net.Dialer).DialContext, Logger: slog.New(slog.DiscardHandler)}, server
}

func join(t *testing.T, o Options) (*Member, *recorder) {
	r := newRecorder(t)
	m := New(r, o)
	m.Join()
	t.Cleanup(m.Leave)
	return m, r
}

func next[T Mark | Owner](t *testing.T, heardAt <-chan T) T {
	select {
	case value := <-heardAt:
		return value
	case <-time.After(time.Minute):
		t.Fatal("nothing was heard")
		return *new(T)
	}
}

func TestRealServerCarriesNewsAcrossARestart(t *testing.T) {
	o, server := options(t)
	first, _ := join(t, o)
	_, heardAt := join(t, o)
	owner := Owner{Response: 1 << 63, Replica: "a", Tenant: "t"}
	first.Own(owner)
	if next(t, heardAt.owners) != owner {
		t.Error("another owner came")
	}
	server.Kill()
	first.Set(Mark{Kind: Drain, Name: "a", On: true})
	if err := server.Restart(); err != nil {
		t.Fatal(err)
	}
	if m := next(t, heardAt.marks); m.Name != "a" || !m.On {
		t.Errorf("got %+v", m)
	}
	o.Name = "other"
	if stranger, heardAt := join(t, o); stranger.Status() != (Status{}) || len(heardAt.marks) > 0 {
		t.Errorf("another cluster's gateway has %+v and %d marks", stranger.Status(), len(heardAt.marks))
	}
}

func TestRealServerRefusesAWrongPassword(t *testing.T) {
	o, _ := options(t)
	o.URL = strings.Replace(o.URL, valkeytest.Password, "password", 1)
	m, _ := join(t, o)
	if err := m.Status().Err; err == nil || !strings.Contains(err.Error(), "WRONGPASS") || strings.Contains(err.Error(), "password") {
		t.Errorf("got %v", err)
	}
}

func TestRealServerIsVerifiedOverTLS(t *testing.T) {
	pemFile := filepath.Join(t.TempDir(), "valkey.pem")
	certstest.Write(t, pemFile, "valkey.test")
	t.Setenv("SSL_CERT_FILE", pemFile) // read once, and by no other test
	server, err := valkeytest.StartTLS(pemFile)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Kill)
	as := func(host string) Options {
		dial := func(ctx context.Context, network, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, strings.Replace(address, host, "127.0.0.1", 1))
		}
		return Options{URL: strings.Replace(server.URL, "127.0.0.1", host, 1), Name: "test", Dial: dial, Logger: slog.New(slog.DiscardHandler)}
	}
	first, _ := join(t, as("valkey.test"))
	if err := first.Status().Err; err != nil {
		t.Fatal(err)
	}
	_, heardAt := join(t, as("valkey.test"))
	first.Own(Owner{Replica: "a"})
	if next(t, heardAt.owners).Replica != "a" {
		t.Error("another owner came")
	}
	if m, _ := join(t, as("other.test")); m.Status().Err == nil || !strings.Contains(m.Status().Err.Error(), "certificate is valid for valkey.test") {
		t.Errorf("under another name: %v", m.Status().Err)
	}
}

func TestRealServerIsKeptToSize(t *testing.T) {
	o, _ := options(t)
	m, heardAt := join(t, o)
	for range 3 * keptBytes >> 20 {
		m.Own(Owner{Replica: strings.Repeat("a", 1<<20)})
		next(t, heardAt.owners)
	}
	s, err := connect(&o)
	if err != nil {
		t.Fatal(err)
	}
	defer s.client.Close()
	if n, err := s.do(t.Context(), s.client.B().Xlen().Key(s.key(owners)).Build()).AsInt64(); n < 30 || n > 40 {
		t.Errorf("%d entries of 1 MiB are kept: %v", n, err)
	}
	if left, err := s.do(t.Context(), s.client.B().Ttl().Key(s.key(traffic)).Build()).AsInt64(); left <= 0 {
		t.Errorf("the stream expires in %d s: %v", left, err)
	}
}
