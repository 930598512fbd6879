package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/internal/sse"
)

// adminClient calls a running gateway's admin API.
type adminClient struct{ url string }

func (c *adminClient) register(cmd *cobra.Command) {
	cmd.PersistentFlags().StringVar(&c.url, "admin", "http://"+config.Default().Admin.Listen, "`URL` of the gateway's admin port; its token is read from ROUTER_ADMIN_TOKEN")
}

func callAdmin[Reply any](ctx context.Context, c *adminClient, method, path string) (reply Reply, err error) {
	base := strings.TrimSuffix(c.url, "/")
	if !strings.Contains(base, "://") {
		base = "http://" + base
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, base+path, nil)
	if err != nil {
		return reply, usageError(fmt.Errorf("--admin: %w", err))
	}
	if token := os.Getenv("ROUTER_ADMIN_TOKEN"); token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return reply, fmt.Errorf("cannot reach the gateway's admin port (is --admin right?): %w", err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		message := string(jsonscan.AppendUnescaped(nil, sse.Parse(body).Message))
		return reply, fmt.Errorf("%s answered %d: %s", base, response.StatusCode, cmp.Or(message, "it does not seem to be a gateway's admin port"))
	}
	if err == nil {
		err = json.Unmarshal(body, &reply)
	}
	if err != nil {
		return reply, fmt.Errorf("%s gave no reply that a gateway's admin port would: %w", base, err)
	}
	return reply, nil
}
