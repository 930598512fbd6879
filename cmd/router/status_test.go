package main

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"testing"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/proxy"
)

func TestCheckExitCodes(t *testing.T) {
	url := benchFolder(t)
	expectRun(t, "check --backend "+url, 0, "Replicas: 1. Problems: 0. Advice: 0.")
	expectRun(t, "check --json --backend "+url, 0, `"precision": "bf16"`)
	expectRun(t, "check --offline --backend "+url, 0, "The configuration is valid.")
	expectRun(t, "check --config absent.yaml", exitUsage, "absent.yaml")
	if err := os.WriteFile("tls.yaml", []byte("tls: {cert_file: absent.pem, key_file: absent.key}"), 0o600); err != nil {
		t.Fatal(err)
	}
	expectRun(t, "check --offline --config tls.yaml --backend "+url, exitUsage, "absent.pem")
	expectRun(t, "check --timeout 0 --backend "+url, exitUsage, "--timeout")
}

func TestStatusAndExplain(t *testing.T) {
	cfg := config.Default()
	cfg.Pools, cfg.Admin.Token = []config.Pool{{Backends: []string{benchFolder(t)}}}, "token"
	clients, clientsErr := net.Listen("tcp", "127.0.0.1:0")
	admin, adminErr := net.Listen("tcp", "127.0.0.1:0")
	gateway, err := proxy.New(cfg, proxy.Options{Logger: slog.New(slog.DiscardHandler)})
	if err := errors.Join(clientsErr, adminErr, err); err != nil {
		t.Fatal(err)
	}
	go func() { _ = gateway.Serve(clients, admin) }()
	defer func() { _ = gateway.Shutdown(context.WithoutCancel(t.Context())) }()
	at := " --admin " + admin.Addr().String()

	t.Setenv("ROUTER_ADMIN_TOKEN", "")
	expectRun(t, "status"+at, exitFailed, "token is missing")
	t.Setenv("ROUTER_ADMIN_TOKEN", "token")
	expectRun(t, "replay --dataset prompts.jsonl --max-concurrency 1 --request-id-prefix ../a?b --url "+clients.Addr().String(), 0, "")
	expectRun(t, "status"+at, 0, "bf16 bf16 1/1")
	expectRun(t, "status --json"+at, 0, `"state": "healthy"`)
	expectRun(t, "explain ../a?b0-1"+at, 0, "was the only candidate")
	expectRun(t, "explain --json ../a?b0-1"+at, 0, `"output_tokens": 3`)
	expectRun(t, "explain .."+at, exitFailed, "None of the last")
}
