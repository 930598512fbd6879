package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kvrouter/kvrouter/config"
)

func healthCommand() *cobra.Command {
	var path, listen string
	var ready bool
	cmd := &cobra.Command{
		Use:   "health",
		Short: "Exit with 0 if the gateway on this host is alive",
		Long: `Exit with 0 if the gateway on this host is alive, and with 1 if it is not.

It finds the admin port as serve does: by the flag, ROUTER_ADMIN_LISTEN or the file. It needs no
token, and accepts any certificate.`,
		Example: "  router health\n  router health --ready --config router.yaml",
		Args:    noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			address, err := adminAddress(path, listen)
			if err != nil {
				return usageError(err)
			}
			route := "/healthz"
			if ready {
				route = "/readyz"
			}
			if err := probe(cmd.Context(), address, route); err != nil {
				return err
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), "ok")
			return err
		},
	}
	cmd.Flags().BoolVar(&ready, "ready", false, "also demand that it has a healthy replica and is not shutting down")
	cmd.Flags().StringVar(&path, "config", os.Getenv("ROUTER_CONFIG"), "the gateway's YAML `FILE`")
	cmd.Flags().StringVar(&listen, "admin-listen", "", "the gateway's admin `ADDR` (default "+config.Default().Admin.Listen+")")
	return cmd
}

// adminAddress returns where to dial the admin port. The file is read only if nothing overrides it,
// since a gateway that has refused a broken file is still alive.
func adminAddress(path, listen string) (string, error) {
	if listen = cmp.Or(listen, strings.TrimSpace(os.Getenv("ROUTER_ADMIN_LISTEN"))); listen == "" {
		cfg, err := config.Load(path, config.Overrides{Backends: []string{"http://unused"}}) // the gateway may have its own from flags
		if err != nil {
			return "", fmt.Errorf("%w\n(with --admin-listen, the file is not read)", err)
		}
		listen = cfg.Admin.Listen
	}
	host, port, err := net.SplitHostPort(listen)
	if err != nil || port == "" {
		return "", fmt.Errorf("the admin address %q must be host:port, such as %s", listen, config.Default().Admin.Listen)
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return net.JoinHostPort(host, port), nil
}

// probe tries TLS first, because a port that speaks it logs every plain request, and a plain one logs nothing.
// No secret is sent, and a certificate seldom names loopback, so it is not verified.
func probe(ctx context.Context, address, route string) error {
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}
	body, err := exchange(ctx, client, http.MethodGet, "https://"+address+route, "")
	if errors.Is(err, http.ErrSchemeMismatch) {
		body, err = exchange(ctx, client, http.MethodGet, "http://"+address+route, "")
	}
	refused, answered := errors.AsType[*refusal](err)
	switch {
	case answered && refused.status == http.StatusServiceUnavailable && refused.message != "":
		return fmt.Errorf("not ready: %s", refused.message)
	case answered || err == nil && strings.TrimSpace(string(body)) != "ok":
		return fmt.Errorf("%s is not a gateway's admin port", address)
	case err != nil:
		return fmt.Errorf("no gateway answers at %s: %w", address, err)
	}
	return nil
}
