package replay

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// exactSamples is how many values a distribution keeps. Beyond it, percentiles come from a uniform sample.
const exactSamples = 1 << 18

// reservoir keeps a uniform sample of what it is offered.
type reservoir[T any] struct {
	kept    []T
	offered int
	random  rand.PCG
}

func (r *reservoir[T]) offer(value T, size int) {
	r.offered++
	if len(r.kept) < size {
		r.kept = append(r.kept, value)
	} else if i := r.random.Uint64() % uint64(r.offered); i < uint64(size) {
		r.kept[i] = value
	}
}

// distribution summarises values in bounded memory. Its mean, deviation and extremes are always exact.
type distribution struct {
	reservoir[float32]
	mean, squares, least, most float64
}

func (d *distribution) add(value float64) {
	if d.offer(float32(value), exactSamples); d.offered == 1 {
		d.least, d.most = value, value
	}
	d.least, d.most = min(d.least, value), max(d.most, value)
	delta := value - d.mean
	d.mean += delta / float64(d.offered)
	d.squares += delta * (value - d.mean)
}

// percentiles interpolate linearly, as NumPy does.
func (d *distribution) percentiles(ps ...float64) []float64 {
	slices.Sort(d.kept)
	values := make([]float64, len(ps))
	for i, p := range ps {
		switch whole, part := math.Modf(p / 100 * float64(len(d.kept)-1)); {
		case p <= 0 || len(d.kept) < 2:
			values[i] = d.least
		case p >= 100:
			values[i] = d.most
		default:
			values[i] = float64(d.kept[int(whole)])*(1-part) + float64(d.kept[int(whole)+1])*part
		}
	}
	return values
}

func (d *distribution) String() string {
	if d.offered == 0 {
		return "not stated"
	}
	p := d.percentiles(50, 99)
	return fmt.Sprintf("mean %.0f, min %.0f, median %.0f, p99 %.0f, max %.0f", d.mean, d.least, p[0], p[1], d.most)
}

// Stats summarise a latency, in milliseconds.
type Stats struct {
	Count             int
	Mean, Median, Std float64
	Percentiles       []float64 // those of Options.Percentiles
}

func (d *distribution) stats(ps []float64) Stats {
	values := d.percentiles(append([]float64{50}, ps...)...)
	return Stats{d.offered, d.mean, values[0], math.Sqrt(d.squares / float64(max(1, d.offered))), values[1:]}
}

func ms(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
