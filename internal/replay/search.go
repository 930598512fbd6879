package replay

import "math"

// Sweep is several runs of one data set.
type Sweep struct {
	Kind    string    `json:"kind"`
	Version int       `json:"version"`
	Runs    []*Result `json:"runs"`
	MaxRate *float64  `json:"max_request_rate,omitempty"` // what a search found
}

// NewSweep gathers runs for one result file.
func NewSweep(runs []*Result) Sweep { return Sweep{Kind: "sweep", Version: Version, Runs: runs} }

// Search brackets the highest rate that meets, to within 5%. From start it doubles or halves, and then bisects.
// The bracket's low end is 0 if no rate met, and its high end +Inf if all did. After an error it is the best so far.
func Search(start float64, meets func(rate float64) (bool, error)) (low, high float64, err error) {
	const (
		precision = 1.05
		maxRise   = 1 << 14
		maxFall   = 1 << 4 // slow rates take long, and what an idle server misses, it misses at any rate
	)
	high = math.Inf(1)
	for rate := start; high > low*precision && rate <= start*maxRise && rate >= start/maxFall; {
		met, err := meets(rate)
		switch {
		case err != nil:
			return low, high, err
		case met:
			low = rate
		default:
			high = rate
		}
		switch {
		case math.IsInf(high, 1):
			rate *= 2
		case low == 0:
			rate /= 2
		default:
			rate = math.Sqrt(low * high)
		}
	}
	return low, high, nil
}
