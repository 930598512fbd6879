package quality

import (
	"fmt"
	"slices"
)

const (
	// rounding is a mean change in log-probability that the order of a sum can cause, even in 32 bits.
	rounding = 1e-4
	// significance is the one-sided level that goes with a 95% interval.
	significance = 0.025
)

// gaps are those of the same prompts, for the control and for the candidate.
type gaps struct{ control, candidate []gap }

func newGaps(trials []*trial) (g gaps) {
	for _, t := range trials {
		of := func(side int) gap {
			return newGap(t.scores[baselineSide], t.scores[side], t.continued[baselineSide], t.continued[side])
		}
		g.control, g.candidate = append(g.control, of(controlSide)), append(g.candidate, of(candidateSide))
	}
	return g
}

func agreement(g gap) sum        { return g.agreement }
func extraLoss(g gap) sum        { return g.extraLoss }
func change(g gap) sum           { return g.change }
func forcedTopChange(g gap) sum  { return g.forcedTopChange }
func decodedTopChange(g gap) sum { return g.decodedTopChange }

// excess is the candidate's figure less the control's.
func (g gaps) excess(field func(gap) sum) estimate {
	return estimateOf(g.candidate, field).minus(1, estimateOf(g.control, field))
}

// exceedsNoise reports whether the candidate is shown to be over twice as far from the baseline as the control is.
// Where the control is exact there is no noise, and any distance is a proof.
func (g gaps) exceedsNoise(field func(gap) sum) bool {
	candidate, control := estimateOf(g.candidate, field), estimateOf(g.control, field)
	return control.mean == 0 && candidate.mean > rounding || candidate.minus(2, control).interval()[0] > rounding
}

// hidden reports whether decoding shows a gap that the forced tokens mostly miss. That happens where a prefill attends to
// the keys that it has just computed, and only decoding reads the cache.
func (g gaps) hidden() bool {
	const factor = 4
	decoded, control := estimateOf(g.candidate, decodedTopChange).mean, estimateOf(g.control, decodedTopChange).mean
	return decoded > factor*max(rounding, control, estimateOf(g.candidate, forcedTopChange).mean)
}

func newDistance(gaps []gap) Distance {
	same, loss, moved := estimateOf(gaps, agreement), estimateOf(gaps, extraLoss), estimateOf(gaps, change)
	return Distance{same.mean, same.shareInterval(), loss.mean, loss.interval(), moved.mean, Interval{max(0, moved.interval()[0]), moved.interval()[1]}}
}

func newFigures(trials []*trial) Figures {
	g := newGaps(trials)
	f := Figures{
		Prompts: len(trials), Tokens: int(estimateOf(g.candidate, agreement).tokens), Differs: g.exceedsNoise(change) || g.hidden(),
		Distance: newDistance(g.candidate), Control: newDistance(g.control),
	}
	for _, name := range checkNames() {
		c := Check{Name: name}
		for _, t := range trials {
			for _, passed := range t.passed[name] {
				c.add(passed)
			}
		}
		if c.Trials > 0 {
			f.Checks = append(f.Checks, c)
		}
	}
	return f
}

func (c *Check) add(passed sides[bool]) {
	c.Trials++
	c.Lost += int(indicator(passed[baselineSide] && !passed[candidateSide]))
	c.Gained += int(indicator(!passed[baselineSide] && passed[candidateSide]))
	counts := sides[*Passes]{&c.Baseline, &c.Control, &c.Candidate}
	for side, p := range counts {
		p.Passed += int(indicator(passed[side]))
		p.Interval = wilson(float64(p.Passed)/float64(c.Trials), float64(c.Trials))
	}
}

func (c *Check) addCounts(other Check) {
	c.Trials += other.Trials
	c.Lost += other.Lost
	c.Gained += other.Gained
	c.Baseline.Passed += other.Baseline.Passed
	c.Control.Passed += other.Control.Passed
	c.Candidate.Passed += other.Candidate.Passed
}

func (c Check) verdict() Verdict {
	switch {
	case signTest(c.Lost, c.Gained) < significance:
		return Fail
	case c.Lost-c.Gained >= 2 && 2*c.Candidate.Passed <= min(c.Baseline.Passed, c.Control.Passed):
		return Undecided // half of the passes are gone, in too few trials for a proof
	}
	return Pass
}

func (c Check) String() string {
	return fmt.Sprintf("the %s check passes %d of %d times, against the baseline's %d", checkTitle(c.Name), c.Candidate.Passed, c.Trials, c.Baseline.Passed)
}

// finding is the verdict on one figure, and that figure in words.
type finding struct {
	verdict Verdict
	reason  string
}

// within judges an interval against the most that its figure may be.
func within(i Interval, limit float64) Verdict {
	switch {
	case i[1] <= limit:
		return Pass
	case i[0] > limit:
		return Fail
	}
	return Undecided
}

// worst returns the first finding that fails, or else the first that is undecided.
func worst(findings []finding) finding {
	for _, verdict := range []Verdict{Fail, Undecided} {
		if i := slices.IndexFunc(findings, func(f finding) bool { return f.verdict == verdict }); i >= 0 {
			return findings[i]
		}
	}
	return finding{verdict: Pass}
}

func (l Limits) judge(g gaps, checks []Check) finding {
	loss, flips := g.excess(extraLoss), estimateOf(g.control, agreement).minus(1, estimateOf(g.candidate, agreement))
	lossRange, flipRange := loss.interval(), flips.interval()
	var findings []finding
	if g.hidden() {
		findings = append(findings, finding{Undecided, "decoding shows a gap that forced tokens miss, even one at a time; prefix caching must be on, and prompts longer than a cache block"})
	}
	findings = append(findings,
		finding{within(lossRange, l.ExtraLoss), fmt.Sprintf("the extra loss is %.3f nats a token (%.3f to %.3f), against a limit of %g",
			loss.mean, lossRange[0], lossRange[1], l.ExtraLoss)},
		finding{within(flipRange, l.Disagreement), fmt.Sprintf("%.1f%% of top tokens change (%.1f to %.1f), against a limit of %.4g%%",
			100*flips.mean, 100*max(0, flipRange[0]), 100*min(1, flipRange[1]), 100*l.Disagreement)},
	)
	for _, c := range checks {
		findings = append(findings, finding{c.verdict(), c.String()})
	}
	return worst(findings)
}

func (r *Result) addLength(length int, method Method, trials []*trial, answerRoom int) error {
	figures := newFigures(trials)
	if figures.Tokens == 0 {
		return fmt.Errorf("the baseline's answers to prompts of up to %d tokens are all empty, so there is nothing to score", length)
	}
	found := r.Limits.judge(newGaps(trials), figures.Checks)
	r.Lengths = append(r.Lengths, Length{length, length + answerRoom, method, found.verdict, found.reason, figures})
	r.warn(method == ByToken, "hidden_gap", "the candidate's prefill hides a gap that its decoding shows, so tokens were forced one at a time over the prefix cache")
	r.warn(slices.ContainsFunc(trials, func(t *trial) bool { return t.continued[candidateSide] == nil || t.passed[NoRepeats] == nil }), "no_logprobs",
		"answers came without log-probabilities, so repeats or a gap that prefill hides could go unseen")
	return nil
}

// judgeSums judges each check by its sum over the lengths, which can show harm that is too rare to show at any one of them.
func judgeSums(lengths []Length) finding {
	var findings []finding
	for _, name := range checkNames() {
		total := Check{Name: name}
		for _, l := range lengths {
			if i := slices.IndexFunc(l.Checks, func(c Check) bool { return c.Name == name }); i >= 0 {
				total.addCounts(l.Checks[i])
			}
		}
		if total.Trials > 0 {
			findings = append(findings, finding{total.verdict(), total.String()})
		}
	}
	return worst(findings)
}

// conclude sums up the lengths, and says what they do not show.
func (r *Result) conclude(trials []*trial) {
	r.Figures = newFigures(trials)
	var findings []finding
	for i, l := range r.Lengths {
		r.Differs = r.Differs || l.Differs
		findings = append(findings, finding{verdict: l.Verdict})
		if judgeSums(r.Lengths[:i+1]).verdict != Pass {
			findings = append(findings, finding{verdict: Undecided}) // Only the sum over all lengths can fail the run.
		}
		if worst(findings).verdict == Pass {
			r.UpTo = l.ContextTokens
		}
	}
	for _, c := range r.Checks {
		findings = append(findings, finding{verdict: c.verdict()})
		r.warn(c.Baseline.Passed == 0, c.Name+"_not_shown", "the baseline never passes the %s check, so it says nothing about the candidate", checkTitle(c.Name))
	}
	if r.Stopped != "" {
		findings = append(findings, finding{verdict: Undecided})
	}
	r.Verdict = worst(findings).verdict
	for _, t := range trials {
		for _, name := range checkNames() {
			r.warn(t.refused[name] != nil, name+"_refused", "the baseline refuses requests of the %s check, which are left out: %v", checkTitle(name), t.refused[name])
			r.warn(t.candidateRefused[name] != nil, name+"_candidate_refused", "the candidate refuses requests of the %s check, which count as failed: %v",
				checkTitle(name), t.candidateRefused[name])
		}
	}
	r.warn(r.Stopped != "", "interrupted", "%s", r.Stopped)
	r.warn(!r.Differs && r.Baseline.Precision == "bf16" && r.Candidate.Precision == "fp8", "no_gap",
		"the candidate reports an FP8 cache, yet no difference shows, which is unlikely: its backend may hide the gap")
}
