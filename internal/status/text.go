package status

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
)

const unknown = "-"

// Text lays out the status for a terminal.
func (s *Status) Text() string {
	var t text
	t.row(fmt.Sprintf("Policy %s; %s; %d queued; %d in quarantine; up %v.",
		s.Routing.Policy, s.Routing.preference(), s.Routing.Queued, s.Quarantined, s.Time.Sub(s.Started).Round(time.Second)))
	if s.ShuttingDown {
		t.row("Shutting down once the requests under way have finished.")
	}
	if s.ReloadFailed {
		t.row("The last reload was refused, and the old configuration stays:")
		for line := range strings.Lines(s.ReloadError) {
			t.row("  " + strings.TrimSpace(line))
		}
	}
	if u := s.Usage; u != nil && u.Error != "" {
		t.row(fmt.Sprintf("Usage records cannot be written, and %d are lost so far: %s.", u.Lost, u.Error))
	}
	if c := s.Cluster; c != nil && c.Sharing {
		t.row(fmt.Sprintf("Sharing through Valkey; other gateways: %d.", c.Peers))
	} else if c != nil {
		t.row("On its own, since Valkey cannot be used: " + c.Reason + ".")
	}
	m := s.LastMinute
	t.row(fmt.Sprintf("Last minute: %.1f requests/s, %d failed or rejected, objectives met: %s.", m.Rate, m.Errors, percent(m.Met)))
	t.row(fmt.Sprintf("Conversations: %d seated, %d waiting for room; working set %s of capacity. Cache misses: %d new, %d evicted, %d sent elsewhere.",
		s.Conversations.Seated, s.Conversations.Waiting, s.Conversations.filled(), m.Misses.New, m.Misses.Evicted, m.Misses.Elsewhere))

	t.section("POOL", "KV", "HEALTHY", "IN FLIGHT", "REQ/S", "MET", "TTFT P50", "TTFT P95", "TPOT P50", "TPOT P95", "QUEUE", "CACHED")
	for _, p := range s.Pools {
		m := p.LastMinute
		t.row(p.Name, cmp.Or(string(p.Precision), unknown), fmt.Sprintf("%d/%d", p.Healthy, p.Replicas), strconv.Itoa(p.InFlight), fmt.Sprintf("%.1f", m.Rate),
			percent(m.Met), latency(m.TTFT50), latency(m.TTFT95), latency(m.TPOT50), latency(m.TPOT95), latency(m.MeanQueue), percent(m.Cached))
	}
	for i := range s.Canaries {
		t.row()
		s.Canaries[i].write(&t)
	}
	t.section("REPLICA", "POOL", "STATE", "IN FLIGHT", "WAITING", "KV USED", "SEATED", "WORKING SET", "BACKLOG", "CACHE INDEX", "URL", "NOTE")
	for _, r := range s.Replicas {
		t.row(r.ID, r.Pool, string(r.State), strconv.Itoa(r.InFlight), number(r.Waiting), percent(r.KVUsage),
			strconv.Itoa(r.Conversations.Seated), r.Conversations.filled(), latency(r.Backlog), r.CacheIndex.String(), r.URL, r.note())
	}
	return t.String()
}

func (s Seats) filled() string {
	if s.Capacity == nil {
		return unknown
	}
	return fmt.Sprintf("%.0f%%", 100*float64(s.WorkingSet)/float64(*s.Capacity))
}

func (r *Routing) preference() string {
	if r.FP8MinTokens == nil {
		return "FP8 only for overflow"
	}
	return fmt.Sprintf("FP8 from %d tokens", *r.FP8MinTokens)
}

// String gives the source, with the error if that is known.
func (c CacheIndex) String() string {
	source := strings.ReplaceAll(cmp.Or(c.Source, unknown), "_", " ")
	if c.Error == nil {
		return source
	}
	return source + " ±" + percent(c.Error)
}

func (r *Replica) note() string {
	const notable = 1.5
	if r.Reason == "" && r.Slowdown != nil && *r.Slowdown >= notable {
		return fmt.Sprintf("%.1f times slower than its pool", *r.Slowdown)
	}
	if r.Reason == "" && r.Transfers != nil {
		return r.Transfers.String()
	}
	return r.Reason
}

// text is tables, with a blank line between two.
type text struct{ rows strings.Builder }

func (t *text) row(cells ...string) {
	for i, cell := range cells {
		if i > 0 {
			t.rows.WriteByte('\t')
		}
		t.rows.WriteString(Printable(cell))
	}
	t.rows.WriteByte('\n')
}

func (t *text) section(cells ...string) {
	t.row()
	t.row(cells...)
}

func (t *text) String() string {
	var aligned, out strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	fmt.Fprint(w, t.rows.String())
	_ = w.Flush() // a Builder takes everything
	for line := range strings.Lines(aligned.String()) {
		out.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	return out.String()
}

// Printable replaces control characters, so that text from clients and replicas cannot command a terminal.
func Printable(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return unicode.ReplacementChar
	}, s)
}

func latency(ms *float64) string {
	switch {
	case ms == nil:
		return unknown
	case *ms == 0:
		return "0"
	case *ms < 100:
		return fmt.Sprintf("%.1f ms", *ms)
	case *ms < 1000:
		return fmt.Sprintf("%.0f ms", *ms)
	}
	return fmt.Sprintf("%.2f s", *ms/1000)
}

func percent(share *float64) string {
	if share == nil {
		return unknown
	}
	return fmt.Sprintf("%.1f%%", 100**share)
}

func number[N int | float64](n *N) string {
	if n == nil {
		return unknown
	}
	return fmt.Sprintf("%.0f", float64(*n))
}
