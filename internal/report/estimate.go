package report

import (
	"maps"
	"math"
	"strings"

	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/gonum/stat/distuv"

	"github.com/kvrouter/kvrouter/internal/replay"
)

// A run is cut into so many batches of consecutive requests, each of at least so many.
const batches, leastBatch = 10, 3

// estimate is a figure with its squared standard error, which is NaN when unknown, and that error's degrees of freedom.
type estimate struct{ value, variance, freedom float64 }

// margin is half the width of Welch's interval for the difference of two estimates. The miss is the chance outside it.
func margin(a, b estimate, miss float64) float64 {
	variance := a.variance + b.variance
	if !(variance > 0 && variance < math.Inf(1)) {
		return variance
	}
	share := a.variance / variance
	freedom := 1 / (share*share/a.freedom + (1-share)*(1-share)/b.freedom)
	return math.Sqrt(variance) * distuv.StudentsT{Sigma: 1, Nu: min(freedom, 1e6)}.Quantile(1-miss/2)
}

// changeInterval bounds b less a. It works with their ratio where it can, so that no bound is a loss of over 100%.
func changeInterval(a, b estimate, miss float64) (low, high float64) {
	if a.value <= 0 || b.value <= 0 {
		m := margin(a, b, miss)
		return max(-a.value, b.value-a.value-m), b.value - a.value + m
	}
	a.variance, b.variance = a.variance/a.value/a.value, b.variance/b.value/b.value
	factor := math.Exp(margin(a, b, miss))
	return b.value/factor - a.value, b.value*factor - a.value
}

// measure takes a figure's error from the spread between repeats, or else from that between one run's requests.
func measure(runs []Run, key string) estimate {
	if key == "failed" {
		return failureRate(runs)
	}
	var values []float64
	var last estimate
	for _, r := range runs {
		if e := r.estimate(key); !math.IsNaN(e.value) {
			values, last = append(values, e.value), e
		}
	}
	switch n := float64(len(values)); n {
	case 0:
		return estimate{value: math.NaN(), variance: math.NaN()}
	case 1:
		return last
	default:
		mean, variance := stat.MeanVariance(values, nil)
		return estimate{mean, variance / n, n - 1}
	}
}

// failureRate is the percentage of all the runs' requests that failed, with its binomial error.
func failureRate(runs []Run) estimate {
	var failed, all float64
	for _, r := range runs {
		if sent := r.Figure("completed") + r.Figure("failed"); !math.IsNaN(sent) {
			failed, all = failed+r.Figure("failed"), all+sent
		}
	}
	rate := 100 * failed / all
	return estimate{rate, rate * (100 - rate) / all, max(1, all-1)}
}

func (r Run) estimate(key string) estimate {
	n := r.Figure("completed")
	e := estimate{r.Figure(key), math.NaN(), n - 1}
	statistic, latency, _ := strings.Cut(strings.TrimSuffix(key, "_ms"), "_")
	switch {
	case e.value == 0: // nothing got through
		return estimate{0, 0, 1}
	case n < 2:
	case statistic == "mean": // a request's gaps are not independent, so ITL too counts requests
		e.variance = math.Pow(r.Figure("std_"+latency+"_ms"), 2) / (n - 1)
	case statistic == "median" || statistic == "p99":
		// The order statistics two standard errors to either side give a quantile's interval.
		q := map[string]float64{"median": 0.5, "p99": 0.99}[statistic]
		if reach, all := 2*math.Sqrt(q*(1-q)/n), r.Quantiles[latency]; len(all) > 0 && q+reach < 1 {
			e.variance = math.Pow((quantile(all, q+reach)-quantile(all, q-reach))/4, 2)
		}
	default:
		e.variance = e.value * e.value * r.rateError(key)
		return e
	}
	if factor := r.sharing(r.latencies(latency)); factor > 1 {
		e.variance, e.freedom = e.variance*factor, batches-1
	}
	if latency == "e2el" && !r.scheduled() { // Requests that wait for each other can all take equally long, and still depend on the data.
		e.variance = max(e.variance, e.value*e.value*r.rateError("output_throughput"))
	}
	return e
}

// sharing is neighbourFactor for values of this run, and at least 1. A closed loop of under ten rounds is mostly its start and
// its end. Those are the same in every run, yet batches take them for noise, so its factor is kept to that of longer loops.
func (r Run) sharing(values []float64) float64 {
	const usual = 2
	factor := max(1, known(neighbourFactor(values)))
	if manyRounds := r.Figure("completed") >= batches*r.Figure("max_concurrency"); !r.scheduled() && !manyRounds {
		return min(factor, usual)
	}
	return factor
}

func (r Run) latencies(latency string) (values []float64) {
	for _, q := range r.Sample {
		if value := latencyOf(q, latency); value > 0 {
			values = append(values, value)
		}
	}
	return values
}

// neighbourFactor is how much larger the variance of a mean is because requests that ran at about the same time were slow
// together. It compares the means of consecutive batches with what independent values would give, and is NaN for too few.
func neighbourFactor(values []float64) float64 {
	if len(values) < batches*leastBatch {
		return math.NaN()
	}
	means := make([]float64, batches)
	for i := range means {
		means[i] = stat.Mean(values[i*len(values)/batches:(i+1)*len(values)/batches], nil)
	}
	return stat.Variance(means, nil) / batches / (stat.Variance(values, nil) / float64(len(values)))
}

// measurePair is measure for both sides. Where two single runs sent the same requests, it compares a mean latency request by
// request, since the spread of their lengths is then no noise.
func measurePair(before, after []Run, key string) (a, b estimate) {
	a, b = measure(before, key), measure(after, key)
	latency, isMean := strings.CutPrefix(strings.TrimSuffix(key, "_ms"), "mean_")
	if !isMean || latency == "itl" || len(before) > 1 || len(after) > 1 || !sentTheSame(before[0], after[0]) {
		return a, b
	}
	earlier := map[[2]int]float64{}
	for _, q := range before[0].Sample {
		earlier[[2]int{q.Conversation, q.Turn}] = latencyOf(q, latency)
	}
	var rests []float64
	for _, q := range after[0].Sample {
		rests = append(rests, latencyOf(q, latency)-earlier[[2]int{q.Conversation, q.Turn}]*b.value/a.value)
	}
	if paired := stat.Variance(rests, nil) / float64(len(rests)) * after[0].sharing(rests); paired >= 0 {
		a.variance, b.variance, b.freedom = 0, paired, batches-1
	}
	return a, b
}

// sentTheSame reports whether both samples hold the same requests, and enough of them for batches.
func sentTheSame(a, b Run) bool {
	requests := func(r Run) map[[3]int]bool {
		set := map[[3]int]bool{}
		for _, q := range r.Sample {
			set[[3]int{q.Conversation, q.Turn, q.PromptTokens}] = true
		}
		return set
	}
	sent := requests(a)
	return len(sent) >= batches*leastBatch && len(sent) == len(a.Sample) && len(sent) == len(b.Sample) && maps.Equal(sent, requests(b))
}

// latencyOf returns one of a request's latencies. Its TPOT stands for its ITL.
func latencyOf(q replay.Request, latency string) float64 {
	switch latency {
	case "ttft":
		return q.TTFT
	case "e2el":
		return q.E2EL
	}
	return q.TPOT
}

// rateError is the squared relative error of throughput or goodput.
func (r Run) rateError(key string) float64 {
	n := r.Figure("completed")
	misses := 0.0
	if key == "request_goodput" {
		misses = max(0, n/(r.Figure(key)*r.Figure("duration"))-1) / n
	}
	if r.scheduled() { // arrivals set the rate, and n random arrivals are known to one part in √n
		return 1/n + known(misses)
	}
	// In a closed loop, a rate is the concurrency over the time that a request takes, and is as sure as that time is.
	// The run also ends with some slots idle, for a time that varies less the more slots there are.
	mean, deviation := r.requestTime()
	spread := deviation
	if key == "output_throughput" && len(r.Sample) > 1 {
		spread = r.timeNotDueToLength()
	}
	each, end := spread/mean, deviation/1000/r.Figure("duration")
	relative := each*each/(n-1) + known(end*end/r.Figure("max_concurrency"))
	if math.IsNaN(relative) {
		relative = 1 / n
	}
	return relative + known(misses)
}

// known turns an unknown term into zero.
func known(term float64) float64 {
	if math.IsNaN(term) || math.IsInf(term, 0) {
		return 0
	}
	return term
}

// requestTime returns the mean and the deviation of E2EL, which vllm bench serve saves only on request.
func (r Run) requestTime() (mean, deviation float64) {
	if mean, deviation = r.Figure("mean_e2el_ms"), r.Figure("std_e2el_ms"); !math.IsNaN(mean + deviation) {
		return mean, deviation
	}
	gaps := r.Figure("total_output_tokens")/r.Figure("completed") - 1
	return r.Figure("mean_ttft_ms") + gaps*r.Figure("mean_tpot_ms"), r.Figure("std_ttft_ms") + gaps*r.Figure("std_tpot_ms")
}

// timeNotDueToLength is the deviation of requests' times from what their output would take at the run's mean pace.
// One long prompt delays all its neighbours, and the deviation is widened for that.
func (r Run) timeNotDueToLength() float64 {
	var times, tokens float64
	for _, q := range r.Sample {
		times, tokens = times+q.E2EL, tokens+float64(q.OutputTokens)
	}
	rests := make([]float64, len(r.Sample))
	for i, q := range r.Sample {
		rests[i] = q.E2EL - float64(q.OutputTokens)*times/tokens
	}
	return stat.StdDev(rests, nil) * math.Sqrt(r.sharing(rests))
}
