package replay

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"strings"
	"time"

	"gonum.org/v1/gonum/stat/distuv"

	"github.com/kvrouter/kvrouter/internal/agents"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// Load says when rows are sent. The zero value sends them all at once.
type Load struct {
	Rate        float64       // rows a second; 0 for no limit
	Burstiness  float64       // the shape of the gaps at that rate: 1 or 0 is Poisson, less is burstier, +Inf is even
	Speed       float64       // above 0, rows keep their own arrival times, this many times as fast
	Concurrency int           // conversations at once; 0 for no limit
	Duration    time.Duration // nothing falls due after it; unless Options.Rows is set, the data repeats until then

	Agents   int           // above 0, this many play conversations in a closed loop for Duration
	MaxPause time.Duration // of an agent
}

func (l Load) scheduled() bool { return l.Rate > 0 || l.Speed > 0 }

func (l Load) loop() agents.Options {
	return agents.Options{Agents: l.Agents, Duration: l.Duration, MaxPause: l.MaxPause}
}

func (l Load) String() string {
	if l.Agents > 0 {
		return fmt.Sprintf("%d agents, %v", l.Agents, l.loop())
	}
	parts := []string{"no rate limit"}
	switch {
	case l.Speed > 0:
		parts[0] = fmt.Sprintf("the data's own timing at speed %g", l.Speed)
	case l.Rate > 0 && (l.Burstiness == 0 || l.Burstiness == 1):
		parts[0] = fmt.Sprintf("%.4g requests/s, Poisson", l.Rate)
	case l.Rate > 0:
		parts[0] = fmt.Sprintf("%.4g requests/s, burstiness %g", l.Rate, l.Burstiness)
	}
	if l.Concurrency > 0 {
		parts = append(parts, fmt.Sprint("concurrency ", l.Concurrency))
	}
	if l.Duration > 0 {
		parts = append(parts, fmt.Sprint("for ", l.Duration))
	}
	return strings.Join(parts, ", ")
}

// schedule returns a function that gives each row in turn its time, from its own arrival.
// A known number of rows, if not zero, takes exactly as long as the rate says.
func (l Load) schedule(seed uint64, rows int) func(arrival time.Duration) time.Duration {
	if l.Speed > 0 {
		return func(arrival time.Duration) time.Duration { return seconds(arrival.Seconds() / l.Speed) }
	}
	if l.Rate == 0 {
		return func(time.Duration) time.Duration { return 0 }
	}
	scale, total := 1/l.Rate, 0.0
	for gap, i := l.gaps(seed), 0; i < rows; i++ {
		total += gap()
	}
	if total > 0 {
		scale *= float64(rows) / total
	}
	gap, at := l.gaps(seed), 0.0
	return func(time.Duration) time.Duration {
		at += gap() * scale
		return seconds(at)
	}
}

// gaps draws gaps whose mean is 1.
func (l Load) gaps(seed uint64) func() float64 {
	shape := cmp.Or(l.Burstiness, 1)
	if math.IsInf(shape, 1) {
		return func() float64 { return 1 }
	}
	return distuv.Gamma{Alpha: shape, Beta: shape, Src: rand.NewPCG(seed, 1)}.Rand
}

func seconds(s float64) time.Duration { return time.Duration(min(s, 1e9) * float64(time.Second)) }

// Objectives are the bounds that a good request meets. A zero one is none.
type Objectives struct{ TTFT, TPOT, E2EL time.Duration }

// byName gives the bounds that are set, in milliseconds.
func (o Objectives) byName() map[string]float64 {
	bounds := map[string]float64{"ttft": ms(o.TTFT), "tpot": ms(o.TPOT), "e2el": ms(o.E2EL)}
	maps.DeleteFunc(bounds, func(_ string, bound float64) bool { return bound == 0 })
	return bounds
}

func (o Objectives) met(r timing.Record) bool {
	if r.Events == 0 { // an answer without text has no TTFT, but its user waited all the same
		r.TTFT = r.Duration
	}
	return r.Meets(o.TTFT, o.TPOT) && (o.E2EL == 0 || r.Duration <= o.E2EL)
}
