package quarantine

import (
	"hash/crc64"
	"testing"
	"time"

	"github.com/kvrouter/kvrouter/routing"
)

// prompt has a block per letter.
func prompt(text string) Prompt {
	var blocks []routing.Block
	for i := range len(text) {
		blocks = append(blocks, routing.Block{Hash: crc64.Checksum([]byte(text[:i+1]), crc64.MakeTable(crc64.ISO))})
	}
	return Prompt{blocks[len(blocks)-1].Hash, blocks}
}

func starting(text string, cached int) Interrupted {
	return Interrupted{Prompt: prompt(text), Cached: cached, Stage: Prefill}
}

func decoding(text string) Interrupted { return Interrupted{Prompt: prompt(text), Stage: Decoding} }

type scene struct {
	*testing.T
	Store
	now time.Duration
}

func newScene(t *testing.T) *scene {
	s := &scene{T: t}
	s.SetTerm(time.Minute)
	return s
}

func (s *scene) crash(requestes ...Interrupted) {
	d := s.Died(s.now, "replica", true)
	for _, q := range requestes {
		q.Sent = s.now - q.Sent // given as how long it had run
		s.Report(d, q)
	}
	s.now += Settle
	for _, q := range requestes {
		s.Judge(s.now, d, q)
	}
}

func (s *scene) expect(text string, want Action) {
	s.Helper()
	if got, _ := s.Check(s.now, prompt(text)); got != want {
		s.Errorf("%s: got %q, want %q", text, got, want)
	}
}

func TestLethalPromptIsRefusedForATermAndBystandersAreNot(t *testing.T) {
	s := newScene(t)
	s.crash(starting("ax", 0), starting("ab", 0), decoding("ac"))
	s.expect("ax", Trial)
	s.expect("ac", Allow)
	s.Survived(prompt("ab"), 0, false)
	s.crash(starting("ax", 0), decoding("ab"), decoding("ac"))
	for text, want := range map[string]Action{"ax": Refuse, "axy": Allow, "ab": Allow, "ac": Allow} {
		s.expect(text, want)
	}
	s.now += time.Minute
	if s.expect("ax", Allow); s.active.Load() {
		t.Error("the ward stays active with nothing in it")
	}
}

func TestTwoEqualSuspectsConvictNeither(t *testing.T) {
	s := newScene(t)
	s.crash(starting("x", 0), starting("y", 0))
	s.crash(starting("x", 0), starting("y", 0))
	s.expect("x", Trial)
	s.expect("y", Trial)
}

func TestNodeFailureBlamesNoOne(t *testing.T) {
	s := newScene(t)
	s.crash(starting("x", 0))
	s.Died(s.now+200*time.Millisecond, "neighbour", true)
	s.crash(starting("x", 0))
	s.expect("x", Trial)
}

func TestLethalHitIsSaltedUntilCleared(t *testing.T) {
	s := newScene(t)
	s.crash(starting("sppa", 3))
	s.Survived(prompt("sppa"), 0, true)
	s.Survived(prompt("sq"), 1, true)
	s.crash(starting("sppb", 3))
	s.expect("sppc", Salt)
	s.expect("sq", Allow)
	if n := len(s.Clear(s.Entries(s.now)[0].ID)); n != 1 {
		t.Errorf("%d entries were cleared", n)
	}
	s.expect("sppc", Allow)
}

func TestPrefixThatIsHitWithoutHarmIsLeftAlone(t *testing.T) {
	s := newScene(t)
	s.crash(starting("ssa", 2))
	s.Survived(prompt("ssb"), 2, false)
	s.crash(starting("ssc", 2))
	s.expect("ssd", Allow)
}

func TestOneRequestAtATimeTestsASuspectPrefix(t *testing.T) {
	s := newScene(t)
	s.crash(starting("ssa", 2))
	s.expect("ssb", Allow)
	s.expect("ssc", Salt)
	s.Survived(prompt("ssb"), 0, false) // on a cold replica, which proves nothing
	s.expect("ssd", Allow)
	s.Survived(prompt("ssd"), 2, false)
	s.expect("sse", Allow)
	s.expect("ssf", Allow)
}

func TestDeathsThatItTakesToConvict(t *testing.T) {
	for name, c := range map[string]struct {
		stage        Stage
		delays       []int // in tenths of a second from sending to each crash
		calm, amidst int   // crashes that it takes, without and with an unrelated one before
	}{
		"prefill, at once":         {Prefill, []int{1, 1}, 2, 2},
		"a long prefill":           {Prefill, []int{50, 20, 30}, 2, 3},
		"the first tokens":         {FirstTokens, []int{1, 1}, 2, 2},
		"unstreamed, alike":        {Unseen, []int{50, 51, 50}, 2, 3},
		"unstreamed, at random":    {Unseen, []int{50, 80, 20, 30, 60}, 4, 5},
		"at one place in a stream": {Decoding, []int{90, 1, 1}, 3, 3},
		"a rolling restart":        {Decoding, []int{3, 15, 15, 15, 15}, 4, 5},
	} {
		for unrelated, want := range map[bool]int{false: c.calm, true: c.amidst} {
			s, crashes := newScene(t), 0
			if unrelated {
				s.crash()
				s.now += 2 * related
			}
			for ; crashes < len(c.delays) && len(s.Entries(s.now)) == 0; crashes++ {
				delay := time.Duration(c.delays[crashes]) * time.Second / 10
				s.now += delay
				s.crash(Interrupted{Prompt: prompt("x"), Stage: c.stage, Sent: delay})
			}
			if crashes != want || len(s.Entries(s.now)) != 1 {
				t.Errorf("%s, with an unrelated crash (%t): %d entries after %d crashes, want 1 after %d", name, unrelated, len(s.Entries(s.now)), crashes, want)
			}
		}
	}
}

func TestAFleetThatKeepsCrashingTakesMoreEvidence(t *testing.T) {
	for unrelated, want := range map[int]int{2: 2, 3: 3, 6: 4, 20: 4} {
		s, crashes := newScene(t), 0
		for range unrelated {
			s.crash()
		}
		for s.now += 2 * related; len(s.Entries(s.now)) == 0 && crashes < 10; crashes++ {
			s.crash(starting("x", 0))
		}
		if crashes != want {
			t.Errorf("after %d unrelated crashes it took %d, want %d", unrelated, crashes, want)
		}
	}
}
