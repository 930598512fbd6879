package fleet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/kvrouter/kvrouter/internal/resources"
)

const (
	maxPageBytes = 16 << 20
	maxIdle      = 3 * time.Second // vLLM closes idle connections after 5 s
)

// client reads pages from one replica.
type client struct {
	host          *fasthttp.HostClient
	base          string
	authorization string
	timeout       time.Duration
}

func newClient(ctx context.Context, target Target, options Options) *client {
	scheme, address, _ := strings.Cut(target.URL, "://")
	address, _, _ = strings.Cut(address, "/")
	secure := scheme == "https"
	address = fasthttp.AddMissingPort(address, secure)
	c := &client{base: target.URL, timeout: options.Timeout, host: &fasthttp.HostClient{
		Addr:      address,
		Name:      "kvrouter",
		IsTLS:     secure,
		TLSConfig: options.TLS,
		DialTimeout: func(_ string, timeout time.Duration) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, timeout)
			defer cancel()
			return options.Dial(ctx, "tcp", address)
		},
		MaxIdleConnDuration:       maxIdle,
		ConnPoolStrategy:          fasthttp.LIFO, // so that a spare connection goes idle and is closed
		MaxIdemponentCallAttempts: 1,
		MaxResponseBodySize:       maxPageBytes,
		ReadBufferSize:            16 << 10,
		DisablePathNormalizing:    true,
		SecureErrorLogMessage:     true,
	}}
	if target.APIKey != "" {
		c.authorization = "Bearer " + target.APIKey
	}
	return c
}

// statusError is an answer other than 200.
type statusError int

func (s statusError) Error() string { return fmt.Sprint("status ", int(s)) }

// get hands the page at path to read, which must not keep it.
func (c *client) get(path string, read func(page []byte) error) error {
	request, response := fasthttp.AcquireRequest(), fasthttp.AcquireResponse()
	defer fasthttp.ReleaseRequest(request)
	defer fasthttp.ReleaseResponse(response)
	request.SetRequestURI(c.base + path)
	if c.authorization != "" {
		request.Header.Set(fasthttp.HeaderAuthorization, c.authorization)
	}
	deadline, reusing := time.Now().Add(c.timeout), c.host.ConnsCount() > 0
	err := c.host.DoDeadline(request, response, deadline)
	if err != nil && reusing && !timedOut(err) && !errors.Is(err, fasthttp.ErrBodyTooLarge) {
		// A kept connection may have been closed by a healthy replica.
		c.host.CloseIdleConnections()
		err = c.host.DoDeadline(request, response, deadline)
	}
	switch {
	case err != nil:
	case response.StatusCode() != fasthttp.StatusOK:
		err = statusError(response.StatusCode())
	default:
		err = read(response.Body())
	}
	if err != nil {
		return fmt.Errorf("GET %s: %w", path, err)
	}
	return nil
}

// health counts a 4xx as alive, because some servers lack /health or want a key for it.
func (c *client) health() (Health, error) {
	err := resources.Attribute(func() error { return c.get("/health", func([]byte) error { return nil }) })
	status, _ := errors.AsType[statusError](err)
	switch {
	case err == nil, status/100 == 2, status/100 == 4:
		return Alive, nil
	case timedOut(err):
		return TimedOut, err
	}
	return Dead, err
}

func timedOut(err error) bool {
	var slow interface{ Timeout() bool }
	return errors.As(err, &slow) && slow.Timeout() || errors.Is(err, fasthttp.ErrTLSHandshakeTimeout)
}
