// Package quality measures whether a candidate replica answers as well as a baseline. It forces the same tokens through both,
// and through the baseline again as a control.
package quality

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/kvrouter/kvrouter/internal/calibrate"
	"github.com/kvrouter/kvrouter/internal/dataset"
	"github.com/kvrouter/kvrouter/internal/replay"
)

// Options size a comparison.
type Options struct {
	Prompts       int // from the data set
	PaddedPrompts int // at each length; 0 for a quarter of Prompts
	OutputTokens  int
	MaxContext    int // 0 for DefaultContext, or less if a replica's limit is
	Concurrency   int
	Seed          uint64
	AllowBusy     bool
	Limits        Limits

	// Progress is called as each stage begins. Several goroutines may call step.
	Progress func(stage string, steps int) (step, finish func())
}

// Limits are how far a candidate may be from the baseline, beyond the control.
type Limits struct {
	ExtraLoss    float64 `json:"extra_loss"`   // in nats per token
	Disagreement float64 `json:"disagreement"` // a share of the tokens
}

const (
	// DefaultContext is the longest context that is tried, unless the user says.
	DefaultContext = 32_768

	shortestGroup = 512
	leastPrompt   = 256
)

// Validate reports why the options cannot give a result.
func (o Options) Validate() error {
	const most = 100_000
	switch {
	case o.Prompts < 1 || o.Prompts > most:
		return fmt.Errorf("--num-prompts must be from 1 to %d", most)
	case o.PaddedPrompts != 0 && (o.PaddedPrompts < 2 || o.PaddedPrompts > most):
		return fmt.Errorf("--padded-prompts must be from 2 to %d", most)
	case o.OutputTokens < 8:
		return errors.New("--output-len must be at least 8")
	case o.MaxContext != 0 && o.MaxContext < leastPrompt+o.answerRoom():
		return fmt.Errorf("--max-context must be at least %d, to hold a prompt and --output-len", leastPrompt+o.answerRoom())
	case o.Concurrency < 1:
		return errors.New("--max-concurrency must be at least 1")
	case !(o.Limits.ExtraLoss > 0 && o.Limits.ExtraLoss < -leastLogprob):
		return fmt.Errorf("--max-extra-loss must be above 0 and below %d", -leastLogprob)
	case !(o.Limits.Disagreement > 0 && o.Limits.Disagreement <= 1):
		return errors.New("--max-disagreement is a share, above 0 and at most 1")
	}
	return nil
}

// answerRoom is the part of a context that prompts leave free.
func (o Options) answerRoom() int { return max(o.OutputTokens+continuedTokens, taskTokens) }

// Run compares two idle replicas, from short prompts to long ones. If ctx ends or a request fails, it keeps the lengths that are done.
func Run(ctx context.Context, baseline, candidate replay.Server, source dataset.Source, o Options) (*Result, error) {
	r := &Result{Kind: Kind, Version: Version, Dataset: source.Name, Seed: o.Seed, OutputTokens: o.OutputTokens, Limits: o.Limits, Warnings: []replay.Warning{}}
	m := &measurer{Options: o}
	if err := r.connect(ctx, m, baseline, candidate); err != nil {
		return nil, err
	}
	groups, err := r.planGroups(ctx, m, source)
	if err != nil {
		return nil, err
	}
	var all []*trial
	for _, g := range groups {
		trials, method, err := m.measure(ctx, g)
		if err = cmp.Or(context.Cause(ctx), err); err != nil && all == nil {
			return nil, fmt.Errorf("stopped at the first length, so there is no result: %w", err)
		} else if err != nil {
			r.Stopped = fmt.Sprintf("the run stopped at prompts of up to %d tokens: %v", g.length, err)
			break
		}
		if err := r.addLength(g.length, method, trials, o.answerRoom()); err != nil {
			return nil, err
		}
		all = append(all, trials...)
	}
	r.conclude(all)
	return r, nil
}

func (r *Result) connect(ctx context.Context, m *measurer, baseline, candidate replay.Server) (err error) {
	r.Baseline, m.replicas[baselineSide], err = r.open(ctx, baseline, m.AllowBusy)
	if err != nil {
		return err
	}
	r.Candidate, m.replicas[candidateSide], err = r.open(ctx, candidate, m.AllowBusy)
	if err != nil {
		return err
	}
	m.replicas[controlSide] = m.replicas[baselineSide]
	for side := range m.replicas {
		m.replicas[side].salt = rand.Text()
	}
	r.warn(r.Baseline.URL == r.Candidate.URL, "same_replica", "the baseline and the candidate are one replica")
	r.warn(r.Baseline.Model != r.Candidate.Model, "models_differ", "the replicas serve %q and %q", r.Baseline.Model, r.Candidate.Model)
	r.warn(r.Baseline.Precision == "fp8" && r.Candidate.Precision == "bf16", "swapped", "the baseline has an FP8 cache and the candidate BF16: are they swapped?")
	return r.compareTokenizers(ctx, m)
}

func (r *Result) open(ctx context.Context, server replay.Server, allowBusy bool) (Replica, replica, error) {
	client, err := replay.Connect(ctx, server)
	if err != nil {
		return Replica{}, replica{}, err
	}
	defer client.Close()
	seen := calibrate.Look(ctx, server)
	busy := seen.Load.Running.Value+seen.Load.Waiting.Value > 0
	if busy && !allowBusy {
		return Replica{}, replica{}, replay.UsageError(client.URL + " is busy with other requests, and scoring can stall them or exhaust its memory: drain it, or pass --allow-busy")
	}
	r.warn(busy, "busy", "%s has other traffic, which adds noise", client.URL)
	r.warn(!seen.Load.Running.Known, "no_metrics", "%s has no metrics of vLLM: behind a gateway, different replicas may have answered", client.URL)
	sender, err := newReplica(server, client.Model)
	return Replica{client.URL, client.Model, seen.Cache.Precision, client.MaxModelLen}, sender, err
}

// compareTokenizers fails unless one token id means the same to both replicas.
func (r *Result) compareTokenizers(ctx context.Context, m *measurer) error {
	const sample = "The 12 quick foxes jumped_over(a, lazy_dog);\n\tÉlan, naïveté, 東京."
	text, errs := onEachSide(m, func(side replica) ([]int, error) { return side.tokenizeText(ctx, sample) })
	if err := cmp.Or(errs[:]...); err != nil {
		return fmt.Errorf("quality needs vLLM's /tokenize: %w", err)
	}
	if !slices.Equal(text[baselineSide], text[candidateSide]) {
		return replay.UsageError("the replicas have different tokenizers, so the same tokens cannot be forced through both")
	}
	chats, errs := onEachSide(m, func(side replica) ([]int, error) { return side.tokenize(ctx, chat{Messages: messages("", sample)}) })
	if err := cmp.Or(errs[:]...); err != nil {
		return fmt.Errorf("quality needs a model with a chat template: %w", err)
	}
	r.warn(!slices.Equal(chats[baselineSide], chats[candidateSide]), "templates_differ",
		"the replicas' chat templates differ: forced tokens follow the baseline's, and each replica's own answers follow its own")
	return nil
}

// planGroups sorts the prompts into lengths that grow fourfold, and end at the longest that both replicas take.
func (r *Result) planGroups(ctx context.Context, m *measurer, source dataset.Source) (groups []group, err error) {
	reach := cmp.Or(m.MaxContext, DefaultContext)
	for _, side := range []Replica{r.Baseline, r.Candidate} {
		if limit := side.MaxModelLen; limit > 0 && limit < max(m.MaxContext, leastPrompt+m.answerRoom()) {
			return nil, replay.UsageError(fmt.Sprintf("the context limit of %s is %d tokens: lower --max-context or --output-len", side.URL, limit))
		}
		reach = min(reach, cmp.Or(side.MaxModelLen, reach))
	}
	longest := reach - m.answerRoom()
	if longest < leastPrompt {
		return nil, replay.UsageError(fmt.Sprintf("a context of %d tokens leaves no room for a prompt: lower --output-len or raise --max-context", reach))
	}
	m.questions, err = r.readPrompts(ctx, m.replicas[baselineSide], source, m.Prompts, longest)
	if err != nil {
		return nil, err
	}
	padded := cmp.Or(m.PaddedPrompts, max(2, m.Prompts/4))
	for length := shortestGroup; 2*length <= longest; length *= 4 {
		groups = append(groups, group{length: length, padded: padded})
	}
	groups = append(groups, group{length: longest, padded: padded})
	for _, p := range m.questions {
		g := &groups[slices.IndexFunc(groups, func(g group) bool { return len(p.tokens) <= g.length })]
		g.own = append(g.own, p)
	}
	return groups, nil
}
