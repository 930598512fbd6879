package replay

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kvrouter/kvrouter/internal/sim/replica"
)

// twoTurns is a conversation whose second turn follows a pause of 3 s.
const twoTurns = `{"id": "a", "block_size": 64, "requests": [
	{"t": 0, "api_time": 1, "in": 256, "out": 5, "hash_ids": [1, 2, 3, 4]},
	{"t": 4, "api_time": 1, "in": 512, "out": 5, "hash_ids": [1, 2, 3, 4, 5, 6, 7, 8]}]}`

// counting answers streams after a delay, and counts any other prompt's words at once.
func counting(delay time.Duration) func(*call) {
	return func(c *call) {
		if c.Stream {
			slow(delay)(c)
		} else {
			fmt.Fprintf(c, `{"choices":[],"usage":{"prompt_tokens":%d,"completion_tokens":1}}`, len(strings.Fields(c.Prompt)))
		}
	}
}

func TestAnAgentWaitsForItsAnswerAndItsPause(t *testing.T) {
	for answer, want := range map[time.Duration]float64{time.Second: 4 * 2 / 5.0, 6 * time.Second: 4 * 2 / 15.0} {
		synctest.Test(t, func(t *testing.T) {
			server, _ := scripted(t, counting(answer))
			bench := prepare(t, server, file(t, twoTurns), Options{ClosedLoop: true, Goodput: Objectives{TTFT: 5 * time.Second}})
			result := mustRun(t, bench, Load{Agents: 4, Duration: 200 * time.Second, MaxPause: time.Minute})
			near(t, "turns a second", result.Agents.Turns, want, 0.03)
			near(t, "the request throughput", result.RequestThroughput, want, 0.03)
			near(t, "the longest wait", result.Agents.LongestWait, float64(answer.Milliseconds()), 1)
			near(t, "the share within the objectives", *result.Attainment, float64(count(answer < 5*time.Second)), 0)
			if result.Failed > 0 || result.PeakConcurrency > 4 {
				t.Errorf("%d failed, and %d ran at once", result.Failed, result.PeakConcurrency)
			}
			time.Sleep(answer) // The server's last handlers end.
		})
	}
}

func TestAgentsHitTheCacheOnlyWithinAConversation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bench := prepare(t, simulated(t, replica.Options{}), file(t, twoTurns), Options{ClosedLoop: true, Path: ChatPath})
		result := mustRun(t, bench, Load{Agents: 2, Duration: 40 * time.Second, MaxPause: time.Second})
		near(t, "the ideal hit rate", result.Agents.IdealHitRate, 1.0/3, 0.02)
		near(t, "the hit rate", *result.Agents.HitRate, 1.0/3, 0.05)
	})
}

func TestALoopInWhichNoTurnEndsIsAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, _ := scripted(t, counting(time.Minute))
		_, err := prepare(t, server, file(t, twoTurns), Options{ClosedLoop: true}).Run(t.Context(), Load{Agents: 1, Duration: time.Second}, nil)
		if err == nil || !strings.Contains(err.Error(), "raise --duration") {
			t.Errorf("got %v", err)
		}
		time.Sleep(time.Minute) // The server's last handler ends.
	})
}
