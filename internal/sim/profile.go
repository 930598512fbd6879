package sim

import (
	"errors"
	"fmt"
	"math"
)

// Profile describes a replica. In milliseconds, a step that decodes B sequences and computes prompt positions p to q takes
//
//	Step + Context × (their summed context) + Sequence × (B − 1) + Prefill × (q − p) + PrefillSquare × (q² − p²)
type Profile struct {
	Step    float64 `json:"step_ms"`
	Context float64 `json:"context_token_ms"`
	// LoadedContext takes over from Context as the batch grows to eight sequences. 0 means Context.
	LoadedContext float64 `json:"loaded_context_token_ms,omitempty"`
	Sequence      float64 `json:"sequence_ms"`
	// Sharing makes each further sequence cheaper than the last by this fraction, as when they share experts.
	Sharing       float64 `json:"sequence_sharing,omitempty"`
	Prefill       float64 `json:"prefill_token_ms"`
	PrefillSquare float64 `json:"prefill_token_squared_ms"`
	Request       float64 `json:"request_ms"` // from a request's arrival until the scheduler sees it

	KVTokens     int `json:"kv_tokens"`
	MaxModelLen  int `json:"max_model_len"`
	StepTokens   int `json:"max_num_batched_tokens,omitempty"` // 0 means 8,192
	MaxSequences int `json:"max_num_seqs,omitempty"`           // 0 means 1,024

	HostTokens int     `json:"host_kv_tokens,omitempty"`   // of a cache in host memory; 0 for none
	Restore    float64 `json:"restore_token_ms,omitempty"` // to bring a token back from it

	TokenBytes int     `json:"kv_token_bytes,omitempty"` // of one token's KV
	Transfer   float64 `json:"-"`                        // milliseconds to fetch a token from another engine; see Model.WithLink

	NoPrefixCache bool `json:"no_prefix_cache,omitempty"`
}

// vLLM's defaults on an H100.
const (
	defaultStepTokens   = 8192
	defaultMaxSequences = 1024
)

// Slower returns the profile with every time multiplied by factor.
func (p Profile) Slower(factor float64) Profile {
	for _, ms := range []*float64{&p.Step, &p.Context, &p.LoadedContext, &p.Sequence, &p.Request, &p.Restore, &p.Transfer} {
		*ms *= factor
	}
	return p.SlowerPrefill(factor)
}

// SlowerPrefill returns the profile with the time of prefill multiplied by factor.
func (p Profile) SlowerPrefill(factor float64) Profile {
	p.Prefill *= factor
	p.PrefillSquare *= factor
	return p
}

// Validate reports why no engine could run with the profile.
func (p Profile) Validate() error {
	const longest = 60_000 // keeps every run of steps within a time.Duration
	for _, field := range []struct {
		key         string
		value, most float64
	}{
		{"step_ms", p.Step, longest},
		{"context_token_ms", p.Context, 1},
		{"loaded_context_token_ms", p.LoadedContext, 1},
		{"sequence_ms", p.Sequence, longest},
		{"sequence_sharing", p.Sharing, 1},
		{"prefill_token_ms", p.Prefill, longest},
		{"prefill_token_squared_ms", p.PrefillSquare, 1},
		{"request_ms", p.Request, longest},
		{"restore_token_ms", p.Restore, 1000},
		{"kv_token_bytes", float64(p.TokenBytes), 1e9},
		{"host_kv_tokens", float64(p.HostTokens), 1e12},
		{"max_num_batched_tokens", float64(p.StepTokens), math.MaxInt32},
		{"max_num_seqs", float64(p.MaxSequences), math.MaxInt32},
	} {
		if !(field.value >= 0 && field.value <= field.most) {
			return fmt.Errorf("%s must be between 0 and %.0f, not %v", field.key, field.most, field.value)
		}
	}
	switch {
	case p.Step == 0:
		return errors.New("step_ms must be above 0")
	case p.HostTokens > 0 && (p.Restore == 0 || p.NoPrefixCache):
		return errors.New("a host cache needs prefix caching, and a restore_token_ms above 0")
	case p.MaxModelLen < 2:
		return fmt.Errorf("max_model_len must be at least 2, not %d", p.MaxModelLen)
	case p.KVTokens < p.MaxModelLen:
		return fmt.Errorf("kv_tokens (%d) must hold one request of max_model_len (%d)", p.KVTokens, p.MaxModelLen)
	}
	return nil
}

func (p *Profile) prefillCost(from, to int) float64 {
	return float64(to-from) * (p.Prefill + p.PrefillSquare*float64(to+from))
}

func (p *Profile) contextCost(sequences int) float64 {
	const loaded = 8
	if p.LoadedContext == 0 || sequences <= 1 {
		return p.Context
	}
	return p.Context + (p.LoadedContext-p.Context)*float64(min(sequences, loaded)-1)/(loaded-1)
}

func (p *Profile) sequencesCost(sequences int) float64 {
	further := float64(max(0, sequences-1))
	if p.Sharing == 0 {
		return p.Sequence * further
	}
	return p.Sequence * (1 - math.Pow(1-p.Sharing, further)) / p.Sharing
}
