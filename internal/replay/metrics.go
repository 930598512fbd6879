package replay

import (
	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/metrics"
)

// export hands a reply that has been tallied to the gateway's instruments.
func (r *run) export(sent request, got reply) {
	labels := metrics.Labels{Operation: metrics.Chat, Model: r.client.Model, Length: metrics.LengthOf(got.PromptTokens)}
	if !isChat(sent.path) {
		labels.Operation = metrics.TextCompletion
	}
	if r.tally.follows(got.pool) {
		labels.Pool = got.pool
	}
	if precision := config.Precision(labels.Pool); precision == config.BF16 || precision == config.FP8 {
		labels.Precision = labels.Pool
	}
	var gaps metrics.Gaps
	for _, gap := range got.gaps {
		gaps.Add(gap)
	}
	r.options.Metrics.Request(labels, &metrics.Request{Record: got.Record, Met: r.options.Goodput.met(got.Record), Gaps: &gaps})
}

// follows reports whether pool is one of the few that get figures of their own, so that a server cannot create series without end.
func (t *tally) follows(pool string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.pools[pool] != nil
}
