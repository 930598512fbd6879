package quality

import (
	"math"

	"gonum.org/v1/gonum/stat/distuv"
)

// Interval is a 95% confidence interval.
type Interval [2]float64

// sum adds up a value over the tokens of one prompt.
type sum struct{ total, count float64 }

func (s *sum) add(value float64) { s.total, s.count = s.total+value, s.count+1 }

func indicator(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

// estimate is a mean over tokens, with each prompt's share in its error. The tokens of one answer are not independent, so
// intervals count prompts. Estimates from the same prompts can be subtracted, which pairs them.
type estimate struct {
	mean, tokens float64
	errors       []float64
}

func estimateOf(gaps []gap, field func(gap) sum) (e estimate) {
	for _, g := range gaps {
		e.mean, e.tokens = e.mean+field(g).total, e.tokens+field(g).count
	}
	e.mean /= max(1, e.tokens)
	for _, g := range gaps {
		e.errors = append(e.errors, (field(g).total-e.mean*field(g).count)/max(1, e.tokens))
	}
	return e
}

// minus subtracts a multiple of another estimate.
func (e estimate) minus(times float64, other estimate) estimate {
	difference := estimate{e.mean - times*other.mean, e.tokens, make([]float64, len(e.errors))}
	for i := range e.errors {
		difference.errors[i] = e.errors[i] - times*other.errors[i]
	}
	return difference
}

// interval needs at least two prompts.
func (e estimate) interval() Interval {
	n, squares := float64(len(e.errors)), 0.0
	for _, share := range e.errors {
		squares += share * share
	}
	margin := math.Sqrt(squares*n/(n-1)) * distuv.StudentsT{Sigma: 1, Nu: n - 1}.Quantile(0.975)
	return Interval{e.mean - margin, e.mean + margin}
}

// shareInterval is for a share of tokens. It is never narrower than it would be for independent tokens.
func (e estimate) shareInterval() Interval {
	byPrompt, byToken := e.interval(), wilson(e.mean, e.tokens)
	return Interval{max(0, min(byPrompt[0], byToken[0])), min(1, max(byPrompt[1], byToken[1]))}
}

// wilson is the score interval of a share of n independent trials.
func wilson(share, n float64) Interval {
	const z = 1.96
	centre, margin := share+z*z/(2*n), z*math.Sqrt(share*(1-share)/n+z*z/(4*n*n))
	return Interval{max(0, (centre-margin)/(1+z*z/n)), min(1, (centre+margin)/(1+z*z/n))}
}

// signTest is the chance that, of the trials on which two equal models differ, at least this many are lost by one of them.
func signTest(lost, gained int) float64 {
	if lost == 0 {
		return 1
	}
	return distuv.Binomial{N: float64(lost + gained), P: 0.5}.CDF(float64(gained))
}
