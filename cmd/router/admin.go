package main

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/status"
)

const (
	adminTimeout  = 10 * time.Second
	maxAdminReply = 64 << 20
)

// adminClient calls a running gateway's admin API.
type adminClient struct{ url string }

func (c *adminClient) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&c.url, "admin", "http://"+config.Default().Admin.Listen, "`URL` of the gateway's admin port; its token is read from ROUTER_ADMIN_TOKEN")
}

// base keeps a path, which a proxy before the admin port may need.
func (c *adminClient) base() (string, error) {
	text := strings.TrimSpace(c.url)
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || strings.Trim(u.Host, "0123456789") == "" || u.User != nil {
		return "", usageError(errors.New("--admin must be an http or https URL with a host and no password, such as http://" + config.Default().Admin.Listen))
	}
	return u.Scheme + "://" + u.Host + strings.TrimRight(u.EscapedPath(), "/"), nil
}

func callAdmin[Reply any](ctx context.Context, c *adminClient, method, path string) (reply Reply, err error) {
	base, err := c.base()
	if err != nil {
		return reply, err
	}
	body, err := exchange(ctx, http.DefaultClient, method, base+path, strings.TrimSpace(os.Getenv("ROUTER_ADMIN_TOKEN")))
	if err != nil {
		return reply, advise(base, err)
	}
	if json.Unmarshal(body, &reply) != nil {
		return reply, notAdminPort(base)
	}
	return reply, nil
}

// advise adds what to do about a failed call.
func advise(base string, err error) error {
	refused, answered := errors.AsType[*refusal](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case errors.Is(err, http.ErrSchemeMismatch):
		return fmt.Errorf("%s does not speak TLS: begin --admin with http://", base)
	case untrusted:
		return fmt.Errorf("%s: %w (on Linux, SSL_CERT_FILE names a private authority)", base, err)
	case !answered:
		return fmt.Errorf("no gateway answers at %s (is --admin right?): %w", base, err)
	case refused.status == http.StatusBadRequest && refused.message == "" && strings.HasPrefix(base, "http:"):
		return fmt.Errorf("%s refused plain HTTP: if it has admin.tls, begin --admin with https://", base)
	case refused.code == "invalid_token":
		return fmt.Errorf("%w Set ROUTER_ADMIN_TOKEN to the gateway's admin.token", refused)
	case refused.code == "token_needed" || refused.code == "not_found":
		return refused
	}
	return fmt.Errorf("%w; it answered %d", notAdminPort(base), refused.status)
}

func notAdminPort(base string) error {
	return fmt.Errorf("%s does not seem to be a gateway's admin port, which is http://%s by default", base, config.Default().Admin.Listen)
}

// refusal is a reply other than 200. Its code and message are empty unless it has the shape of OpenAI's errors.
type refusal struct {
	status        int
	code, message string
}

func (r *refusal) Error() string { return r.message }

// exchange returns the body of a 200, or a *refusal, or why no reply came.
func exchange(ctx context.Context, client *http.Client, method, target, token string) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, adminTimeout, fmt.Errorf("silence for %v", adminTimeout))
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, target, nil)
	if err != nil {
		return nil, err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, errors.Unwrap(err) // without the URL, which callers name
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxAdminReply))
	if err != nil || response.StatusCode == http.StatusOK {
		return body, err
	}
	var reply struct {
		Error struct{ Code, Message string }
	}
	_ = json.Unmarshal(body, &reply) // Other servers' errors have other shapes.
	return nil, &refusal{response.StatusCode, reply.Error.Code, status.Printable(reply.Error.Message)}
}

// pathSegment escapes a name for a route. Dots are escaped too, or "." and ".." would be resolved.
func pathSegment(name string) string { return strings.ReplaceAll(url.PathEscape(name), ".", "%2E") }
