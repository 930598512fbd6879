package plan

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/kvrouter/kvrouter/routing"
)

// WriteTable writes the report for people.
func (r *Report) WriteTable(w io.Writer) error {
	var text strings.Builder
	for i, part := range r.Parts {
		if i > 0 {
			text.WriteString("\n")
		}
		if err := r.writePart(&text, part); err != nil {
			return err
		}
	}
	_, err := io.WriteString(w, text.String())
	return err
}

func (r *Report) writePart(w io.Writer, part *Part) error {
	name, writeRows := r.Dataset, r.writeRows
	if part.Model != "" {
		name += fmt.Sprintf(", model %.80q", part.Model)
	}
	if r.Loop == "" {
		fmt.Fprintf(w, "Simulated: %s (%d requests, %s a second) on %s\n", name, part.Rows, figure(part.OwnRate), part.Profile)
	} else {
		fmt.Fprintf(w, "Simulated: %s (%d conversations) on %s\nAgents run %s\n", name, part.Rows, part.Profile, r.Loop)
		writeRows = r.writeAgentRows
	}
	fmt.Fprintf(w, "Objective: %.4g%% of requests within TTFT %g ms and TPOT %g ms\n\n", 100*r.Attainment, r.TTFT, r.TPOT)
	results := r.ResultsOf(part)
	if len(results) == 0 {
		fmt.Fprintf(w, "No fleet of up to %d replicas meets it: the requests are too long for it even on an idle replica.\n", MaxReplicas)
		return nil
	}
	if err := writeRows(w, results); err != nil {
		return err
	}
	writeSplits(w, results)
	if part.Recommendation != nil {
		fmt.Fprintf(w, "\n%s\n", strings.Join(part.Recommendation.Sentences(), "\n"))
	}
	return nil
}

// Sentences says what is recommended.
func (r *Recommendation) Sentences() []string {
	sentences := []string{fmt.Sprintf("Recommended: %s under the policy %s. That includes %s to spare.", replicas(r.BF16, r.FP8), r.Policy, replicas(r.SpareBF16, r.SpareFP8))}
	if r.FP8MinTokens > 0 {
		sentences = append(sentences, fmt.Sprintf("Set routing.fp8_min_tokens to %d.", r.FP8MinTokens))
	}
	if r.HourlyCost > 0 {
		sentences = append(sentences, fmt.Sprintf("It costs %.2f an hour: %s for a million tokens in and out, or %s for a million output tokens.",
			r.HourlyCost, figure(r.MillionTokens), figure(r.MillionOutTokens)))
	}
	if r.Split.Link > 0 {
		sentences = append(sentences, r.Split.sentence())
	}
	if r.FP8 > 0 {
		sentences = append(sentences, "An FP8 cache changes answers: measure by how much with router quality.")
	}
	return sentences
}

func replicas(bf16, fp8 int) string {
	var counts []string
	if bf16 > 0 {
		counts = append(counts, strconv.Itoa(bf16)+" BF16")
	}
	if fp8 > 0 {
		counts = append(counts, strconv.Itoa(fp8)+" FP8")
	}
	if bf16+fp8 == 1 {
		return counts[0] + " replica"
	}
	return strings.Join(counts, " and ") + " replicas"
}

func (r *Report) writeRows(w io.Writer, results []Result) error {
	rate := "req/s"
	if r.Question == AskCapacity {
		rate = "max req/s"
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintf(table, "%-14s\tBF16\tFP8\t%s\tmet\tgoodput\trefused\tTTFT ms\tp99\tTPOT ms\tp99\tcache hits\tFP8 from\t\n", "policy", rate)
	unreachable, tooLong := false, 0
	for _, x := range results {
		rate := figure(x.Rate)
		if r.Question == AskCapacity && x.Met < r.Attainment {
			rate, unreachable = "none", true
		}
		tooLong = max(tooLong, x.TooLong)
		fmt.Fprintf(table, "%-14s\t%d\t%d\t%s\t%.1f%%\t%s\t%d\t%.0f\t%.0f\t%.1f\t%.1f\t%.1f%%\t%s\t\n", x.Policy, x.BF16, x.FP8, rate,
			100*x.Met, figure(x.Goodput), x.Refused, x.MeanTTFT, x.P99TTFT, x.MeanTPOT, x.P99TPOT, 100*x.HitRate, x.fp8From())
	}
	if err := table.Flush(); err != nil {
		return err
	}
	if unreachable {
		fmt.Fprintln(w, "\nnone: the objective is missed even on a nearly idle fleet, whose figures are shown.")
	}
	if tooLong > 0 {
		fmt.Fprintf(w, "\n%d requests exceed the profile's context limit, and count as misses.\n", tooLong)
	}
	return nil
}

func (r *Report) writeAgentRows(w io.Writer, results []Result) error {
	heading := "agents"
	if r.Question == AskCapacity {
		heading = "most agents"
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintf(table, "%-14s\tBF16\tFP8\t%s\tturns/s\tgood/s\tmet\trefused\tmedian wait s\tlongest\tworst tenth\tcache hits\tideal\t\n", "policy", heading)
	for _, x := range results {
		a, n := x.Agents, strconv.Itoa(x.Agents.Agents)
		if r.Question == AskCapacity && x.Met < r.Attainment {
			n = "none"
		}
		fmt.Fprintf(table, "%-14s\t%d\t%d\t%s\t%.2f\t%.2f\t%.1f%%\t%d\t%.1f\t%.1f\t%.2f\t%.1f%%\t%.1f%%\t\n", x.Policy, x.BF16, x.FP8, n,
			a.Turns, a.Good, 100*x.Met, x.Refused, x.MedianTTFT/1000, a.LongestWait/1000, a.WorstTenth, 100*x.HitRate, 100*a.IdealHitRate)
	}
	return table.Flush()
}

func (x *Result) fp8From() string {
	switch {
	case x.BF16 == 0 || x.FP8 == 0 || x.Policy != routing.Policies()[0]:
		return "-"
	case x.FP8MinTokens == nil:
		return "overflow"
	}
	return strconv.Itoa(*x.FP8MinTokens)
}

// figure keeps three significant digits, or all that come before the point.
func figure(v float64) string {
	if v >= 100 {
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	return strconv.FormatFloat(v, 'g', 3, 64)
}
