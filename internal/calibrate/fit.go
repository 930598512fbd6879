package calibrate

import (
	"cmp"
	"errors"
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/mat"

	"github.com/kvrouter/kvrouter/internal/report"
	"github.com/kvrouter/kvrouter/internal/sim"
)

const (
	resamples = 1000
	// leastGain is the share of ITL that FP8 must save at the longest context. Equal replicas differ by about as much.
	leastGain = 0.002
	// slower is the ratio from which FP8's loss in TTFT or throughput gets a warning.
	slower = 1.05
)

// Line is milliseconds as a function of tokens.
type Line struct {
	Intercept float64 `json:"intercept_ms"`
	Slope     float64 `json:"token_ms"`
}

func (l Line) at(x float64) float64 { return l.Intercept + l.Slope*x }

// Parabola is milliseconds as a function of tokens.
type Parabola struct {
	Line
	Square float64 `json:"token_squared_ms"`
}

func (p Parabola) at(x float64) float64 { return p.Line.at(x) + p.Square*x*x }

func median(values []float64) float64 {
	if len(values) == 0 {
		return 0
	}
	sorted := slices.Clone(values)
	slices.Sort(sorted)
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// theilSen fits lines that a few disturbed trials do not move. It sorts the slopes once, for any number of resamples.
type theilSen struct {
	points []report.Point
	slopes []slope
}

// slope joins two points. It counts by its run, since points that lie close together say little about one.
type slope struct {
	from, to   int
	value, run float64
}

func newTheilSen(points []report.Point) theilSen {
	t := theilSen{points: points}
	for i, a := range points {
		for j, b := range points {
			if b.X > a.X {
				t.slopes = append(t.slopes, slope{i, j, (b.Y - a.Y) / (b.X - a.X), b.X - a.X})
			}
		}
	}
	slices.SortFunc(t.slopes, func(a, b slope) int { return cmp.Compare(a.value, b.value) })
	return t
}

// fit takes each point as many times as drawn says.
func (t theilSen) fit(drawn []int) (line Line) {
	half := 0.0
	for _, s := range t.slopes {
		half += s.run * float64(drawn[s.from]*drawn[s.to]) / 2
	}
	for i := 0; half > 0 && i < len(t.slopes); i++ {
		s := t.slopes[i]
		line.Slope, half = s.value, half-s.run*float64(drawn[s.from]*drawn[s.to])
	}
	rests := make([]float64, 0, len(t.points))
	for i, p := range t.points {
		for range drawn[i] {
			rests = append(rests, p.Y-line.Slope*p.X)
		}
	}
	line.Intercept = median(rests)
	return line
}

func fitLine(points []report.Point) Line {
	return newTheilSen(points).fit(slices.Repeat([]int{1}, len(points)))
}

// fitParabola minimises the relative error. If the curve would bend down, it is a line.
func fitParabola(points []report.Point) Parabola {
	terms, ones := mat.NewDense(len(points), 3, nil), mat.NewVecDense(len(points), nil)
	scale := points[len(points)-1].X
	for i, p := range points {
		x, y := p.X/scale, max(p.Y, 1e-3)
		terms.SetRow(i, []float64{1 / y, x / y, x * x / y})
		ones.SetVec(i, 1)
	}
	var c mat.VecDense
	if c.SolveVec(terms, ones) != nil || c.AtVec(1) < 0 || c.AtVec(2) < 0 {
		return Parabola{Line: fitLine(points)}
	}
	return Parabola{Line{c.AtVec(0), c.AtVec(1) / scale}, c.AtVec(2) / scale / scale}
}

func (r *Result) analyse() {
	solo := r.cases(false)
	for side, pool := range r.pools() {
		pool.ITL, pool.TTFT = fitLine(trials(solo, side, Case.context, itl)), fitParabola(medians(solo, side, Case.input, ttft))
		if loaded := r.cases(true); loaded != nil {
			pool.LoadedITL = new(fitLine(trials(loaded, side, Case.context, itl)))
		}
	}
	r.findBreakEven(solo)

	last := solo[len(solo)-1]
	r.warn(last.ratio(ttft) > slower, "fp8_slower_prefill", "at %d tokens FP8's first token comes %.0f%% later, which short answers do not repay", last.Input, 100*(last.ratio(ttft)-1))
	for _, c := range slices.Backward(r.Cases) {
		beyond := r.BreakEven != nil && c.context() > float64(*r.BreakEven)
		r.warn(beyond && c.Concurrency > 1 && c.ratio(throughput) < 1/slower, "fp8_slower_under_load",
			"with %d prompts of %d tokens at once, FP8 has %.0f%% less throughput", c.Concurrency, c.Input, 100*(1-c.ratio(throughput)))
	}
}

// findBreakEven fits a line to FP8's loss in each pair of trials, and resamples the pairs for its interval.
func (r *Result) findBreakEven(solo []Case) {
	pairs, longest := losses(solo), solo[len(solo)-1].context()
	crossing := func(loss Line) float64 {
		switch {
		case loss.at(longest) >= 0:
			return longest
		case loss.Intercept <= 0:
			return 0
		}
		return -loss.Intercept / loss.Slope
	}
	random, crossings, drawn := rand.New(rand.NewPCG(1, 1)), make([]float64, resamples), make([]int, len(pairs))
	lines := newTheilSen(pairs)
	for i := range crossings {
		clear(drawn)
		for range pairs {
			drawn[random.IntN(len(pairs))]++
		}
		crossings[i] = crossing(lines.fit(drawn))
	}
	slices.Sort(crossings)
	r.Loss = fitLine(pairs)
	low, high := crossings[resamples/40], crossings[resamples-1-resamples/40]
	if high < longest && r.Loss.at(longest) < -leastGain*r.BF16.ITL.at(longest) {
		r.BreakEven, r.Interval = new(int(crossing(r.Loss))), &[2]int{int(low), int(math.Ceil(high))}
	}
}

// Profile turns the fitted curves into a model for router sim and router plan.
func (r *Result) Profile() (sim.Model, error) {
	if min(r.BF16.KVTokens, r.FP8.KVTokens, r.BF16.MaxModelLen, r.FP8.MaxModelLen) == 0 {
		return sim.Model{}, errors.New("a replica does not report its KV capacity or its context limit")
	}
	model := sim.Model{Name: r.BF16.Model}
	for side, profile := range []*sim.Profile{&model.BF16, &model.FP8} {
		pool := r.pools()[side]
		step := max(pool.ITL.Intercept, 1e-3)
		*profile = sim.Profile{
			Step: step, Context: max(0, pool.ITL.Slope), Request: max(0, pool.TTFT.Intercept-step),
			Prefill: max(0, pool.TTFT.Slope), PrefillSquare: pool.TTFT.Square,
			KVTokens: pool.KVTokens, MaxModelLen: min(pool.MaxModelLen, pool.KVTokens),
		}
		if pool.LoadedITL != nil {
			// The profile's loaded slope is that of eight sequences or more.
			batch := float64(r.cases(true)[0].Concurrency)
			profile.Sequence = max(0, pool.LoadedITL.Intercept-step) / (batch - 1)
			profile.LoadedContext = max(0, profile.Context+(pool.LoadedITL.Slope/batch-profile.Context)*7/(min(batch, 8)-1))
		}
	}
	return model, model.Validate()
}

func itl(f Figures) float64        { return f.ITL }
func ttft(f Figures) float64       { return f.TTFT }
func throughput(f Figures) float64 { return f.Throughput }

// trials has a point for each repeat of each case, on one side: 0 for BF16, 1 for FP8.
func trials(cases []Case, side int, x func(Case) float64, y func(Figures) float64) (points []report.Point) {
	for _, c := range cases {
		for _, f := range c.side(side) {
			points = append(points, report.Point{X: x(c), Y: y(f)})
		}
	}
	return points
}

// losses has a point for each pair of trials: FP8's ITL less BF16's, by context.
func losses(cases []Case) (points []report.Point) {
	for _, c := range cases {
		for i := range min(len(c.BF16), len(c.FP8)) {
			points = append(points, report.Point{X: c.context(), Y: c.FP8[i].ITL - c.BF16[i].ITL})
		}
	}
	return points
}

// medians has a point for each case.
func medians(cases []Case, side int, x func(Case) float64, y func(Figures) float64) (points []report.Point) {
	for _, c := range cases {
		points = append(points, report.Point{X: x(c), Y: c.median(side, y)})
	}
	return points
}
