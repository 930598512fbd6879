package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/kvrouter/kvrouter/config"
)

func TestServeTakesVLLMRoutersFlags(t *testing.T) {
	t.Setenv("ROUTER_LISTEN", "")
	t.Setenv("ROUTER_ADMIN_LISTEN", "")
	for line, want := range map[string]string{
		"--worker-urls http://a http://b --policy cache_aware --host 0.0.0.0 --port 30000": "[http://a http://b] cache-aware 0.0.0.0:30000 127.0.0.1:8081",
		"--port=1 --prometheus-port=2 --policy=round_robin --worker-urls=http://a":         "[http://a] round-robin 127.0.0.1:1 127.0.0.1:2",
		"--worker-urls http://a --host :: --policy consistent_hash":                        "[http://a] prefix-hash [::]:8080",
		"--backend http://a --prometheus-host [::1] --policy power_of_two":                 "[http://a] least-requests 127.0.0.1:8080 [::1]:8081",
		"--worker-urls http://a --policy random":                                           `"random" is not a policy`,
		"--worker-urls http://a --port http":                                               "must be host:port",
		"--worker-urls http://a --listen :1 --port 2":                                      "give one or the other",
		"--backend http://a http://b":                                                      "a --backend of its own",
	} {
		var flags configFlags
		var peer peerFlags
		cmd := new(cobra.Command)
		flags.register(cmd)
		peer.register(cmd)
		flags.LookupEnv = func(string) (string, bool) { return "", false }
		if err := cmd.ParseFlags(append(strings.Fields(line), "--config=")); err != nil {
			t.Fatal(err)
		}
		var got string
		if err := peer.translate(&flags.Overrides, cmd.Flags().Args()); err != nil {
			got = err.Error()
		} else if c, err := flags.load(); err != nil {
			got = err.Error()
		} else {
			got = fmt.Sprintln(c.Pools[0].Backends, c.Routing.Policy, c.Listen, c.Admin.Listen)
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s:\n got %s\nwant %s", line, got, want)
		}
	}
}

func TestAPortAloneKeepsTheHostOfTheVariable(t *testing.T) {
	t.Setenv("ROUTER_LISTEN", ":8080") // as in the image
	var o config.Overrides
	if err := (&peerFlags{port: "30000"}).translate(&o, nil); err != nil || o.Listen != ":30000" {
		t.Errorf("got %q, %v", o.Listen, err)
	}
}

func TestCheckTakesVLLMRoutersFlags(t *testing.T) {
	expectRun(t, "check --offline --worker-urls http://a http://b --policy cache_aware", 0, "is valid")
}
