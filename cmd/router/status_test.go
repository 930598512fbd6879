package main

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/kvrouter/kvrouter/config"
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
	client, admin := startGateway(t, cfg)
	at := " --admin " + admin

	t.Setenv("ROUTER_ADMIN_TOKEN", "")
	expectRun(t, "status"+at, exitFailed, "token is missing")
	t.Setenv("ROUTER_ADMIN_TOKEN", "token")
	expectRun(t, "replay --dataset prompts.jsonl --max-concurrency 1 --request-id-prefix ../a?b --url "+client, 0, "")
	expectRun(t, "status"+at, 0, "bf16 bf16 1/1")
	expectRun(t, "status --json"+at, 0, `"state": "healthy"`)
	expectRun(t, "explain ../a?b0-1"+at, 0, "was the only candidate")
	expectRun(t, "explain --json ../a?b0-1"+at, 0, `"output_tokens": 3`)
	expectRun(t, "explain .."+at, exitFailed, "None of the last")
}

func TestWatchTellsOfEachOutageOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		gone := errors.New("gone")
		results := []error{gone, gone, nil, gone, gone, nil}
		var notes strings.Builder
		repeat(ctx, &notes, func() (err error) {
			if err, results = results[0], results[1:]; len(results) == 0 {
				stop()
			}
			return err
		})
		if want := strings.Repeat("router: gone; still trying\n", 2); notes.String() != want {
			t.Errorf("it wrote %q", &notes)
		}
	})
}
