package quality

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kvrouter/kvrouter/internal/report"
)

func checkTitle(name string) string {
	return cmp.Or(map[string]string{ToolCalls: "tool call", ValidJSON: "JSON", NoRepeats: "no repeats"}[name], name)
}

func (v Verdict) tone() report.Tone {
	return map[Verdict]report.Tone{Pass: report.Good, Fail: report.Bad, Undecided: report.Unsure}[v]
}

// triesFP8 reports whether the candidate has an FP8 cache and the baseline has not.
func (r *Result) triesFP8() bool {
	return r.Candidate.Precision == "fp8" && r.Baseline.Precision != "fp8"
}

// Summary states the verdict in one line.
func (r *Result) Summary() string {
	name := "the candidate"
	if r.triesFP8() {
		name = "FP8"
	}
	switch {
	case r.Verdict == Pass && r.Differs:
		return fmt.Sprintf("PASS: %s differs from the baseline, but within the limits it is indistinguishable up to %d tokens, the longest tried.", name, r.UpTo)
	case r.Verdict == Pass:
		return fmt.Sprintf("PASS: no difference was found, and %s is indistinguishable from the baseline up to %d tokens, the longest tried.", name, r.UpTo)
	case r.UpTo == 0:
		return fmt.Sprintf("%s: %s. There is no length up to which %s is shown to be indistinguishable.", strings.ToUpper(string(r.Verdict)), r.reason(), name)
	}
	return fmt.Sprintf("%s: %s. Up to %d tokens, %s is indistinguishable within the limits.", strings.ToUpper(string(r.Verdict)), r.reason(), r.UpTo, name)
}

// reason says why the candidate did not pass.
func (r *Result) reason() string {
	if i := slices.IndexFunc(r.Lengths, func(l Length) bool { return l.Verdict == r.Verdict }); i >= 0 {
		return fmt.Sprintf("with prompts of up to %d tokens, %s", r.Lengths[i].PromptTokens, r.Lengths[i].Reason)
	}
	if i := slices.IndexFunc(r.Checks, func(c Check) bool { return c.verdict() == r.Verdict }); i >= 0 {
		return "over all lengths, " + r.Checks[i].String()
	}
	for i, l := range r.Lengths {
		if found := judgeSums(r.Lengths[:i+1]); found.verdict != Pass {
			return fmt.Sprintf("over all prompts of up to %d tokens, %s", l.PromptTokens, found.reason)
		}
	}
	return r.Stopped
}

// advice says what to do next, with the lines to paste.
func (r *Result) advice() string {
	var parts []string
	if r.Verdict == Undecided && r.Stopped == "" {
		parts = append(parts, "More --num-prompts and --padded-prompts narrow the intervals.")
	}
	if r.UpTo == 0 {
		return strings.Join(append(parts, "No setting is recommended: keep traffic on the baseline."), "\n")
	}
	flags := fmt.Sprint("--max-model-len ", r.UpTo)
	if r.triesFP8() {
		flags = "--kv-cache-dtype fp8 " + flags
	}
	return strings.Join(append(parts,
		"For the candidate's vllm serve, so that the gateway sends longer requests elsewhere:\n\n  "+flags,
		fmt.Sprintf("For the gateway's configuration:\n\npools:\n  - name: baseline\n    backends: [%q]\n  - name: candidate\n    backends: [%q]", r.Baseline.URL, r.Candidate.URL),
	), "\n\n")
}

// Page shows the candidate beside the control.
func (r *Result) Page() report.Page {
	page := report.Page{
		Title: "Quality of answers: " + r.Baseline.Model, Verdict: r.Summary(), Tone: r.Verdict.tone(), Advice: r.advice(),
		Tables: []report.Table{r.forcedTable(), r.checkTable()}, Charts: r.charts(),
		Notes: []string{
			fmt.Sprintf("Baseline: %s. Candidate: %s. The control is the baseline against itself.", r.Baseline, r.Candidate),
			fmt.Sprintf("Prompts are from %s. Brackets hold 95%% intervals. Beyond the control, the limits are an extra loss of %g nats a token and %.4g%% of top tokens changed.",
				r.Dataset, r.Limits.ExtraLoss, 100*r.Limits.Disagreement),
		},
	}
	for _, w := range r.Warnings {
		page.Notes = append(page.Notes, w.String())
	}
	return page
}

func (r Replica) String() string {
	return fmt.Sprintf("%s, %s cache", r.URL, cmp.Or(strings.ToUpper(r.Precision), "unknown"))
}

func (r *Result) forcedTable() report.Table {
	table := report.Table{
		Title:   "The baseline's answers, forced through both replicas",
		Columns: []string{"Prompt up to", "Verdict", "Differs", "Same top token %", "Control's same %", "Extra loss, nats", "Control's loss", "Prompts", "Tokens"},
	}
	add := func(length string, verdict Verdict, f Figures) {
		same := func(d Distance) string {
			return fmt.Sprintf("%.1f [%.1f, %.1f]", 100*d.Agreement, 100*d.AgreementInterval[0], 100*d.AgreementInterval[1])
		}
		loss := func(d Distance) string {
			return strings.ReplaceAll(fmt.Sprintf("%.3f [%.3f, %.3f]", d.ExtraLoss, d.ExtraLossInterval[0], d.ExtraLossInterval[1]), "-0.000", "0.000")
		}
		table.Add(verdict.tone(), length, string(verdict), map[bool]string{true: "yes", false: "no"}[f.Differs],
			same(f.Distance), same(f.Control), loss(f.Distance), loss(f.Control), fmt.Sprint(f.Prompts), fmt.Sprint(f.Tokens))
	}
	for _, l := range r.Lengths {
		add(fmt.Sprint(l.PromptTokens), l.Verdict, l.Figures)
	}
	if len(r.Lengths) > 1 {
		add("all", r.Verdict, r.Figures)
	}
	return table
}

func (r *Result) checkTable() report.Table {
	table := report.Table{
		Title:   "Each replica's own answers that pass a check, %",
		Columns: []string{"Check", "Prompt up to", "Verdict", "Candidate", "Baseline", "Control", "Trials"},
	}
	add := func(name, length string, checks []Check) {
		for _, c := range checks {
			share := func(p Passes) string {
				return fmt.Sprintf("%.0f [%.0f, %.0f]", 100*float64(p.Passed)/float64(c.Trials), 100*p.Interval[0], 100*p.Interval[1])
			}
			verdict, tone := string(c.verdict()), c.verdict().tone()
			if c.verdict() == Pass {
				verdict, tone = map[bool]string{true: "no loss shown", false: "baseline fails"}[c.Baseline.Passed > 0], report.Plain
			}
			if c.Name == name {
				table.Add(tone, checkTitle(name), length, verdict, share(c.Candidate), share(c.Baseline), share(c.Control), fmt.Sprint(c.Trials))
			}
		}
	}
	for _, name := range checkNames() {
		for _, l := range r.Lengths {
			add(name, fmt.Sprint(l.PromptTokens), l.Checks)
		}
		if len(r.Lengths) > 1 {
			add(name, "all", r.Checks)
		}
	}
	return table
}

func (r *Result) charts() []report.Chart {
	const x = "Prompt tokens"
	changed := report.Chart{Title: "Top tokens that change", X: x, Y: "Changed (%)"}
	loss := report.Chart{Title: "Extra loss", X: x, Y: "Nats a token"}
	found := report.Chart{Title: "Retrieval from the context", X: x, Y: "Found (%)"}
	for _, l := range r.Lengths {
		at := float64(l.PromptTokens)
		for side, d := range []Distance{l.Distance, l.Control} {
			name := []string{"Candidate", "Control"}[side]
			changed.AddPoint(name, at, 100*(1-d.Agreement), 100*(1-d.AgreementInterval[1]), 100*(1-d.AgreementInterval[0]))
			loss.AddPoint(name, at, d.ExtraLoss, d.ExtraLossInterval[0], d.ExtraLossInterval[1])
			if i := slices.IndexFunc(l.Checks, func(c Check) bool { return c.Name == Retrieval }); i >= 0 {
				p := []Passes{l.Checks[i].Candidate, l.Checks[i].Control}[side]
				found.AddPoint(name, at, 100*float64(p.Passed)/float64(l.Checks[i].Trials), 100*p.Interval[0], 100*p.Interval[1])
			}
		}
	}
	limit := func(y float64) report.Series {
		return report.Series{Name: "Limit", Line: true, Points: []report.Point{{Y: y}, {X: float64(r.Lengths[len(r.Lengths)-1].PromptTokens), Y: y}}}
	}
	changed.Series, loss.Series = append(changed.Series, limit(100*r.Limits.Disagreement)), append(loss.Series, limit(r.Limits.ExtraLoss))
	return []report.Chart{changed, loss, found}
}
