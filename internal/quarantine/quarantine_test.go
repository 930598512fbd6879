package quarantine

import (
	"hash/crc64"
	"testing"
	"time"

	"github.com/kvrouter/kvrouter/routing"
)

const ms = time.Millisecond

// attempt has a block for each letter of its text.
func attempt(text string, cached int) *Attempt {
	var blocks []routing.Block
	for i := range len(text) {
		blocks = append(blocks, routing.Block{Hash: crc64.Checksum([]byte(text[:i+1]), crc64.MakeTable(crc64.ISO))})
	}
	return &Attempt{Prompt: Prompt{blocks[len(blocks)-1].Hash, blocks}, Replica: "replica of " + text, Cached: cached}
}

type scene struct {
	*testing.T
	Store
	now     time.Duration
	rolling bool
}

func newScene(t *testing.T) *scene {
	s := &scene{T: t}
	s.SetTerm(10 * time.Minute)
	return s
}

// kill starts the attempts as the rulings say, and then has their replica die.
func (s *scene) kill(hung bool, loss Loss, attempts ...*Attempt) {
	tried := map[*Attempt]bool{}
	for _, a := range attempts {
		if ruling := s.Check(s.now, a); ruling.Action == Trial || ruling.Action == Test {
			s.now, tried[a] = max(s.now, ruling.LastCrash+ruling.Calm), s.TakeTurn(a, Never)
		}
	}
	s.now += loss.After
	loss.Death = s.Died(s.now, "replica", hung)
	for _, a := range attempts {
		loss.Tried = tried[a]
		s.Report(a, loss)
	}
	s.now += Settle
	for _, a := range attempts {
		loss.Tried = tried[a]
		s.Judge(s.now, a, loss, s.rolling)
		s.EndTurn(a)
	}
}

func (s *scene) crash(attempts ...*Attempt) { s.kill(false, Loss{Stage: Prefill}, attempts...) }

func (s *scene) expect(a *Attempt, want Action) {
	s.Helper()
	if got := s.Check(s.now, a).Action; got != want {
		s.Errorf("the attempt on the %s: got %q, want %q", a.Replica, got, want)
	}
}

func TestALethalPromptIsRefusedForATermAndItsBystandersAreCleared(t *testing.T) {
	s := newScene(t)
	s.crash(attempt("ax", 0), attempt("ab", 0))
	s.expect(attempt("ab", 0), Trial)
	s.crash(attempt("ax", 0))
	for text, want := range map[string]Action{"ax": Refuse, "axy": Allow, "ab": Allow} {
		s.expect(attempt(text, 0), want)
	}
	s.now += 10 * time.Minute
	s.expect(attempt("ax", 0), Allow)
	if s.active.Load() {
		t.Error("the store stays active with nothing in it")
	}
}

func TestEvidenceThatFitsTwoPromptsConvictsNeither(t *testing.T) {
	s := newScene(t)
	for range 2 {
		s.crash(attempt("x", 0), attempt("y", 0))
	}
	s.expect(attempt("x", 0), Trial)
	s.expect(attempt("y", 0), Trial)
}

func TestADeathThatComesWithAnotherIsNoEvidence(t *testing.T) {
	s := newScene(t)
	s.crash(attempt("x", 0))
	s.Died(s.now+200*ms, "neighbour", false)
	s.crash(attempt("x", 0))
	s.expect(attempt("x", 0), Trial)
}

func TestALethalHitIsSaltedUntilCleared(t *testing.T) {
	s := newScene(t)
	s.crash(attempt("sppa", 3))
	s.NoteAnswer(attempt("sppa", 0))
	s.NoteOutput(attempt("sq", 1))
	s.expect(attempt("sr", 1), Allow)
	s.expect(attempt("sppb", 3), Test)
	s.crash(attempt("sppb", 3))
	s.expect(attempt("sppc", 0), Salt)
	s.expect(attempt("sq", 1), Allow)
	s.Clear(s.Entries(s.now)[0].ID)
	s.expect(attempt("sppc", 3), Allow)
}

func TestOneRequestAtATimeTestsASuspectPrefix(t *testing.T) {
	s := newScene(t)
	s.crash(attempt("ssa", 2))
	s.expect(attempt("ssb", 0), Allow) // A replica that has not cached the prefix cannot hit it.
	if !s.TakeTurn(attempt("ssc", 2), s.now+time.Second) || s.TakeTurn(attempt("ssd", 2), Never) {
		t.Error("want a turn for the first test and none for the second")
	}
	s.now += time.Second
	s.expect(attempt("ssd", 2), Allow)
}

func TestDeathsThatItTakesToConvict(t *testing.T) {
	for name, c := range map[string]struct {
		loss      Loss
		hung      bool
		delays    []time.Duration // from each sending to the death
		unrelated int             // deaths before
		rolling   bool
		want      int
	}{
		"at once":                       {loss: Loss{Stage: Prefill}, delays: []time.Duration{ms, 120 * ms}, want: 2},
		"at the first tokens":           {loss: Loss{Stage: FirstTokens}, delays: []time.Duration{900 * ms, 920 * ms}, want: 2},
		"with an engine's error":        {loss: Loss{Stage: Prefill, Errored: true}, delays: []time.Duration{5000 * ms, 200 * ms}, want: 2},
		"late in a whole reply":         {loss: Loss{Stage: Unseen}, delays: []time.Duration{5000 * ms, 5100 * ms}, want: 2},
		"after a wait in the engine":    {loss: Loss{Stage: Prefill}, delays: []time.Duration{5000 * ms, 400 * ms, 400 * ms}, want: 3},
		"with one that is noticed late": {loss: Loss{Stage: Prefill}, delays: []time.Duration{10 * ms, 900 * ms, 10 * ms}, want: 3},
		"late in a stream":              {loss: Loss{Stage: Decoding}, delays: []time.Duration{500 * ms, 500 * ms, 500 * ms}, want: 3},
		"hangs":                         {loss: Loss{Stage: Prefill}, hung: true, delays: []time.Duration{time.Minute, time.Minute, time.Minute}, want: 3},
		"at random":                     {loss: Loss{Stage: Unseen}, delays: []time.Duration{5000 * ms, 8000 * ms, 2000 * ms, 3000 * ms, 6000 * ms}, want: 5},
		"after one other death":         {loss: Loss{Stage: Prefill}, delays: make([]time.Duration, 5), unrelated: 1, want: 2},
		"in a rolling restart":          {loss: Loss{Stage: Prefill}, delays: make([]time.Duration, 5), rolling: true, want: 3},
		"after two":                     {loss: Loss{Stage: Prefill}, delays: make([]time.Duration, 5), unrelated: 2, want: 3},
		"after many":                    {loss: Loss{Stage: Prefill}, delays: make([]time.Duration, 5), unrelated: 20, want: 4},
	} {
		s, deaths := newScene(t), 0
		for range c.unrelated {
			s.crash()
		}
		s.now, s.rolling = s.now+2*related, c.rolling
		for ; deaths < len(c.delays) && len(s.Entries(s.now)) == 0; deaths++ {
			c.loss.After = c.delays[deaths]
			s.kill(c.hung, c.loss, attempt("x", 0))
		}
		if entries := len(s.Entries(s.now)); deaths != c.want || entries != 1 {
			t.Errorf("%s: %d entries after %d deaths, want 1 after %d", name, entries, deaths, c.want)
		}
	}
}
