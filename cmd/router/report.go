package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kvrouter/kvrouter/internal/calibrate"
	"github.com/kvrouter/kvrouter/internal/plan"
	"github.com/kvrouter/kvrouter/internal/quality"
	"github.com/kvrouter/kvrouter/internal/report"
)

type reportFlags struct {
	baseline     []string
	format, html string
	tolerance    float64
}

func reportCommand() *cobra.Command {
	var f reportFlags
	command := &cobra.Command{
		Use:   "report FILE...",
		Short: "Show and compare saved runs, as tables or an HTML page",
		Long: `Show and compare saved runs, as tables or an HTML page.

A file is a result of router replay, calibrate, quality or plan, or of vllm bench serve; - is standard input.
With --baseline, the exit code is 3 if a figure has regressed.`,
		Example: `  router report run.json --html run.html
  router report --format csv results/*.json
  router report --baseline before.json after.json`,
		Args: needs("a FILE that replay, calibrate, quality or plan saved"),
		RunE: func(cmd *cobra.Command, files []string) error {
			switch {
			case !slices.Contains([]report.Format{report.Text, report.CSV, report.Markdown, report.HTML}, report.Format(f.format)):
				return usageError(errors.New("--format must be table, csv, markdown or html"))
			case cmd.Flags().Changed("tolerance") && f.baseline == nil:
				return usageError(errors.New("--tolerance needs --baseline"))
			case !(f.tolerance >= 0):
				return usageError(errors.New("--tolerance must be at least 0"))
			}
			if err := checkOutputs([]string{f.html}, slices.Concat(files, f.baseline)...); err != nil {
				return usageError(err)
			}
			return f.run(cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr(), files)
		},
	}
	flags := command.Flags()
	flags.StringVar(&f.format, "format", string(report.Text), "what to print: table, csv, markdown or html")
	flags.StringVar(&f.html, "html", "", "also save a page with charts to this `FILE`")
	flags.StringArrayVar(&f.baseline, "baseline", nil, "compare with the runs in this `FILE` (repeatable)")
	flags.Float64Var(&f.tolerance, "tolerance", 5, "a change of up to this many `percent` is no regression")
	refuseRepeats(flags)
	return command
}

func (f *reportFlags) run(in io.Reader, out, notes io.Writer, files []string) error {
	var before, now savedResults
	all := slices.Concat(f.baseline, files)
	for i, file := range all {
		side := &now
		if i < len(f.baseline) {
			side = &before
		}
		if err := side.read(in, file, shortName(file, all)); err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
	}
	report.NameBaseline(before.runs, now.runs)
	pages := now.pages
	if runs := slices.Concat(before.runs, now.runs); len(runs) > 0 {
		pages = slices.Insert(pages, 0, report.RunsPage(runs))
	}
	page := report.Join(pages)
	var missed error
	if f.baseline != nil {
		if before.pages != nil || now.pages != nil {
			return usageError(errors.New("--baseline compares benchmark runs, not results of calibrate, quality or plan"))
		}
		comparison, err := report.Compare(before.runs, now.runs, f.tolerance/100)
		if err != nil {
			return err
		}
		runs := page
		page = comparison.Page()
		page.Notes, page.Charts = append(page.Notes, runs.Notes...), runs.Charts
		if report.Format(f.format) != report.CSV { // a spreadsheet takes one table
			page.Tables = append(page.Tables, runs.Tables...)
		}
		if comparison.Regressions != nil {
			missed = exitError{fmt.Errorf("regression in %s", strings.Join(comparison.Regressions, "; ")), exitMissed}
		}
	}
	return cmp.Or(page.Write(out, report.Format(f.format)), saveTo(notes, f.html, func(w io.Writer) error { return page.Write(w, report.HTML) }), missed)
}

// shortName is a file's name without its extension, and without its folder unless that is needed.
func shortName(file string, all []string) string {
	if !slices.ContainsFunc(all, func(other string) bool { return other != file && filepath.Base(other) == filepath.Base(file) }) {
		file = filepath.Base(file)
	}
	return strings.TrimSuffix(file, filepath.Ext(file))
}

// savedResults are benchmark runs, and the pages of other results.
type savedResults struct {
	runs  []report.Run
	pages []report.Page
}

func (s *savedResults) read(in io.Reader, path, name string) error {
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return errors.Unwrap(err) // the caller names the file
		}
		defer file.Close()
		in = file
	}
	documents, err := report.Documents(in)
	for i := 0; i < len(documents) && err == nil; i++ {
		if len(documents) == 1 {
			return s.add(documents[i], name)
		}
		err = s.add(documents[i], fmt.Sprintf("%s #%d", name, i+1))
	}
	return err
}

func (s *savedResults) add(document []byte, name string) error {
	var identity struct{ Kind string }
	_ = json.Unmarshal(document, &identity) // ParseRuns explains a document that has none
	switch identity.Kind {
	case calibrate.Kind:
		result, err := calibrate.Parse(document)
		if err == nil {
			s.pages = append(s.pages, result.Page())
		}
		return err
	case quality.Kind:
		result, err := quality.Parse(document)
		if err == nil {
			s.pages = append(s.pages, result.Page())
		}
		return err
	case plan.Kind:
		page, err := planPage(document)
		s.pages = append(s.pages, page)
		return err
	}
	runs, err := report.ParseRuns(name, document)
	s.runs = append(s.runs, runs...)
	return err
}
