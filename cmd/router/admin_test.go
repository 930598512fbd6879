package main

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/certs/certstest"
	"github.com/kvrouter/kvrouter/internal/sim/replica"
	"github.com/kvrouter/kvrouter/proxy"
)

// startGateway returns the addresses of its two ports.
func startGateway(t *testing.T, cfg config.Config) (client, admin string) {
	t.Helper()
	clients, clientsErr := net.Listen("tcp", "127.0.0.1:0")
	admins, adminErr := net.Listen("tcp", "127.0.0.1:0")
	gateway, err := proxy.New(cfg, proxy.Options{Logger: slog.New(slog.DiscardHandler)})
	if err := errors.Join(clientsErr, adminErr, err); err != nil {
		t.Fatal(err)
	}
	go func() { _ = gateway.Serve(clients, admins) }()
	t.Cleanup(func() { _ = gateway.Shutdown(context.WithoutCancel(t.Context())) })
	return clients.Addr().String(), admins.Addr().String()
}

// expectShown is expectRun with all that the user sees, and with arguments that may be empty.
func expectShown(t *testing.T, line string, code int, want string) {
	t.Helper()
	var out strings.Builder
	root := rootCommand()
	root.SetArgs(strings.Split(line, " "))
	root.SetOut(&out)
	root.SetErr(&out)
	if got := execute(t.Context(), root); got != code || !strings.Contains(out.String(), want) {
		t.Errorf("%s: want exit %d and %q; got exit %d:\n%s", line, code, want, got, &out)
	}
}

func TestHealth(t *testing.T) {
	cfg := config.Default()
	cfg.Pools = []config.Pool{{Backends: []string{benchFolder(t)}}}
	client, admin := startGateway(t, cfg)
	t.Setenv("ROUTER_ADMIN_LISTEN", strings.Replace(admin, "127.0.0.1", "0.0.0.0", 1))
	expectShown(t, "health --ready --config absent.yaml", 0, "ok")
	expectShown(t, "health --admin-listen "+client, exitFailed, "not a gateway's admin port")
	expectShown(t, "health --admin-listen 8081", exitUsage, "host:port")
	expectShown(t, "drain bf16 --admin "+admin, 0, "drained")
	expectShown(t, "health", 0, "ok")
	expectShown(t, "health --ready", exitFailed, "not ready: No replica is healthy")

	certstest.Write(t, "admin.pem", "router.example")
	cfg.Admin.TLS, cfg.Admin.Token = config.TLS{CertFile: "admin.pem", KeyFile: "admin.pem"}, "token"
	_, admin = startGateway(t, cfg)
	if err := os.WriteFile("router.yaml", []byte("admin: {listen: '"+admin+"'}"), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("ROUTER_ADMIN_LISTEN", "")
	expectShown(t, "health --ready --config router.yaml", 0, "ok")
	expectShown(t, "status --admin "+admin, exitFailed, "begin --admin with https://")
	expectShown(t, "status --admin https://"+admin, exitFailed, "SSL_CERT_FILE")
}

func TestDrainTargets(t *testing.T) {
	fleet, err := replica.StartFleet("127.0.0.1", 0, 1, 1, replica.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer fleet.Close()
	cfg := config.Default()
	cfg.Pools = []config.Pool{{Backends: fleet.URLs()}}
	_, admin := startGateway(t, cfg)
	at := " --admin " + admin

	expectShown(t, "drain bf16 pf8"+at, exitFailed, `"pf8", so nothing has changed`)
	expectShown(t, "drain "+fleet[1].URL()+"/v1/"+at, 0, fleet[1].URL()+") is draining")
	expectRun(t, "status"+at, 0, "bf16 bf16 1/1")
	expectShown(t, "resume fp8"+at, 0, fleet[1].URL()+") is healthy")
	expectShown(t, "drain 127.0.0.1"+at, 0, "warning: no healthy replica serves llama-3.1-8b")
	expectShown(t, "__complete resume"+at+" ", 0, "bf16\n")
}

func TestAMistypedAdminCallSaysWhatToDo(t *testing.T) {
	cfg := config.Default()
	cfg.Pools, cfg.Admin.Token = []config.Pool{{Backends: []string{benchFolder(t)}}}, "token"
	client, admin := startGateway(t, cfg)
	t.Setenv("ROUTER_ADMIN_TOKEN", "wrong")
	expectShown(t, "status --admin "+admin, exitFailed, "Set ROUTER_ADMIN_TOKEN")
	t.Setenv("ROUTER_ADMIN_TOKEN", "token\r\n")
	expectShown(t, "status --admin "+admin+"/", 0, "healthy")
	expectShown(t, "status --admin https://"+admin, exitFailed, "does not speak TLS")
	for _, other := range []string{client, cfg.Pools[0].Backends[0], admin + "/metrics"} {
		expectShown(t, "status --admin "+other, exitFailed, "does not seem to be a gateway's admin port")
	}
	for _, malformed := range []string{"htp://" + admin, "8081", "", "user:secret@" + admin} {
		expectShown(t, "status --admin="+malformed, exitUsage, "--admin must be")
	}
}

func TestOneVariableGivesTheTokenToBothSides(t *testing.T) {
	t.Setenv("ROUTER_ADMIN_TOKEN", "token")
	cfg, err := config.Parse("router.yaml", []byte("admin: {token: overridden}"), config.Overrides{Backends: []string{benchFolder(t)}})
	if err != nil {
		t.Fatal(err)
	}
	_, admin := startGateway(t, cfg)
	expectShown(t, "status --admin "+admin, 0, "healthy")
	t.Setenv("ROUTER_ADMIN_TOKEN", "")
	expectShown(t, "status --admin "+admin, exitFailed, "token is missing")
}
