package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/kvrouter/kvrouter/internal/dataset"
	"github.com/kvrouter/kvrouter/internal/plan"
	"github.com/kvrouter/kvrouter/internal/workload"
)

// planPart is one model's traffic, on a fleet of its own.
type planPart struct {
	plan.Scenario
	model string  // as the data names it
	share float64 // of the load
}

func (f *planFlags) run(ctx context.Context, choice dataChoice, out resultOutput, notes io.Writer) error {
	name, traffic, err := f.traffic(ctx, choice)
	if err != nil && choice.published != nil {
		return err
	} else if err != nil {
		return usageError(err)
	}
	report := plan.NewReport(f.question(), name, &f.scenario)
	report.Unused, report.Warnings = traffic.Unused, traffic.Notes
	parts, err := f.split(traffic, report)
	if report.Unused != nil {
		fmt.Fprintf(notes, "warning: these fields are left out: %q\n", report.Unused)
	}
	for _, warning := range report.Warnings {
		fmt.Fprintln(notes, "warning:", warning)
	}
	if err != nil {
		return usageError(err)
	}
	if err := f.answer(ctx, parts, report, notes); err != nil {
		return err
	}
	if err := errors.Join(report.WriteTable(out.text), out.save(report.WriteJSON)); err != nil {
		return err
	}
	if !report.Reached() {
		return exitError{errors.New("no result meets the objectives"), exitMissed}
	}
	return nil
}

// traffic reads or generates the data, and returns its name too.
func (f *planFlags) traffic(ctx context.Context, choice dataChoice) (name string, traffic dataset.Traffic, err error) {
	data, err := f.open(ctx, choice)
	if err != nil {
		return "", traffic, err
	}
	defer data.close()
	if f.size && f.loads == nil && !data.Timed {
		return "", traffic, fmt.Errorf("%s has no arrival times, so --size needs --request-rate", data.Name)
	}
	var source dataset.Source
	if slices.Contains(workload.Names(), data.name) {
		var rows []workload.Row
		rows, err = plan.Generate(data.name, f.selection.Rows, f.scenario.BF16+f.scenario.FP8, f.selection.Seed)
		source = dataset.FromRows(data.name, rows)
	} else {
		source, err = f.source(data, f.profiles.general.ContextLimit())
	}
	if err == nil {
		traffic, err = source.Load(f.selection)
	}
	return source.Name, traffic, err
}

// split gives each model of the traffic a scenario, and warns in the report of what that assumes or leaves out.
func (f *planFlags) split(traffic dataset.Traffic, report *plan.Report) (parts []planPart, err error) {
	groups := traffic.ByModel()
	if err := f.profiles.checkUsed(slices.Concat(slices.Collect(maps.Keys(groups)), f.selection.Models)); err != nil {
		return nil, err
	}
	if models := f.selection.Models; models != nil {
		if i := slices.IndexFunc(models, func(model string) bool { return groups[model].Rows == nil }); i >= 0 {
			return nil, fmt.Errorf("--model: no row names %q", models[i])
		}
		groups = map[string]dataset.Traffic{strings.Join(models, ","): {Rows: traffic.Rows}}
	}
	warn := func(format string, args ...any) {
		report.Warnings = append(report.Warnings, fmt.Sprintf(format, args...))
	}
	for _, model := range slices.Sorted(maps.Keys(groups)) {
		group, part := groups[model], planPart{Scenario: f.scenario, model: model, share: 1}
		if len(groups) > 1 {
			part.share = float64(len(group.Rows)) / float64(len(traffic.Rows))
		}
		var assumed bool
		part.Model, assumed = f.profiles.of(model)
		if f.agents != nil {
			err = group.Converse(part.Model.ContextLimit())
		}
		part.Rows, part.Conversations = group.Rows, group.Conversations
		report.Warnings = append(report.Warnings, group.Notes...)
		if err = cmp.Or(err, part.Validate()); err != nil && len(groups) > 1 && errors.Is(err, plan.ErrTooFew) {
			warn("the model %.80q cannot be planned: %v", model, err)
			err = nil
			continue
		} else if err != nil {
			return nil, err
		}
		if assumed {
			warn("the model %.80q has no profile, and is simulated as %s: give one with --model-profile", model, part.Model.Name)
		}
		parts = append(parts, part)
	}
	if parts == nil {
		return nil, errors.New("no model has enough requests for a plan of its own: --model puts several on one fleet")
	}
	return parts, nil
}

// loadsOf returns the part's share of each load that was asked for, or else the rate of its own rows.
func (f *planFlags) loadsOf(part *planPart) (loads []float64) {
	for _, load := range f.loads {
		if load *= part.share; f.agents != nil {
			load = max(1, math.Round(load))
		}
		loads = append(loads, load)
	}
	if loads == nil {
		return []float64{part.OwnRate()}
	}
	return loads
}

func (f *planFlags) answer(ctx context.Context, parts []planPart, report *plan.Report, notes io.Writer) error {
	file, isFile := notes.(*os.File)
	bar := progressbar.NewOptions(len(parts)*max(1, len(f.loads))*len(f.policies), progressbar.OptionSetWriter(notes), progressbar.OptionShowCount(),
		progressbar.OptionClearOnFinish(), progressbar.OptionSetVisibility(isFile && term.IsTerminal(int(file.Fd()))))
	defer bar.Close()
	for _, part := range parts {
		part.OnRun = func(r plan.Result) {
			bar.Describe(fmt.Sprintf("%s, %d+%d replicas, %.4g req/s", r.Policy, r.BF16, r.FP8, r.Rate))
		}
		var results []plan.Result
		for _, load := range f.loadsOf(&part) {
			for _, part.Routing.Policy = range f.policies {
				more, err := part.Answer(ctx, report.Question, load)
				if err != nil {
					return err
				}
				results = append(results, more...)
				_ = bar.Add(1) // a bar that cannot be drawn is no reason to stop
			}
		}
		added := report.Add(part.model, &part.Scenario, results)
		if f.size && results != nil {
			var err error
			added.Recommendation, err = part.Recommend(ctx, results, f.price)
			if err != nil {
				return err
			}
		}
	}
	return nil
}
