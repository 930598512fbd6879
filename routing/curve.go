package routing

import "math"

// An engine's time is modelled as a sum of these terms.
const (
	perRequest  = iota // before the first token, whatever the prompt
	perToken           // of prefill
	perPair            // of prefill tokens, for attention
	perStep            // of decoding
	perSequence        // in a step
	perContext         // token that a step reads
	perRestore         // token that comes back from a host cache, which holds no other request up
	terms
)

// curve gives the seconds that one unit of each term takes.
type curve [terms]float64

// amounts says how much of each term something needs.
type amounts [terms]float64

// publishedCurve is where every fit starts: Llama-3.1-8B on an H100, rounded from the vLLM project's figures.
// A restore is that model's 128 KiB a token over PCIe 5.
func publishedCurve() curve {
	return curve{
		perRequest: 5e-3, perToken: 30e-6, perPair: 4e-10, perStep: 6.5e-3, perSequence: 25e-6, perContext: 44e-9, perRestore: 3e-6,
	}
}

// work is an amount of prefill.
type work struct{ tokens, pairs float64 }

func prefillOf(from, to float64) work { return work{to - from, to*to - from*from} }
func (w work) plus(v work) work       { return work{w.tokens + v.tokens, w.pairs + v.pairs} }
func (w work) times(f float64) work   { return work{w.tokens * f, w.pairs * f} }

// decode is some steps of a batch, and the prefill that ran among them.
func decode(steps float64, b batch, w work) amounts {
	return amounts{perToken: w.tokens, perPair: w.pairs, perStep: steps, perSequence: steps * b.sequences, perContext: steps * b.context}
}

// firstToken is a prefill beside a batch: the step that it runs in, and half of the one under way.
func firstToken(w work, b batch) amounts {
	a := decode(1+min(b.sequences, 1)/2, b, w)
	a[perRequest] = 1
	return a
}

func (c *curve) seconds(a amounts) float64 {
	sum := 0.0
	for i := range c {
		sum += c[i] * a[i]
	}
	return sum
}

func (c *curve) prefill(w work) float64 { return c[perToken]*w.tokens + c[perPair]*w.pairs }

func (c *curve) step(b batch) float64 {
	return c[perStep] + c[perSequence]*b.sequences + c[perContext]*b.context
}

func (c curve) times(f float64) curve {
	for i := range c {
		c[i] *= f
	}
	return c
}

// The filter's variances are of logarithms. Larger ones learn faster, and follow noise further.
const (
	scaleVariance       = 9    // at first, of all terms together: an engine may be 100 times slower
	shapeVariance       = 0.5  // at first, of each term alone
	measurementVariance = 0.04 // of one measurement; this one slows learning as it grows
	driftVariance       = 1e-5 // added by each measurement, to each term and to all together, since engines change
	untrustedDrift      = 50   // times as much is added while the fit is bad

	// A fit earns trust after enoughSamples with a mean error below goodError, and loses it above badError.
	// Stricter values rank by tokens alone for longer. The gap between the two keeps trust from flapping.
	enoughSamples = 16
	goodError     = 0.3
	badError      = 0.45
	fitMemory     = 64 // measurements that a pool's means cover; more is steadier, and slower to see a change

	leastTerm = 1e-16 // keeps the terms that an engine lacks from vanishing for good
)

// fit learns a curve with an extended Kalman filter on the logarithms of its terms. So terms stay positive, errors are
// relative, and the first measurement already sets the scale.
type fit struct {
	curve      curve
	covariance [terms][terms]float64
	meanError  average // of |log(measured / predicted)|
	trusted    bool
}

func newFit() fit {
	f := fit{curve: publishedCurve()}
	for i := range terms {
		for j := range terms {
			f.covariance[i][j] = scaleVariance
		}
		f.covariance[i][i] += shapeVariance
	}
	return f
}

// add learns that a took so many seconds, and returns log(measured / predicted). The weight is at most 1.
func (f *fit) add(a amounts, measured, weight float64) float64 {
	predicted := f.curve.seconds(a)
	logError := math.Log(measured / predicted)
	var share, gain [terms]float64
	for i := range terms {
		share[i] = f.curve[i] * a[i] / predicted
	}
	variance := measurementVariance / weight
	for i := range terms {
		for j := range terms {
			gain[i] += f.covariance[i][j] * share[j]
		}
		variance += gain[i] * share[i]
	}
	variance *= max(1, math.Abs(logError)/math.Sqrt(variance)) // an outlier pulls no harder than one deviation
	drift := driftVariance * weight
	if !f.trusted {
		drift *= untrustedDrift
	}
	for i := range terms {
		k := gain[i] / variance
		f.curve[i] = max(f.curve[i]*math.Exp(k*logError), leastTerm)
		for j := range terms {
			f.covariance[i][j] += drift - k*gain[j]
		}
		if f.covariance[i][i] < 2*shapeVariance {
			f.covariance[i][i] += drift
		}
	}
	f.meanError.add(min(math.Abs(logError), 1), weight, fitMemory)
	f.trusted = f.meanError.weight >= enoughSamples && (f.meanError.value < goodError || f.trusted && f.meanError.value < badError)
	return logError
}

// variance is that of the logarithm of the time predicted for a.
func (f *fit) variance(a amounts) float64 {
	total, sum := f.curve.seconds(a), 0.0
	for i := range terms {
		for j := range terms {
			sum += f.curve[i] * a[i] * f.covariance[i][j] * f.curve[j] * a[j]
		}
	}
	return sum / (total * total)
}

// average is the mean of the values so far, and then of about the latest ones.
type average struct{ value, weight float64 }

func (a *average) add(value, weight, memory float64) {
	a.weight = min(a.weight+weight, memory)
	a.value += (value - a.value) * weight / a.weight
}

const (
	// speedMemory is the measurements that a speedRatio covers. More is steadier, and slower to see a replica degrade.
	speedMemory = 32
	// idleFade is the weight with which each scrape of an idle replica says that it is like the others.
	// More tries a slow replica again sooner.
	idleFade = 0.5
)

// speedRatio is how much longer things take than predicted.
type speedRatio struct {
	log    average
	excess float64 // the factor, less 1
}

// add takes log(measured / predicted). A ratio within the tolerance, or with little evidence, counts as 1.
func (s *speedRatio) add(logError, weight, tolerance float64) {
	s.log.add(logError, weight, speedMemory)
	s.excess = 0
	if math.Abs(s.log.value)*min(1, s.log.weight/enoughSamples) > tolerance {
		s.excess = math.Exp(s.log.value) - 1
	}
}

func (s *speedRatio) factor() float64 { return 1 + s.excess }

func (s *speedRatio) fade() { s.add(0, idleFade, slowdownTolerance) }
