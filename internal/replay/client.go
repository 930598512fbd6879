// Package replay sends a data set to an OpenAI-compatible server, and measures the replies with the gateway's timer.
//
// Connect finds the server's model, Prepare checks the data against it, and Bench.Run applies one Load.
package replay

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

// The routes that are benchmarked.
const (
	ChatPath = "/v1/chat/completions"
	TextPath = "/v1/completions"
)

// connectTimeout is how long a server may take to list its models.
const connectTimeout = 5 * time.Second

// Server says where and how to send requests.
type Server struct {
	URL    string
	Model  string // empty for the first that the server lists
	APIKey string
	Header http.Header
	TLS    *tls.Config   // nil trusts the system's authorities
	Wait   time.Duration // how long Connect waits for a server that is starting

	Dial func(ctx context.Context, network, address string) (net.Conn, error) // nil means TCP
}

// Client talks to one server.
type Client struct {
	URL         string // without any password
	Model       string
	MaxModelLen int // 0 when the server does not say

	link
	modelGiven  bool
	models      []string
	noTokenizer bool
	rulers      map[string]ruler // by route
}

// ParseURL returns the address to which routes are added. The scheme may be left out, and a final /v1 left on.
func ParseURL(address string) (*url.URL, error) {
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	u, err := url.Parse(address)
	if err != nil || u.Hostname() == "" || strings.HasSuffix(u.Host, ":") || u.Scheme != "http" && u.Scheme != "https" || u.RawQuery != "" || u.Fragment != "" {
		return nil, errors.New("a server's URL must look like http://host:port")
	}
	for _, suffix := range []string{"/", ChatPath, TextPath, "/v1"} {
		u.Path = strings.TrimSuffix(u.Path, suffix)
	}
	return u, nil
}

// Connect checks that the server answers, accepts the key and has the model.
func Connect(ctx context.Context, server Server) (*Client, error) {
	base, err := ParseURL(server.URL)
	if err != nil {
		return nil, err
	}
	connections, err := newLink(base, server)
	if err != nil {
		return nil, err
	}
	base.User = nil
	c := &Client{URL: base.String(), Model: server.Model, link: connections, modelGiven: server.Model != "", rulers: map[string]ruler{}}
	for deadline := time.Now().Add(server.Wait); ; {
		err := c.findModel(ctx)
		if err == nil {
			return c, nil
		}
		if status(err) == http.StatusUnauthorized || time.Now().After(deadline) || !sleep(ctx, time.Second) {
			c.Close()
			return nil, err
		}
	}
}

// Close releases the connections.
func (c *Client) Close() { c.close() }

func (c *Client) findModel(ctx context.Context) error {
	var list struct {
		Data []struct {
			ID          string `json:"id"`
			MaxModelLen int    `json:"max_model_len"`
		} `json:"data"`
	}
	body, err := c.fetch(ctx, connectTimeout, "/v1/models", nil)
	switch code := status(err); {
	case code == http.StatusNotFound && c.Model != "":
		return nil
	case code == http.StatusUnauthorized || code == http.StatusForbidden:
		return c.explain(err)
	case err != nil && code == 0:
		return fmt.Errorf("cannot reach %s: %w", c.URL, err)
	case err != nil:
		return fmt.Errorf("%s/v1/models: %w", c.URL, err)
	case json.Unmarshal(body, &list) != nil || len(list.Data) == 0:
		return fmt.Errorf("%s/v1/models lists no model: is it an OpenAI-compatible server, and has it started?", c.URL)
	}
	c.Model, c.models = cmp.Or(c.Model, list.Data[0].ID), nil
	for _, model := range list.Data {
		c.models = append(c.models, model.ID)
		if model.ID == c.Model {
			c.MaxModelLen = model.MaxModelLen
		}
	}
	if !slices.Contains(c.models, c.Model) {
		return fmt.Errorf("unknown model %q: %s serves %q", c.Model, c.URL, c.models)
	}
	return nil
}

// explain returns advice for a refusal that every request would meet, and nil for any other error.
func (c *Client) explain(err error) error {
	switch code := status(err); {
	case code == http.StatusUnauthorized || code == http.StatusForbidden:
		return fmt.Errorf("%s wants another API key (%w): give it with --api-key or OPENAI_API_KEY", c.URL, err)
	case code == http.StatusNotFound:
		return fmt.Errorf("%s does not have this model or route (%w): check --model and --endpoint", c.URL, err)
	case code != http.StatusBadRequest && code != http.StatusUnprocessableEntity:
	case complains(err, "cache_salt"):
		return fmt.Errorf("%s refuses the field cache_salt, which keeps its cache cold (%w): empty the cache yourself, and run with --warm-cache", c.URL, err)
	case complains(err, "ignore_eos"):
		return fmt.Errorf("%s refuses the field ignore_eos (%w): run with --ignore-eos=false", c.URL, err)
	}
	return nil
}

// complains reports whether an error names a field, other than by echoing the request with it.
func complains(err error, field string) bool {
	_, after, found := strings.Cut(err.Error(), field)
	return found && !strings.HasPrefix(after, "':") && !strings.HasPrefix(after, `":`)
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
