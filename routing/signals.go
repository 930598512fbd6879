package routing

import (
	"math"
	"time"
)

const (
	// A replica's KV cache use for each token is learned once densityFrom of it is in use, by densityStep of the
	// difference at each scrape. Sooner or faster would follow the rounding of blocks and the timing of scrapes.
	densityFrom = 0.25
	densityStep = 0.3
	// An engine at its limit on running requests is sent limitMargin times as many, and limitSpare more. More keeps
	// its batch full between decisions, and leaves fewer requests where they can be moved or overtaken.
	limitMargin = 1.05
	limitSpare  = 2
)

// Signal is a scraped value. One that is missing is unknown, never zero.
type Signal struct {
	Value float64
	Known bool
}

// Signals is one scrape of a replica. KVUsage is a share from 0 to 1; the last four are counters.
type Signals struct {
	KVUsage, Running, Waiting            Signal
	Preemptions, CacheHits, CacheQueries Signal
	HostHits                             Signal // tokens restored from a host cache, which CacheHits does not count
}

// scraped is what scrapes add to a replica's ledger.
type scraped struct {
	foreign               batch // load that is not the router's own
	foreignWaiting        float64
	knowsLoad, knowsUsage bool
	density               float64                  // KV cache used per resident token: below 1 with sliding windows
	adapters              map[string]time.Duration // when each was last seen running
	suspectedLimit        float64                  // requests running at the last scrape, if others waited although none was prefilling
	engineLimit           float64                  // the engine's own limit on running requests, once it has shown; else 0

	// A scrape is of an unknown moment since the last, so it is compared with the ledger's extremes.
	mostSequences, mostResident, leastResident float64
}

func (p *replica) noteExtremes() {
	resident := p.resident()
	p.mostSequences = max(p.mostSequences, p.all.sequences)
	p.mostResident, p.leastResident = max(p.mostResident, resident), min(p.leastResident, resident)
}

// Observe takes a scrape of a replica, about once a second. A scrape that failed is the zero Signals.
func (r *Router) Observe(now time.Duration, id string, s Signals) {
	p := r.byID[id]
	if p == nil {
		return
	}
	for _, signal := range [...]*Signal{&s.KVUsage, &s.Running, &s.Waiting, &s.Preemptions, &s.CacheHits, &s.CacheQueries, &s.HostHits} {
		if !signal.Known || !(signal.Value >= 0) || math.IsInf(signal.Value, 0) {
			*signal = Signal{}
		}
	}
	if p.Transfers != "" && p.cache.host == nil {
		s.HostHits = Signal{} // vLLM counts transfers there too.
	}
	p.settle(now)
	p.noteExtremes()
	p.observeLoad(s)
	p.observeUsage(s)
	p.observeLimit(s)
	if !p.knowsLoad || !p.knowsUsage {
		r.assumeAverage(p)
	}
	r.foreignLoad.note(p)
	p.mostSequences, p.mostResident, p.leastResident = p.all.sequences, p.resident(), p.resident()
	p.learnFromCounters(s)
	if len(p.tickets) == 0 {
		p.slowdown.fade() // or a replica that was once slow would never be tried again
	}
}

func (p *replica) observeLoad(s Signals) {
	p.knowsLoad = s.Running.Known || s.Waiting.Known
	if p.knowsLoad {
		p.foreign.sequences = max(s.Running.Value+s.Waiting.Value-p.mostSequences, 0)
		p.foreignWaiting = min(s.Waiting.Value, p.foreign.sequences)
	}
}

func (p *replica) observeUsage(s Signals) {
	p.knowsUsage = s.KVUsage.Known
	if !p.knowsUsage {
		return
	}
	used := min(s.KVUsage.Value, 1) * p.capacity()
	p.foreign.context = max(used-p.mostResident, 0)
	if s.Waiting.Value == 0 && p.leastResident > p.capacity()*densityFrom {
		p.density += densityStep * (min(used/p.leastResident, 1) - p.density)
	}
}

// observeLimit finds an engine's limit on running requests, which no metric states.
func (p *replica) observeLimit(s Signals) {
	running, before := s.Running.Value, p.suspectedLimit
	if running > p.engineLimit {
		p.engineLimit = 0
	}
	p.suspectedLimit = 0
	if s.Waiting.Value > 0 && p.all.sequences > running && p.running.sequences >= running {
		p.suspectedLimit = running
		if running == before {
			p.engineLimit = running
		}
	}
}

// atEngineLimit reports whether the engine is at its limit, with a few waiting to keep its batch full.
func (p *replica) atEngineLimit() bool {
	limit := p.engineLimit*limitMargin + limitSpare
	if p.streaming >= limit {
		p.engineLimit = 0 // more are answering than could be
	}
	return p.engineLimit > 0 && p.all.sequences >= limit
}

// assumeAverage gives p, for the signals that it lacks, the mean foreign load of the replicas that have them.
func (r *Router) assumeAverage(p *replica) {
	var loads, sequences, waiting, usages, usage float64
	for _, other := range r.replicas {
		if other.state == Healthy && other.knowsLoad {
			loads, sequences, waiting = loads+1, sequences+other.foreign.sequences, waiting+other.foreignWaiting
		}
		if other.state == Healthy && other.knowsUsage {
			usages, usage = usages+1, usage+other.foreign.context/other.capacity()
		}
	}
	if !p.knowsLoad {
		p.foreign.sequences, p.foreignWaiting = sequences/max(loads, 1), waiting/max(loads, 1)
	}
	if !p.knowsUsage {
		p.foreign.context = usage / max(usages, 1) * p.capacity()
	}
}

// usage is the share of the KV cache that live requests would hold with some more tokens.
func (p *replica) usage(more float64) float64 {
	return ((p.resident()+more)*p.density + p.foreign.context) / p.capacity()
}
