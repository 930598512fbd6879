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
	terms
)

// curve gives the seconds that one unit of each term takes.
type curve [terms]float64

// amounts says how much of each term something needs.
type amounts [terms]float64

// publishedCurve is where every fit starts: Llama-3.1-8B on an H100, rounded from the vLLM project's figures.
func publishedCurve() curve {
	return curve{perRequest: 5e-3, perToken: 30e-6, perPair: 4e-10, perStep: 6.5e-3, perSequence: 25e-6, perContext: 44e-9}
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

const (
	scaleDoubt = 9     // prior variance of the logarithm of all terms together: an engine may be 100 times slower
	shapeDoubt = 0.5   // and of each term alone
	noise      = 0.04  // variance of the logarithm of one measurement
	drift      = 1e-5  // variance that each measurement adds, to each term and to all together, since engines change
	enough     = 16    // measurements before a fit is trusted
	goodError  = 0.3   // a mean error below this earns trust
	badError   = 0.45  // and one above this loses it
	leastTerm  = 1e-16 // keeps the terms that an engine lacks from vanishing for good
)

// fit learns a curve with an extended Kalman filter on the logarithms of its terms. So terms stay positive, errors are
// relative, and the first measurement already sets the scale.
type fit struct {
	curve      curve
	covariance [terms][terms]float64
	miss       average // of |log(measured / predicted)|
	trusted    bool
}

func newFit() fit {
	f := fit{curve: publishedCurve()}
	for i := range terms {
		for j := range terms {
			f.covariance[i][j] = scaleDoubt
		}
		f.covariance[i][i] += shapeDoubt
	}
	return f
}

// add learns that a took so many seconds, and returns log(measured / predicted). The weight is at most 1.
func (f *fit) add(a amounts, measured, weight float64) float64 {
	predicted := f.curve.seconds(a)
	surprise := math.Log(measured / predicted)
	var share, gain [terms]float64
	for i := range terms {
		share[i] = f.curve[i] * a[i] / predicted
	}
	variance := noise / weight
	for i := range terms {
		for j := range terms {
			gain[i] += f.covariance[i][j] * share[j]
		}
		variance += gain[i] * share[i]
	}
	variance *= max(1, math.Abs(surprise)/math.Sqrt(variance)) // an outlier pulls no harder than one deviation
	wander := drift * weight
	if !f.trusted {
		wander *= 50
	}
	for i := range terms {
		k := gain[i] / variance
		f.curve[i] = max(f.curve[i]*math.Exp(k*surprise), leastTerm)
		for j := range terms {
			f.covariance[i][j] += wander - k*gain[j]
		}
		if f.covariance[i][i] < 2*shapeDoubt {
			f.covariance[i][i] += wander
		}
	}
	f.miss.add(min(math.Abs(surprise), 1), weight, 64)
	f.trusted = f.miss.weight >= enough && (f.miss.value < goodError || f.trusted && f.miss.value < badError)
	return surprise
}

// doubt is the variance of the logarithm of the time predicted for a.
func (f *fit) doubt(a amounts) float64 {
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

// pace is how much longer things take than predicted.
type pace struct {
	log    average
	excess float64 // the factor, less 1
}

// add takes log(measured / predicted). A pace within the tolerance, or with little evidence, counts as none.
func (p *pace) add(surprise, weight, tolerance float64) {
	p.log.add(surprise, weight, 32)
	p.excess = 0
	if math.Abs(p.log.value)*min(1, p.log.weight/enough) > tolerance {
		p.excess = math.Exp(p.log.value) - 1
	}
}

func (p *pace) factor() float64 { return 1 + p.excess }

func (p *pace) fade() { p.add(0, 0.5, lagTolerance) }
