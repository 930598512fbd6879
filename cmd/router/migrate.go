package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kvrouter/kvrouter/config"
)

// peerFlags are vllm-router's everyday flags, so that its command line starts this gateway.
type peerFlags struct {
	workers                              []string
	host, port, metricsHost, metricsPort string
}

func (f *peerFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVar(&f.workers, "worker-urls", nil, "as in vllm-router: replicas' `URLS`, separated by spaces")
	flags.StringVar(&f.host, "host", "", "as in vllm-router: the `HOST` of --listen")
	flags.StringVar(&f.port, "port", "", "as in vllm-router: the `PORT` of --listen")
	flags.StringVar(&f.metricsHost, "prometheus-host", "", "as in vllm-router: the `HOST` of --admin-listen")
	flags.StringVar(&f.metricsPort, "prometheus-port", "", "as in vllm-router: the `PORT` of --admin-listen")
}

// translate turns them into our own. The arguments are the rest of --worker-urls.
func (f *peerFlags) translate(o *config.Overrides, args []string) (err error) {
	if len(args) > 0 && len(f.workers) == 0 {
		return fmt.Errorf("unexpected argument %q; give each replica a --backend of its own, and a file to --config", args[0])
	}
	for _, urls := range append(f.workers, args...) {
		o.Backends = append(o.Backends, strings.Fields(urls)...)
	}
	o.Policy = strings.NewReplacer("consistent_hash", "prefix-hash", "power_of_two", "least-requests", "_", "-").Replace(o.Policy)
	defaults := config.Default()
	o.Listen, err = address(o.Listen, f.host, f.port, cmp.Or(os.Getenv("ROUTER_LISTEN"), defaults.Listen))
	if err != nil {
		return fmt.Errorf("--listen, or --host and --port: %w", err)
	}
	o.AdminListen, err = address(o.AdminListen, f.metricsHost, f.metricsPort, cmp.Or(os.Getenv("ROUTER_ADMIN_LISTEN"), defaults.Admin.Listen))
	if err != nil {
		return fmt.Errorf("--admin-listen, or --prometheus-host and --prometheus-port: %w", err)
	}
	return nil
}

func address(whole, host, port, fallback string) (string, error) {
	switch {
	case host == "" && port == "":
		return whole, nil
	case whole != "":
		return "", errors.New("give one or the other")
	}
	defaultHost, defaultPort, _ := net.SplitHostPort(fallback)
	return net.JoinHostPort(strings.Trim(cmp.Or(host, defaultHost), "[]"), cmp.Or(port, defaultPort)), nil
}
