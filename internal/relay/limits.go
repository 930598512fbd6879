package relay

import (
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/kvrouter/kvrouter/internal/dialect"
	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/tenant"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// These size a reservation, which the real usage later replaces.
const (
	bytesPerToken = 4
	// Agents set max_tokens far above what they use, so no more than this is reserved for an answer.
	reservedAnswer = 256
)

func (in *intake) authenticate() *dialect.Refusal {
	h := in.client.exchange.Header
	key, allowed := in.job.settings.Directory.Authenticate(tenant.Bearer(h.Peek("Authorization")), h.Peek("X-Api-Key"))
	if !allowed {
		return wrongKey("The API key is missing or wrong. Send it as `Authorization: Bearer KEY`.")
	}
	t := key.Tenant
	if t == nil {
		return nil
	}
	in.tenant, in.keyID, in.job.tenant, in.job.batch = t, key.ID, t.Name, t.IsBatch()
	if !key.Expires.IsZero() && !time.Now().Before(key.Expires) {
		return wrongKey("The API key expired at " + key.Expires.Format(time.RFC3339) + ".")
	}
	return nil
}

// admit counts the request against its tenant's limits, other than the rate of tokens.
func (in *intake) admit() *dialect.Refusal {
	if in.tenant == nil {
		return nil
	}
	if exceeded := in.tenant.CheckBudget(time.Now()); exceeded != nil && !in.job.route.light {
		return overLimit(exceeded)
	}
	var exceeded *tenant.Exceeded
	in.slot, exceeded = in.tenant.Admit()
	if exceeded != nil && exceeded.Code == tenant.Concurrency {
		exceeded.Wait = min(in.relay.Dispatcher.RetryAfter("", in.tenant.MaxConcurrency), longestRetryAfter)
	}
	return overLimit(exceeded)
}

// reserveTokens takes what the request is likely to use from its tenant's rate.
func (in *intake) reserveTokens() *dialect.Refusal {
	if in.tenant == nil || in.tenant.TokensPerMinute == 0 || in.job.route.light {
		return nil
	}
	body := &in.job.body
	rate := in.slot.Reserve(float64(body.Sequences) * float64(body.Bytes/bytesPerToken+min(body.MaxTokens, reservedAnswer)))
	lines := http1.AppendHeader(in.client.lines, "X-Ratelimit-Limit-Tokens", strconv.Itoa(in.tenant.TokensPerMinute))
	lines = http1.AppendHeader(lines, "X-Ratelimit-Remaining-Tokens", strconv.Itoa(rate.Remaining))
	in.client.lines = http1.AppendHeader(lines, "X-Ratelimit-Reset-Tokens", rate.Reset.Round(time.Millisecond).String())
	return overLimit(rate.Exceeded)
}

// overLimit returns nil for nil.
func overLimit(e *tenant.Exceeded) *dialect.Refusal {
	if e == nil {
		return nil
	}
	header := fmt.Sprintf("Retry-After: %.0f\r\n", max(1, math.Ceil(e.Wait.Seconds())))
	if e.Code == tenant.Budget {
		header += "X-Should-Retry: false\r\n" // OpenAI's and Anthropic's clients would otherwise try again within seconds.
	}
	return &dialect.Refusal{Status: http.StatusTooManyRequests, Code: e.Code, Message: e.Message, Header: header}
}

// charged is what the request costs its tenant: the replica's counts, or else an estimate of the work that was done.
func (r *request) charged() timing.Usage {
	a, body := &r.answer, &r.job.body
	switch {
	case a.usage.Exact:
		return a.usage
	case a.source == nil, r.job.route.light, r.outcome == timing.ClientError, r.outcome == timing.Rejected,
		r.outcome == timing.Failed && a.timer.Events() == 0:
		return timing.Usage{Exact: true}
	case r.outcome == timing.OK && !body.Stream:
		// No usage will come, because the route reports none or the response runs on in the background.
		return timing.Usage{PromptTokens: a.promptTokens(), OutputTokens: body.Sequences * body.MaxTokens}
	}
	return timing.Usage{PromptTokens: a.promptTokens(), OutputTokens: a.timer.Events()}
}
