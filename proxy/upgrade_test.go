package proxy_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
	"github.com/kvrouter/kvrouter/internal/status"
)

// upgrade takes the steps of docs/rollouts.md, with its own configuration, while conversations go on.
type upgrade struct {
	*rig
	file   string
	lines  map[string]string // by step
	onNext map[int]bool      // the conversations that the pool next served last
}

const conversations = 500

func runUpgrade(t *testing.T, next vllm.Config, test func(*upgrade)) {
	page, err := os.ReadFile("../docs/rollouts.md")
	if err != nil {
		t.Fatal(err)
	}
	u := &upgrade{lines: map[string]string{}}
	u.file = regexp.MustCompile("(?s)```yaml\n(.*?)```").FindStringSubmatch(string(page))[1]
	u.file = strings.NewReplacer("gpu-1", "r0", "gpu-2", "r1", "gpu-3", "r2", "gpu-4", "r3").Replace(u.file)
	for _, row := range regexp.MustCompile("(?m)^\\| (\\w+) \\| `(.*?)` \\|").FindAllStringSubmatch(string(page), -1) {
		u.lines[row[1]] = row[2]
	}
	run(t, u.file, replicas{{}, {}, next, next}, func(g *rig) {
		u.rig = g
		test(u)
	})
}

// turn has every conversation take a turn, which must succeed. It returns how many have moved to next, and how many away from it.
func (u *upgrade) turn(midway func()) (to, from int) {
	var all []*exchange
	for i := range conversations {
		all = append(all, u.send(chat("", 3).with("messages", []message{{"user", vllm.Text(i, 20+i%40)}, {"assistant", "a"}, {"user", u.text(2)}})))
		if time.Sleep(ms); i == conversations/2 {
			midway()
		}
	}
	now := onPool("next", u.finish(all...))
	for i := range conversations {
		if now[i] && !u.onNext[i] {
			to++
		} else if u.onNext[i] && !now[i] {
			from++
		}
	}
	u.onNext = now
	return to, from
}

// step reloads under load, and goes on until there is a verdict. No conversation may move both ways.
func (u *upgrade) step(name string, want status.Verdict) {
	u.Helper()
	before := len(u.onNext)
	to, from := u.turn(func() { u.reconfigure(strings.Replace(u.file, u.lines["1"], u.lines[name], 1)) })
	u.pass(15 * time.Second)
	verdict := status.Undecided
	for turns := 0; verdict == status.Undecided && turns < 20; turns++ {
		more, fewer := u.turn(func() {})
		to, from, verdict = to+more, from+fewer, ""
		for _, c := range u.overview().Canaries {
			verdict = c.Verdict
		}
	}
	same(u.rig, "the verdict of step "+name, verdict, want)
	change := len(u.onNext) - before
	same(u.rig, "moves to and from next in step "+name, fmt.Sprint(to, from), fmt.Sprint(max(change, 0), max(-change, 0)))
}

func TestAnUpgradeAsTheManualDescribesIt(t *testing.T) {
	runUpgrade(t, vllm.Config{}, func(u *upgrade) {
		for i, served := range [][2]int{{0, 0}, {12, 40}, {215, 285}, {500, 500}} {
			u.step(fmt.Sprint(i+1), status.Pass)
			between(u.rig, "conversations on next", len(u.onNext), served[0], served[1])
		}
		same(u.rig, "fallbacks", u.metric("router_fallbacks_total"), 0)
	})
}

func TestARollBackFromACanaryThatIsSlower(t *testing.T) {
	runUpgrade(t, vllm.Config{Gap: 15 * ms, Prefill: 15 * time.Microsecond}, func(u *upgrade) {
		u.step("2", status.Worse)
		u.step("Back", "")
		same(u.rig, "conversations on next", len(u.onNext), 0)
	})
}

func TestARollBackFromACanaryThatDies(t *testing.T) {
	runUpgrade(t, vllm.Config{}, func(u *upgrade) {
		u.step("3", status.Pass)
		u.turn(func() { u.replicas[2].Kill(); u.replicas[3].Kill() })
		same(u.rig, "the verdict", u.overview().Canaries[0].Verdict, status.Worse)
		u.step("Back", "")
		same(u.rig, "conversations on next", len(u.onNext), 0)
	})
}
