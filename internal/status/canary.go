package status

import (
	"fmt"
	"strings"
	"time"
)

// CanaryKind says how a canary gets its requests.
type CanaryKind string

// The kinds of canary.
const (
	Share  CanaryKind = "share"  // a pool with a share
	Mirror CanaryKind = "mirror" // a pool that gets copies
	Split  CanaryKind = "split"  // a model of a split
)

// Verdict says whether a canary is as good as the rest.
type Verdict string

// The verdicts.
const (
	Pass      Verdict = "pass"
	Worse     Verdict = "worse"
	Undecided Verdict = "undecided"
)

// Canary sets a canary beside the rest of its traffic. The figures are those since its share last changed, and of at most an hour.
type Canary struct {
	Name         string     `json:"name"`            // of the pool or the model
	Alias        string     `json:"alias,omitempty"` // of the split
	Kind         CanaryKind `json:"kind"`
	Share        float64    `json:"share"`
	Span         float64    `json:"span_ms"`
	Verdict      Verdict    `json:"verdict"`
	Reason       string     `json:"reason"` // in words that may change
	Requests     int        `json:"requests"`
	RestRequests int        `json:"rest_requests"`
	Measures     []Measure  `json:"measures"`
}

// Measure is one figure of both sides. A latency is a geometric mean in milliseconds, and its difference is a ratio.
// Any other figure is a share of the requests, and its difference is the canary's less the rest's.
type Measure struct {
	Name       string   `json:"name"`
	Label      string   `json:"label"`
	Latency    bool     `json:"latency"`
	Canary     *float64 `json:"canary"`
	Rest       *float64 `json:"rest"`
	Difference *float64 `json:"difference"`
	Low        *float64 `json:"low"` // of the difference's 95% interval
	High       *float64 `json:"high"`
	Tolerance  float64  `json:"tolerance"`
	Verdict    Verdict  `json:"verdict"`
}

// Text lays out the comparison for a terminal.
func (c *Canary) Text() string {
	var t text
	c.write(&t)
	return t.String()
}

func (c *Canary) write(t *text) {
	title := map[CanaryKind]string{Share: "Canary " + c.Name, Mirror: "Mirror " + c.Name, Split: "Model " + c.Name + " of " + c.Alias}[c.Kind]
	t.row(fmt.Sprintf("%s at %.4g%%: %s. %s", title, 100*c.Share, c.Verdict, c.Reason))
	t.row("LAST "+(time.Duration(c.Span)*time.Millisecond).Round(time.Second).String(), "CANARY", "REST", "DIFFERENCE", "95% INTERVAL", "TOLERANCE", "VERDICT")
	t.row("Requests", fmt.Sprint(c.Requests), fmt.Sprint(c.RestRequests), "", "", "", "")
	for _, m := range c.Measures {
		figure, bounds := percent, unknown
		if m.Latency {
			figure = latency
		}
		if m.Low != nil && m.High != nil {
			bounds = m.difference(m.Low) + " to " + m.difference(m.High)
		}
		label := strings.ToUpper(m.Label[:min(1, len(m.Label))]) + m.Label[min(1, len(m.Label)):]
		t.row(label, figure(m.Canary), figure(m.Rest), m.difference(m.Difference), bounds, m.difference(&m.Tolerance), string(m.Verdict))
	}
}

func (m *Measure) difference(value *float64) string {
	switch {
	case value == nil:
		return unknown
	case m.Latency:
		return fmt.Sprintf("%.2f×", *value)
	}
	return fmt.Sprintf("%+.1f%%", 100**value)
}
