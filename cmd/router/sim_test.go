package main

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
)

func TestSimServesWhatItPrints(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	printed, out := io.Pipe()
	cmd := simCommand()
	cmd.SetArgs(strings.Fields("--bf16 0 --fp8 1 --port 0 --model tiny --max-model-len 512"))
	cmd.SetOut(out)
	cmd.SetErr(io.Discard)
	ended := make(chan error, 1)
	go func() { ended <- errors.Join(cmd.ExecuteContext(ctx), out.Close()) }()

	line, _ := bufio.NewReader(printed).ReadString('\n')
	url, ok := strings.CutSuffix(line, " fp8\n")
	if !ok {
		t.Fatalf("printed %q", line)
	}
	res, err := http.Get(url + "/v1/models")
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	if models, _ := io.ReadAll(res.Body); !strings.Contains(string(models), `"root":"tiny","parent":null,"max_model_len":512`) {
		t.Errorf("models: %s", models)
	}
	if stop(); <-ended != nil {
		t.Error("an interrupt is no failure")
	}
}

func TestSimNamesABadFlag(t *testing.T) {
	for args, want := range map[string]string{
		"--bf16 0 --fp8 0":                   "--bf16",
		"--port 65535":                       "--port",
		"--speed NaN":                        "--speed",
		"--tokens-per-chunk 0":               "--tokens-per-chunk",
		"--max-model-len 500000":             "max_model_len",
		"--profile nothing":                  "gpt-oss-20b",
		"--no-prefix-cache --crash-on-hit a": "--crash-on-hit",
	} {
		cmd := simCommand()
		cmd.SetArgs(strings.Fields(args))
		cmd.SetOut(io.Discard)
		cmd.SetErr(io.Discard)
		if exit, _ := errors.AsType[exitError](cmd.Execute()); exit.code != exitUsage || !strings.Contains(exit.Error(), want) {
			t.Errorf("%s: %v", args, exit.error)
		}
	}
}
