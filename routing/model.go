package routing

import "time"

const (
	// overloadedShare is the share of requests that are deferred or refused in an overloaded fleet. A lower one gives
	// up sooner on serving everyone, and keeps more streams within their objective.
	overloadedShare = 0.15
	// shareMemory is how many requests a share or a mean of them covers. More is steadier, and slower to follow a change.
	shareMemory = 256
)

// baseModel is what has been learned of one model's replicas, and how loaded they are. Its adapters and aliases share it.
type baseModel struct {
	name        string
	replicas    int
	shortTokens float64 // a prompt that adds no more to a cache never waits for room

	speed      speedRatio // of all its pools, against the published curve
	breakEven  int        // as measured; see fp8From
	measured   uint64     // answers learned from
	output     average    // tokens that are expected of a request, within its limit
	tpotMisses average    // the share of recent answers that missed the TPOT objective

	conversations *conversations
	transfers     transfers
	fairness      fairness
	queueState
}

// queueState is one model's part in the queue.
type queueState struct {
	timely, deferred, held int     // queued tickets
	debt                   float64 // tokens owed to the deferred
	late                   average // the share of recent requests that were deferred or refused

	saturatedUntil, overflowsUntil time.Duration
	skipsDeferred                  bool // in the present pass
}

func newBaseModel(name string) *baseModel {
	return &baseModel{
		name: name, breakEven: publishedBreakEven, output: average{value: assumedOutput},
		conversations: newConversations(), fairness: fairness{demands: map[account]*demand{}},
	}
}

// noteOutput counts a short answer for less, since few of a replica's running streams are short ones.
func (m *baseModel) noteOutput(tokens float64) {
	m.output.add(tokens, min(tokens/assumedOutput, 1), shareMemory)
}

// saturated reports whether more is asked of the model's replicas than they can do.
// Running streams are then protected from new load.
func (b *queueState) saturated(now time.Duration) bool { return now < b.saturatedUntil }

// overloaded reports whether that has gone on for so long that some requests must fail.
func (b *queueState) overloaded() bool { return b.late.value >= overloadedShare }

func (b *queueState) countLate()   { b.late.add(1, 1, shareMemory) }
func (b *queueState) countTimely() { b.late.add(0, 1, shareMemory) }

// servedName is a name that requests may ask for: a model, an alias or an adapter.
type servedName struct {
	listings []listing
	traffic  *traffic
	model    *baseModel // of the first replica that lists the name
}

// listing is a replica that lists a name, and its context limit for it.
type listing struct {
	replica *replica
	maxLen  int
}
