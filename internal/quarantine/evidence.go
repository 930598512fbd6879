package quarantine

import (
	"cmp"
	"maps"
	"slices"
	"sort"
	"time"

	"github.com/kvrouter/kvrouter/routing"
)

const (
	maxDeaths   = 64
	maxPrefixes = 256 // Every request that is placed is compared with each of them.
	maxLosses   = 8   // of one prompt; more than any verdict needs
)

// Death is the end of one replica's process, or its hanging.
type Death struct {
	replica   string
	at        time.Duration
	hung      bool
	rolling   bool // It came while other replicas were coming up.
	explained bool // A conviction accounts for it.
}

// Stage is how far a request had got when its replica died.
type Stage string

// The stages.
const (
	Prefill     Stage = "prefill"
	FirstTokens Stage = "first tokens"
	Unseen      Stage = "unseen" // It is not streamed, and should have been past its prefill.
	Decoding    Stage = "decoding"
)

func (s Stage) starting() bool { return s == Prefill || s == FirstTokens }

// Loss is how a request experienced a death.
type Loss struct {
	Death   *Death
	Stage   Stage
	After   time.Duration // from sending the request to its failure
	Errored bool          // The replica reported an error before it died, which no restart does.
	Tried   bool          // The attempt was a trial or a test, and had its turn.
}

// suspectPrompt is a prompt that has been present at a death, and has not been answered since.
type suspectPrompt struct {
	request string
	losses  []Loss
}

// suspected leaves out a stream that was flowing at its only loss, as most are.
func (p *suspectPrompt) suspected() bool {
	return p != nil && (len(p.losses) > 1 || p.losses[0].Stage != Decoding)
}

func (p *suspectPrompt) last() Loss { return p.losses[len(p.losses)-1] }

func (p *suspectPrompt) entry(fingerprint uint64, term time.Duration) Entry {
	return Entry{
		ID: entryID(Trial, fingerprint), Action: Trial, Request: p.request, Replicas: replicasOf(p.losses), Until: p.last().Death.at + term, Hash: fingerprint,
	}
}

// suspectPrefix is a prefix that a request in prefill should have found in the cache of a replica that crashed.
type suspectPrefix struct {
	request  string
	blocks   []routing.Block
	harmless int // So many of the blocks have been hit since without harm.
	loss     Loss
}

// reach returns how many of the prefix's blocks these share, or 0 if all of those are harmless.
func (p *suspectPrefix) reach(blocks []routing.Block) int {
	// Hashes are chained, so two prompts differ from their first difference on.
	n := sort.Search(min(len(p.blocks), len(blocks)), func(i int) bool { return p.blocks[i].Hash != blocks[i].Hash })
	if n <= p.harmless {
		return 0
	}
	return n
}

func (p *suspectPrefix) entry(term time.Duration) Entry {
	hash := p.blocks[len(p.blocks)-1].Hash
	return Entry{
		ID: entryID(Test, hash), Action: Test, Request: p.request, Replicas: []string{p.loss.Death.replica}, Until: p.loss.Death.at + term,
		Hash: hash, Depth: len(p.blocks),
	}
}

func replicasOf(losses []Loss) (ids []string) {
	for _, l := range losses {
		ids = append(ids, l.Death.replica)
	}
	return ids
}

// evidence is what is known of recent deaths, and of the requests that were there.
type evidence struct {
	deaths   []*Death
	prompts  map[uint64]*suspectPrompt // by fingerprint
	prefixes []*suspectPrefix
	forgetAt time.Duration
}

func (e *evidence) addDeath(d *Death) {
	e.deaths = append(e.deaths[max(0, len(e.deaths)+1-maxDeaths):], d)
}

// addLoss counts one loss for each death, however many copies of the prompt were there.
func (e *evidence) addLoss(a *Attempt, loss Loss) {
	p := e.prompts[a.Fingerprint]
	if p == nil {
		if e.prompts == nil {
			e.prompts = map[uint64]*suspectPrompt{}
		}
		p = new(suspectPrompt)
		e.prompts[a.Fingerprint] = p
	}
	i := slices.IndexFunc(p.losses, func(l Loss) bool { return l.Death == loss.Death })
	switch {
	case i < 0:
		p.request, p.losses = a.Request, append(p.losses[max(0, len(p.losses)+1-maxLosses):], loss)
	case loss.After < p.losses[i].After:
		p.request, p.losses[i] = a.Request, loss
	}
	if loss.Stage == Prefill && a.Cached > 0 && !loss.Death.hung {
		e.prefixes = append(e.prefixes[max(0, len(e.prefixes)+1-maxPrefixes):], &suspectPrefix{request: a.Request, blocks: a.hit(), loss: loss})
	}
}

// reached returns the suspect prefixes that a hit on these blocks would read.
func (e *evidence) reached(hit []routing.Block) (found []*suspectPrefix) {
	for _, p := range e.prefixes {
		if p.reach(hit) > 0 {
			found = append(found, p)
		}
	}
	return found
}

// clearPrefixes notes a hit on these blocks that did no harm.
func (e *evidence) clearPrefixes(hit []routing.Block) {
	e.prefixes = slices.DeleteFunc(e.prefixes, func(p *suspectPrefix) bool {
		p.harmless = max(p.harmless, p.reach(hit))
		return p.harmless == len(p.blocks)
	})
}

func (e *evidence) suspects(term time.Duration) (all []Entry) {
	for fingerprint, p := range e.prompts {
		if p.suspected() {
			all = append(all, p.entry(fingerprint, term))
		}
	}
	for _, p := range e.prefixes {
		all = append(all, p.entry(term))
	}
	slices.SortFunc(all, func(a, b Entry) int { return cmp.Or(cmp.Compare(b.Until, a.Until), cmp.Compare(a.ID, b.ID)) })
	return slices.CompactFunc(all, func(a, b Entry) bool { return a.ID == b.ID })
}

// forget drops the suspects that are older than term. It looks once a second, since every request calls it.
func (e *evidence) forget(now, term time.Duration) {
	if now < e.forgetAt {
		return
	}
	e.forgetAt = now + time.Second
	maps.DeleteFunc(e.prompts, func(_ uint64, p *suspectPrompt) bool { return now >= p.last().Death.at+term })
	e.prefixes = slices.DeleteFunc(e.prefixes, func(p *suspectPrefix) bool { return now >= p.loss.Death.at+term })
}
