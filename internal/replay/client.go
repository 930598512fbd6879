// Package replay sends a data set to an OpenAI-compatible server, and measures the replies with the gateway's timer.
//
// Connect finds the server's model, Prepare checks the data against it, and Bench.Run applies one Load.
package replay

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/kvrouter/kvrouter/internal/sse"
)

// The routes that are benchmarked.
const (
	ChatPath = "/v1/chat/completions"
	TextPath = "/v1/completions"
)

const (
	connectTimeout = 5 * time.Second
	maxReply       = 16 << 20 // of a reply that is not a stream
	// maxStreams bounds a run without a concurrency limit, below the ports that one address offers.
	maxStreams = 20_000
)

// Server says where and how to send requests.
type Server struct {
	URL      string
	Model    string // empty for the first that the server lists
	APIKey   string
	Header   http.Header
	Insecure bool          // accept any TLS certificate
	Wait     time.Duration // how long Connect waits for a server that is starting

	Dial func(ctx context.Context, network, address string) (net.Conn, error) // nil means TCP
}

// Client talks to one server.
type Client struct {
	URL         string // without any password
	Model       string
	MaxModelLen int // 0 when the server does not say

	server      Server
	http        *http.Client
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
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" || u.RawQuery != "" || u.Fragment != "" {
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
	if server.URL = base.String(); server.Dial == nil {
		server.Dial = (&net.Dialer{Timeout: connectTimeout}).DialContext
	}
	transport := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         server.Dial,
		TLSClientConfig:     &tls.Config{InsecureSkipVerify: server.Insecure},
		TLSHandshakeTimeout: connectTimeout,
		MaxIdleConnsPerHost: maxStreams,
		IdleConnTimeout:     4 * time.Second, // vLLM closes at 5
		DisableCompression:  true,
	}
	base.User = nil
	c := &Client{URL: base.String(), Model: server.Model, server: server, http: &http.Client{Transport: transport}, rulers: map[string]ruler{}}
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

// Close releases idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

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
		if c.models = append(c.models, model.ID); model.ID == c.Model {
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

// do sends a GET, or a POST if there is a body. Any status but 200 is a statusError.
func (c *Client) do(ctx context.Context, path string, body []byte, id string) (*http.Response, error) {
	method := http.MethodPost
	if body == nil {
		method = http.MethodGet
	}
	request, err := http.NewRequestWithContext(ctx, method, c.server.URL+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if c.server.APIKey != "" {
		request.Header.Set("Authorization", "Bearer "+c.server.APIKey)
	}
	if id != "" {
		request.Header.Set("X-Request-Id", id)
	}
	maps.Copy(request.Header, c.server.Header)
	request.Host = cmp.Or(c.server.Header.Get("Host"), request.Host)
	response, err := c.http.Do(request)
	if err != nil {
		return nil, errors.Unwrap(err) // without the URL
	}
	if response.StatusCode == http.StatusOK {
		return response, nil
	}
	defer func() { _ = response.Body.Close() }()
	message, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10))
	if chunk := sse.Parse(message); len(chunk.Message) > 0 {
		message = unescape(chunk.Message)
	}
	return nil, statusError{response.StatusCode, c.tidy(string(message))}
}

func (c *Client) fetch(ctx context.Context, timeout time.Duration, path string, body []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer in %v", timeout))
	defer cancel()
	response, err := c.do(ctx, path, body, "")
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	return io.ReadAll(io.LimitReader(response.Body, maxReply))
}

// tidy makes a server's words safe to print: one short line, without the key.
func (c *Client) tidy(message string) string {
	if len(c.server.APIKey) >= 8 { // a shorter one would match ordinary words
		message = strings.ReplaceAll(message, c.server.APIKey, "…")
	}
	return fmt.Sprintf("%.300s", strings.Join(strings.FieldsFunc(message, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " "))
}

// unescape decodes the inside of a JSON string.
func unescape(inside []byte) []byte {
	var text string
	_ = json.Unmarshal(slices.Concat([]byte(`"`), inside, []byte(`"`)), &text) // the scanner has checked it
	return []byte(text)
}

type statusError struct {
	code    int
	message string
}

func (e statusError) Error() string { return fmt.Sprintf("status %d: %s", e.code, e.message) }

// status returns the HTTP status behind an error, or 0.
func status(err error) int {
	refusal, _ := errors.AsType[statusError](err)
	return refusal.code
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
