package status

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/kvrouter/kvrouter/routing"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// terms are the parts of a candidate's cost.
var terms = [...]struct {
	name, advantage string
	of              func(*routing.Candidate) float64
}{
	{"WAIT", "a shorter wait for other prompts", func(c *routing.Candidate) float64 { return c.Wait }},
	{"PREFILL", "a quicker prefill", func(c *routing.Candidate) float64 { return c.Prefill }},
	{"DECODE", "quicker decoding", func(c *routing.Candidate) float64 { return c.Decode }},
	{"OTHERS", "less delay to other requests", func(c *routing.Candidate) float64 { return c.Others }},
	{"CACHE", "its prefix cache", func(c *routing.Candidate) float64 { return c.Cache }},
	{"MEMORY", "more room in its KV cache", func(c *routing.Candidate) float64 { return c.Memory }},
	{"RISK", "less risk to the objectives", func(c *routing.Candidate) float64 { return c.Risk }},
	{"PREFERENCE", "the precision that this length prefers", func(c *routing.Candidate) float64 { return c.Preference }},
}

// priced reports whether the candidates' costs are seconds, made up of the terms, and not a policy's own scores.
func (r *Request) priced() bool {
	return len(r.Candidates) > 0 && r.Candidates[0].Decode+r.Candidates[0].Prefill > 0
}

// Explain sets Summary and Decision from the rest of r.
func (r *Request) Explain() {
	r.Summary = r.summary()
	switch {
	case r.Attempts == 0:
		r.Decision = "It was sent to no replica."
	case !r.priced():
		r.Decision = fmt.Sprintf("The policy %s chose %s.", r.Policy, r.Replica)
	case len(r.Candidates) == 1:
		r.Decision = r.Replica + " was the only candidate."
	default:
		r.Decision = compare(&r.Candidates[0], &r.Candidates[1])
	}
	r.Decision += r.splitReason()
	if r.Spilled {
		r.Decision += " It spilled: its length prefers the other precision."
	}
	r.Decision += r.cacheStory()
	if r.MeantFor != "" {
		r.Decision += fmt.Sprintf(" It fell back from %s, which was down, full or failing.", r.MeantFor)
	}
	if c := r.ByCost; c != nil && c.Replica == r.Replica {
		r.Decision += " The policy cost would have chosen the same."
	} else if c != nil {
		r.Decision += fmt.Sprintf(" The policy cost would have chosen %s, expecting %d cached tokens and a TTFT of %s.", c.Replica, c.PredictedCached, latency(&c.PredictedTTFT))
	}
}

func compare(chosen, next *routing.Candidate) string {
	const noticeable = 50e-6 // seconds; what shows as 0.1 ms
	lead := next.Cost - chosen.Cost
	if lead < noticeable {
		return fmt.Sprintf("%s and %s cost about the same, and the first was chosen.", chosen.Replica, next.Replica)
	}
	most, advantage := 0.0, ""
	for _, term := range terms {
		if gain := term.of(next) - term.of(chosen); gain > most {
			most, advantage = gain, term.advantage
		}
	}
	return fmt.Sprintf("%s cost %s less than the next candidate, %s, mostly for %s.", chosen.Replica, seconds(lead), next.Replica, advantage)
}

func seconds(s float64) string { return latency(new(s * 1000)) }

// Text describes a request for a terminal.
func (r *Request) Text() string {
	var t text
	for _, fact := range [][2]string{
		{"Request", r.ID}, {"Arrived", r.Time.Format(time.RFC3339)}, {"Outcome", r.summary()}, {"Error", r.Error},
		{"Model", r.Model}, {"Tenant", r.Tenant}, {"Trace", r.TraceID}, {"Decision", r.Decision},
	} {
		if fact[1] != "" {
			t.row(fact[0], fact[1])
		}
	}
	if r.Attempts > 1 {
		t.section("", "PREDICTED (LAST ATTEMPT)", "ACTUAL")
	} else {
		t.section("", "PREDICTED", "ACTUAL")
	}
	placed := r.Attempts > 0
	t.row("Prompt tokens", number(Known(r.PredictedPrompt, placed)), number(Known(r.PromptTokens, r.Exact)))
	t.row("Cached tokens", number(Known(r.PredictedCached, placed)), number(r.CachedTokens))
	t.row("TTFT", latency(r.PredictedTTFT), latency(r.TTFT))
	t.row("Router's queue", "", latency(&r.Queued))
	t.row("Output tokens", "", strconv.Itoa(r.OutputTokens))
	t.row("TPOT", "", latency(r.TPOT))
	t.row("Longest stall", "", latency(r.LongestITL))
	t.row("Duration", "", latency(&r.Duration))
	if placed {
		r.writeAttempts(&t)
	}
	if len(r.Candidates) > 0 {
		r.writeCandidates(&t)
	}
	return t.String()
}

func (r *Request) summary() string {
	ending := string(r.Outcome)
	if r.Reason != "" {
		ending += " (" + r.Reason + ")"
	}
	if r.Met {
		return "ok, within the objectives"
	}
	switch r.Overran {
	case timing.FirstToken:
		return fmt.Sprintf("%s; it missed the TTFT objective of %s", ending, latency(r.SLO.TTFT))
	case timing.PerToken:
		return fmt.Sprintf("%s; it missed the TPOT objective of %s", ending, latency(r.SLO.TPOT))
	case timing.WholeReply:
		return fmt.Sprintf("%s; it missed the objectives for a whole reply: %s, and %s for each further token", ending, latency(r.SLO.TTFT), latency(r.SLO.TPOT))
	}
	return ending
}

var containmentNotes = map[string]string{
	"trial": "as a suspect in a replica's death",
	"test":  "as the test of a suspect prefix",
	"salt":  "since its prefix is in quarantine",
}

func (r *Request) writeAttempts(t *text) {
	t.section("ATTEMPT", "REPLICA", "POOL", "RESULT", "URL")
	for i, a := range r.History {
		result := []string{cmp.Or(a.Failure, string(r.Outcome))}
		if a.Leg == "prefill" && a.Failure == "" {
			result[0] = "computed the prompt"
		}
		if a.Resumed {
			result = append(result, "continued the answer")
		}
		if note := containmentNotes[a.Containment]; note != "" {
			result = append(result, note)
		}
		if a.Salted {
			result = append(result, "with a fresh cache_salt")
		}
		if a.Held > 0 {
			result = append(result, "after a hold of "+latency(&a.Held))
		}
		t.row(strconv.Itoa(i+1), a.Replica, a.Pool, strings.Join(result, ", "), a.URL)
	}
}

func (r *Request) writeCandidates(t *text) {
	if !r.priced() {
		t.section("CANDIDATE", "CACHED", "SCORE")
		for _, c := range r.Candidates {
			t.row(c.Replica, strconv.Itoa(c.CachedTokens), fmt.Sprintf("%.4g", c.Cost))
		}
		return
	}
	heading := []string{"CANDIDATE", "CACHED", "COST"}
	for _, term := range terms {
		heading = append(heading, term.name)
	}
	t.section(heading...)
	for _, c := range r.Candidates {
		cells := []string{c.Replica, strconv.Itoa(c.CachedTokens), seconds(c.Cost)}
		for _, term := range terms {
			cells = append(cells, seconds(term.of(&c)))
		}
		t.row(cells...)
	}
}
