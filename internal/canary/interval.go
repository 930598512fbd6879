package canary

import (
	"math"

	"gonum.org/v1/gonum/stat/distuv"
)

const (
	upperQuantile = 0.975 // of an interval of 95%
	// An interval needs this many groups of conversations on each side.
	minGroups = 8
)

// estimate is the mean of one side's values.
type estimate struct {
	count, groups  float64
	mean, variance float64 // The variance is that of the mean, as the groups show it.
}

func (g *groups) estimate() (e estimate) {
	total := 0.0
	for _, s := range g {
		e.count, e.groups, total = e.count+s.count, e.groups+oneIf(s.count > 0), total+s.total
	}
	if e.count == 0 {
		return e
	}
	e.mean = total / e.count
	for _, s := range g {
		deviation := (s.total - e.mean*s.count) / e.count
		e.variance += deviation * deviation * e.groups / max(e.groups-1, 1)
	}
	return e
}

// interval is a difference between the sides, with its bounds.
type interval struct{ value, low, high float64 }

// ratio compares two means of logarithms, with Student's t for the side that has fewer groups.
func ratio(canary, rest estimate) interval {
	t := distuv.StudentsT{Sigma: 1, Nu: min(canary.groups, rest.groups) - 1}.Quantile(upperQuantile)
	difference, margin := canary.mean-rest.mean, t*math.Sqrt(canary.variance+rest.variance)
	return interval{math.Exp(difference), math.Exp(difference - margin), math.Exp(difference + margin)}
}

// excess compares two rates by Newcombe's method, which holds even if neither side has had an event.
func excess(canary, rest estimate) interval {
	a, b := canary.wilson(), rest.wilson()
	difference := a.value - b.value
	return interval{difference, difference - math.Hypot(a.value-a.low, b.high-b.value), difference + math.Hypot(a.high-a.value, b.value-b.low)}
}

// wilson is the score interval of a rate. Where events cluster in conversations, the requests count as fewer.
func (e estimate) wilson() interval {
	z, p, n := distuv.UnitNormal.Quantile(upperQuantile), e.mean, e.count
	if e.variance > 0 {
		n = min(n, p*(1-p)/e.variance)
	}
	centre, margin, scale := p+z*z/(2*n), z*math.Sqrt(p*(1-p)/n+z*z/(4*n*n)), 1+z*z/n
	return interval{p, (centre - margin) / scale, (centre + margin) / scale}
}
