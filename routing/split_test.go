package routing

import (
	"testing"
	"time"

	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// splitRig has a prefiller, and a decoder with forty streams.
func splitRig(t *testing.T, o Options, prefillerRole Role) *rig {
	prefiller, decoder := replicaOf("p", BF16), replicaOf("d", BF16)
	prefiller.Role, prefiller.Pool, prefiller.Transfers, decoder.Transfers = prefillerRole, "prefill", "nixl", "nixl"
	g := newRig(t, o, prefiller, decoder)
	for _, q := range g.prompts(40, 100) {
		q.Only = []string{"d"}
		g.stream(q)
	}
	return g
}

func (g *rig) splittable(tokens int) Request {
	q := g.prompt(tokens)
	q.Splittable = true
	return q
}

// playSplit plays both legs, with so long a transfer.
func (g *rig) playSplit(ticket *Ticket, transfer time.Duration) {
	leg := ticket.Prefill()
	r := g.record(leg, 1)
	g.now += r.Duration
	g.Finish(g.now, leg, timing.Record{Outcome: timing.OK, Usage: r.Usage, Duration: r.Duration})
	r = g.record(ticket, 2)
	r.TTFT, r.Duration = transfer, transfer+r.TPOT
	g.complete(ticket, r)
}

func TestWhatIsSplit(t *testing.T) {
	for name, c := range map[string]struct {
		options Options
		request func(*rig) Request
		split   bool
	}{
		"a long prompt":             {request: func(g *rig) Request { return g.splittable(20_000) }, split: true},
		"a short one":               {request: func(g *rig) Request { return g.splittable(100) }},
		"a caller that cannot":      {request: func(g *rig) Request { return g.prompt(20_000) }},
		"never":                     {Options{Split: SplitNever}, func(g *rig) Request { return g.splittable(20_000) }, false},
		"always":                    {Options{Split: SplitAlways}, func(g *rig) Request { return g.splittable(100) }, true},
		"a policy that has no cost": {Options{Policy: "round-robin"}, func(g *rig) Request { return g.splittable(20_000) }, true},
	} {
		g := splitRig(t, c.options, Prefill)
		ticket := g.submit(c.request(g))
		if p := g.placed(ticket); p.Replica != "d" || (p.Split != nil) != c.split || c.split && g.placed(ticket.Prefill()).Replica != "p" {
			t.Errorf("%s: %+v", name, p)
		}
	}
}

func TestADecoderHasNoBacklogWhileItsPromptIsElsewhere(t *testing.T) {
	g := splitRig(t, Options{}, Prefill)
	ticket := g.submit(g.splittable(20_000))
	if s := g.Status(g.now + 100*time.Millisecond); s[0].Backlog == 0 || s[1].Backlog != 0 || s[1].InFlight != 41 {
		t.Errorf("the replicas are %+v", s)
	}
	g.cancel(ticket)
	g.cancel(ticket.Prefill())
	if p, d := g.byID["p"], g.byID["d"]; len(p.tickets) != 0 || d.running != d.all || d.all.sequences != 40 {
		t.Errorf("%d tickets are left on the prefiller, and %+v of %+v run on the decoder", len(p.tickets), d.running, d.all)
	}
}

func TestASlowLinkEndsSplitting(t *testing.T) {
	for transfer, wantSplit := range map[time.Duration]bool{100 * time.Millisecond: true, 30 * time.Second: false} {
		g := splitRig(t, Options{TTFT: time.Hour, TPOT: time.Hour, NoAdmission: true}, Prefill)
		split := true
		for i := 0; i < 40 && split; i++ {
			ticket := g.submit(g.splittable(20_000))
			if split = ticket.Prefill() != nil; split {
				g.playSplit(ticket, transfer)
			}
		}
		if split != wantSplit {
			t.Errorf("with transfers of %v, split is %v", transfer, split)
		}
	}
}

func TestReplicasOfBothRolesPrefillForEachOther(t *testing.T) {
	g := splitRig(t, Options{Split: SplitAlways}, "")
	ticket := g.submit(g.splittable(20_000))
	if decoder, prefiller := g.placed(ticket).Replica, g.placed(ticket.Prefill()).Replica; prefiller != "p" || decoder != "d" {
		t.Errorf("%s prefills for %s", prefiller, decoder)
	}
}

func TestAPrefillerServesWholeRequestsOnlyIfNoOtherCan(t *testing.T) {
	g := splitRig(t, Options{}, Prefill)
	g.SetState(g.now, "d", Down)
	if p := g.placed(g.submit(g.splittable(20_000))); p.Replica != "p" || p.Split != nil {
		t.Errorf("it was placed as %+v", p)
	}
}
