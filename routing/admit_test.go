package routing

import (
	"fmt"
	"testing"
	"time"
)

const turnTokens = 20_000

// smallCaches are replicas that each seat four conversations of turnTokens.
func smallCaches(n int) []Replica {
	fleet := equal(n)
	for i := range fleet {
		fleet[i].KVTokens = 100_000
	}
	return fleet
}

// converse plays the first turns of n conversations, one after another, and returns the last request of each.
func (g *rig) converse(n int, edit func(*Request)) (last []Request) {
	for range n {
		q := g.prompt(turnTokens)
		edit(&q)
		for range 3 {
			q = g.extend(q, 100)
			g.serve(q, 1)
		}
		last = append(last, q)
	}
	return last
}

// seatFour fills one small cache with conversations that are known to pause for long.
func seatFour(t *testing.T, o Options, edit func(*Request)) (*rig, []Request) {
	g := newRig(t, o, smallCaches(1)...)
	seated := g.converse(4, edit)
	for range 3 {
		g.now += 20 * time.Second
		g.nextTurns(seated)
	}
	return g, seated
}

func asItIs(*Request) {}

func (g *rig) nextTurns(conversations []Request) (placements []Placement) {
	for i, q := range conversations {
		conversations[i] = g.extend(q, 10)
		placements = append(placements, g.serve(conversations[i], 1))
	}
	return placements
}

// waitOf lets time pass until the ticket is placed, while the conversations each take a turn every five seconds.
func (g *rig) waitOf(ticket *Ticket, conversations []Request) time.Duration {
	for i := 0; ticket.phase == queued && i < 1000; i++ {
		if i%5 == 0 {
			g.nextTurns(conversations)
		}
		g.now += time.Second
		g.Dispatch(g.now)
	}
	g.placed(ticket)
	return g.now - ticket.request.Arrival
}

func TestWhoWaitsWhenTheCacheIsFull(t *testing.T) {
	for name, c := range map[string]struct {
		options Options
		edit    func(q *Request)
		tokens  int
		waits   bool
	}{
		"a new conversation":       {waits: true},
		"not a short request":      {tokens: 2000},
		"not a retry":              {edit: func(q *Request) { q.Retry = true }},
		"not another tenant":       {edit: func(q *Request) { q.Tenant = "other" }},
		"another tenant's batch":   {edit: func(q *Request) { q.Tenant, q.Batch = "other", true }, waits: true},
		"not a seated session":     {edit: func(q *Request) { q.Session = 7 }},
		"an unknown session":       {edit: func(q *Request) { q.Session = 8 }, waits: true},
		"none without admission":   {options: Options{NoAdmission: true}},
		"none without a queue":     {options: Options{NoQueue: true}},
		"none with another policy": {options: Options{Policy: "least-requests"}},
	} {
		t.Run(name, func(t *testing.T) {
			g, _ := seatFour(t, c.options, func(q *Request) { q.Session = 7 })
			q := g.prompt(turnTokens)
			if c.tokens > 0 {
				q = g.prompt(c.tokens)
			}
			if c.edit != nil {
				c.edit(&q)
			}
			if _, placed := g.submit(q).Placement(); placed == c.waits || (g.Forecast().Held == 1) != c.waits {
				t.Errorf("placed: %v, held: %d", placed, g.Forecast().Held)
			}
		})
	}
}

func TestSeatedTurnsStayCachedUntilANewConversationHasWaitedItsLongest(t *testing.T) {
	for maxWait, want := range map[time.Duration]float64{0: 120, 30 * time.Second: 30} {
		g, seated := seatFour(t, Options{MaxWait: maxWait}, asItIs)
		cold := g.submit(g.prompt(turnTokens))
		g.serve(g.prompt(500), 1)
		for _, p := range g.nextTurns(seated) {
			between(t, "cached tokens", p.CachedTokens, turnTokens, 2*turnTokens)
		}
		between(t, "seated", g.Status(g.now)[0].Seated, 4, 4)
		between(t, "the wait", g.waitOf(cold, seated).Seconds(), want, want+2)
		between(t, "the wait that is reported", g.placed(cold).Held.Seconds(), want-6, want)
		between(t, "its limit", (cold.HeldUntil() - cold.request.Arrival).Seconds(), want, want)
	}
}

func TestASeatIsGivenUpAfterASilence(t *testing.T) {
	g, seated := seatFour(t, Options{MaxWait: time.Hour}, asItIs)
	between(t, "the wait", g.waitOf(g.submit(g.prompt(turnTokens)), seated[1:]).Seconds(), 10, 120)
}

func TestRequestsThatStandAloneMakeNobodyWait(t *testing.T) {
	g := newRig(t, Options{}, smallCaches(1)...)
	for range 50 {
		g.serve(g.prompt(turnTokens), 1)
	}
	between(t, "the working set", g.Status(g.now)[0].WorkingSet, 0, 0)
}

func TestNobodyWaitsForACacheOfUnknownSize(t *testing.T) {
	g := newRig(t, Options{}, Replica{ID: "0", Models: []Model{{Name: "m"}}})
	g.converse(40, asItIs)
	between(t, "the capacity", g.Status(g.now)[0].SeatCapacity, 0, 0)
}

func TestInteractiveConversationsAreSeatedBeforeBatch(t *testing.T) {
	g, seated := seatFour(t, Options{MaxWait: time.Hour}, asItIs)
	q := g.prompt(turnTokens / 2)
	q.Batch = true
	interactive, batch := g.submit(g.prompt(turnTokens)), g.submit(q)
	g.waitOf(interactive, seated[1:])
	if batch.phase != queued {
		t.Error("the batch conversation took the room first")
	}
}

func TestConversationsFillFP8OnceBF16IsFullUnlessTheyMayNotSpill(t *testing.T) {
	for noSpill, want := range map[bool][2]int{false: {4, 8}, true: {4, 0}} {
		fleet := pair()
		fleet[0].KVTokens, fleet[1].KVTokens = 100_000, 200_000
		g := newRig(t, Options{FP8MinTokens: 100_000, NoSpill: noSpill}, fleet...)
		seated := g.converse(4, asItIs)
		g.now += 50 * time.Second
		g.nextTurns(seated)
		g.converse(want[1], asItIs)
		cold := g.submit(g.prompt(2 * turnTokens))
		status := g.Status(g.now)
		if got := [2]int{status[0].Seated, status[1].Seated}; got != want || !cold.held {
			t.Errorf("no spill %v: %v are seated, want %v; the next is held: %v", noSpill, got, want, cold.held)
		}
	}
}

func TestAnotherRoutersConversationsTakeRoom(t *testing.T) {
	g := newRig(t, Options{}, smallCaches(1)...)
	theirs := g.prompts(4, turnTokens)
	for range 4 {
		g.now += 20 * time.Second
		for i, q := range theirs {
			theirs[i] = g.extend(q, 100)
			ticket := g.Adopt(g.now, "0", theirs[i])
			g.complete(ticket, g.record(ticket, 1))
		}
	}
	if cold := g.submit(g.prompt(turnTokens)); !cold.held || g.Status(g.now)[0].Seated != 4 {
		t.Errorf("held: %v, beside %+v", cold.held, g.Status(g.now)[0])
	}
}

func TestAFullQueueDropsAHeldConversationForARequestThatOnlyWaitsItsTurn(t *testing.T) {
	g, _ := seatFour(t, Options{QueueRequests: 1, ReplicaConcurrency: 1}, asItIs)
	cold := g.submit(g.prompt(turnTokens))
	g.stream(g.prompt(100))
	if short := g.submit(g.prompt(100)); short.phase != queued || cold.Err() == nil {
		t.Errorf("the short request is in phase %d, and the conversation has the error %v", short.phase, cold.Err())
	}
}

func TestEachMissHasItsCause(t *testing.T) {
	g := newRig(t, Options{NoAdmission: true}, smallCaches(2)...)
	q := g.prompt(turnTokens)
	turn := func(only string) Miss {
		q = g.extend(q, 100)
		q.Only = []string{only}
		return g.serve(q, 1).Miss
	}
	got := []Miss{turn("0"), turn("0"), turn("1")}
	for range 12 {
		g.burst(g.prompts(2, turnTokens))
	}
	if got, want := fmt.Sprint(append(got, turn("1"))), "[new  elsewhere evicted]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	hit, miss := Placement{PromptTokens: 9000, CachedTokens: 8000}, Placement{PromptTokens: 9000, Miss: MissNew}
	if got := [...]Miss{hit.MissGiven(0, 9000), hit.MissGiven(8000, 9000), miss.MissGiven(8000, 9000)}; got != [...]Miss{MissEvicted, "", ""} {
		t.Errorf("by the replica's count: %q", got)
	}
}

func TestRetryAfterFollowsTheQueueAndAnOutage(t *testing.T) {
	g, _ := seatFour(t, Options{}, asItIs)
	between(t, "with no queue", g.RetryAfter(g.now, "m", 0).Seconds(), 0, 1)
	g.submit(g.prompt(turnTokens))
	g.now += 40 * time.Second
	between(t, "behind one that has waited", g.RetryAfter(g.now, "m", 0).Seconds(), 40, 40)
	g.SetState(g.now, "0", Down)
	between(t, "in an outage", g.RetryAfter(g.now+9*time.Second, "m", 0).Seconds(), 9, 9)
}

func TestACachedTurnWaitsForItsOwnReplicaAndHoldsUpNoOther(t *testing.T) {
	g := newRig(t, Options{}, equal(2)...)
	conversations := g.prompts(lookahead+2, turnTokens)
	for i, q := range conversations {
		g.serveOn(fmt.Sprint(i/(lookahead+1)), q) // only the last is on replica 1
	}
	var prefills, turns []*Ticket
	for _, id := range []string{"0", "1"} {
		q := g.prompt(120_000)
		q.Only = []string{id}
		prefills = append(prefills, g.submit(q))
	}
	for _, q := range conversations {
		turns = append(turns, g.submit(g.extend(q, 100)))
	}
	g.now += time.Millisecond
	g.cancel(prefills[1])
	if placed := g.Dispatch(g.now); len(placed) != 1 || placed[0] != turns[lookahead+1] {
		t.Errorf("%d turns were placed, want only the one whose replica is free", len(placed))
	}
}

func TestASeatedTurnAtItsReplicasLimitIsNotHeld(t *testing.T) {
	g := newRig(t, Options{ReplicaConcurrency: 1}, smallCaches(2)...)
	seated := g.converse(8, asItIs)
	for range 3 {
		g.now += 20 * time.Second
		g.nextTurns(seated)
	}
	running := g.stream(g.extend(seated[0], 10))
	for _, q := range seated[1:] {
		ticket := g.submit(g.extend(q, 10))
		if ticket.held {
			t.Error("a seated turn waits for room")
		}
		g.cancel(ticket)
	}
	g.cancel(running)
}

// oneAnswer is a source of KV events that says the same of every prompt.
type oneAnswer struct{ held Held }

func (a *oneAnswer) Used(uint64) Chain { return a }

func (a *oneAnswer) Held(int) Held { return a.held }

func TestACacheThatWasResetHasRoomAtOnce(t *testing.T) {
	g, seated := seatFour(t, Options{}, asItIs)
	engine := &oneAnswer{Held{GPU: 2 * turnTokens, Host: 2 * turnTokens}}
	g.FollowCache(g.now, g.replicas[0].ID, engine)
	g.nextTurns(seated)
	cold := g.submit(g.prompt(turnTokens))
	if !cold.held {
		t.Fatal("a new conversation found room in a full cache")
	}
	engine.held = Held{}
	between(t, "the wait in seconds", g.waitOf(cold, nil).Seconds(), 0, 1)
}
