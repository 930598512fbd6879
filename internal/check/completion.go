package check

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/kvrouter/kvrouter/internal/fleet"
	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/internal/sse"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

const (
	maxReply    = 1 << 20
	promptWords = 200 // more than a block of the cache
)

var errNoRoute = errors.New("the route is not served")

// checkCompletion asks for one token, since only a reply shows whether usage reports cache hits.
func (f *findings) checkCompletion(ctx context.Context, r *Replica, caches bool, reach fleet.Options) {
	client := &http.Client{
		Timeout: reach.Timeout, Transport: &http.Transport{DialContext: reach.Dial, TLSClientConfig: reach.TLS, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }, // the gateway follows none
	}
	usage, err := complete(ctx, client, r)
	if err == nil && caches && !usage.CachedKnown {
		usage, err = complete(ctx, client, r) // older versions of vLLM report hits only when there are some
	}
	switch {
	case errors.Is(err, errNoRoute):
		f.add(Advice, "no_text_generation", "It does not serve /v1/completions. That is as it should be for a model that embeds, scores or transcribes.")
	case err != nil:
		f.add(Problem, "no_completion", "A request for one token failed: %v.", err)
	case !usage.Exact:
		f.add(Advice, "no_usage", "Its replies have no usage, so the router can only estimate token counts.")
	case caches && !usage.CachedKnown:
		f.add(Advice, "no_cached_tokens", "Its replies do not report cached tokens, which correct the router's view of its cache. Start vLLM with --enable-prompt-tokens-details.")
	}
}

func complete(ctx context.Context, client *http.Client, r *Replica) (timing.Usage, error) {
	words := promptWords
	if r.MaxModelLen != nil {
		words = max(1, min(words, *r.MaxModelLen/4))
	}
	body := fmt.Appendf(nil, `{"model":%s,"prompt":%q,"max_tokens":1}`, jsonscan.Quote(r.Models[0]), strings.Repeat(" check", words))
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.endpoint.Origin().String()+"/v1/completions", bytes.NewReader(body))
	if err != nil {
		return timing.Usage{}, err
	}
	request.Header.Set("Content-Type", "application/json")
	if r.pool.APIKey != "" {
		request.Header.Set("Authorization", "Bearer "+string(r.pool.APIKey))
	}
	response, err := client.Do(request)
	if err != nil {
		return timing.Usage{}, err
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(io.LimitReader(response.Body, maxReply)); err != nil {
		return timing.Usage{}, err
	}
	reply := sse.Parse(body)
	if response.StatusCode == http.StatusNotFound || response.StatusCode == http.StatusNotImplemented {
		return timing.Usage{}, errNoRoute
	}
	if response.StatusCode != http.StatusOK {
		return timing.Usage{}, fmt.Errorf("status %d %.200q", response.StatusCode, jsonscan.AppendUnescaped(nil, reply.Message))
	}
	return reply.Usage, nil
}
