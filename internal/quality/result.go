package quality

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/kvrouter/kvrouter/internal/replay"
)

// The result file's identity.
const (
	Kind    = "quality"
	Version = 1
)

// Verdict is how a candidate compares with the baseline.
type Verdict string

// The verdicts.
const (
	Pass      Verdict = "pass"      // it is shown to be within the limits
	Fail      Verdict = "fail"      // it is shown to be beyond a limit, or to fail a check more often
	Undecided Verdict = "undecided" // neither is shown
)

// Method is how tokens were forced.
type Method string

// The methods.
const (
	AtOnce  Method = "prefill"
	ByToken Method = "token_by_token"
)

// Result is a comparison, and the format of its result file.
type Result struct {
	Kind    string `json:"kind"`
	Version int    `json:"version"`

	Verdict Verdict `json:"verdict"`
	// UpTo is the context, prompt and answer together, up to which every length passed, and so did each check's sum over
	// the lengths so far. It is 0 if the first length did not pass.
	UpTo int `json:"indistinguishable_up_to_tokens"`
	Figures
	Lengths []Length `json:"lengths"`
	Stopped string   `json:"stopped,omitempty"` // why longer prompts were not measured

	Baseline     Replica          `json:"baseline"`
	Candidate    Replica          `json:"candidate"`
	Dataset      string           `json:"dataset"`
	Seed         uint64           `json:"seed"`
	OutputTokens int              `json:"output_tokens"`
	Limits       Limits           `json:"limits"`
	Warnings     []replay.Warning `json:"warnings"`
}

// Replica is one of the two servers.
type Replica struct {
	URL         string `json:"url"`
	Model       string `json:"model_id"`
	Precision   string `json:"reported_precision,omitempty"`
	MaxModelLen int    `json:"max_model_len,omitempty"`
}

// Length is the result for prompts that are longer than the previous Length's.
type Length struct {
	PromptTokens  int     `json:"max_prompt_tokens"`
	ContextTokens int     `json:"max_context_tokens"`
	Method        Method  `json:"method"`
	Verdict       Verdict `json:"verdict"`
	Reason        string  `json:"reason,omitempty"` // why it did not pass
	Figures
}

// Figures compare the candidate with the baseline, beside the baseline with itself.
type Figures struct {
	Prompts int `json:"prompts"`
	Tokens  int `json:"scored_tokens"`
	// Differs says that the candidate computes something other than the baseline does, whether or not that does harm.
	Differs bool `json:"differs"`
	Distance
	Control Distance `json:"control"`
	Checks  []Check  `json:"checks"`
}

// Distance is how far one side is from the baseline, as means over the forced tokens.
type Distance struct {
	Agreement         float64  `json:"top_token_agreement"`
	AgreementInterval Interval `json:"top_token_agreement_interval"`
	ExtraLoss         float64  `json:"extra_loss"` // in nats
	ExtraLossInterval Interval `json:"extra_loss_interval"`
	Change            float64  `json:"mean_abs_logprob_change"`
	ChangeInterval    Interval `json:"mean_abs_logprob_change_interval"`
}

// Check counts the answers that passed one check.
type Check struct {
	Name      string `json:"name"`
	Trials    int    `json:"trials"`
	Baseline  Passes `json:"baseline"`
	Control   Passes `json:"control"`
	Candidate Passes `json:"candidate"`
	Lost      int    `json:"lost"`   // trials that the baseline passed and the candidate failed
	Gained    int    `json:"gained"` // the reverse
}

// Passes is a count of trials, with the interval of their share.
type Passes struct {
	Passed   int      `json:"passed"`
	Interval Interval `json:"interval"`
}

// Parse reads a result file.
func Parse(document []byte) (*Result, error) {
	var r Result
	switch err := json.Unmarshal(document, &r); {
	case r.Version != Version:
		return nil, fmt.Errorf("its version is %d, and this program reads version %d", r.Version, Version)
	case err != nil:
		return nil, err
	case len(r.Lengths) == 0 || !slices.Contains([]Verdict{Pass, Fail, Undecided}, r.Verdict):
		return nil, errors.New("the comparison is incomplete")
	}
	return &r, nil
}

// warn keeps the first warning of each kind.
func (r *Result) warn(when bool, code, format string, args ...any) {
	if when && !slices.ContainsFunc(r.Warnings, func(w replay.Warning) bool { return w.Code == code }) {
		r.Warnings = append(r.Warnings, replay.Warning{Code: code, Message: fmt.Sprintf(format, args...)})
	}
}
