package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path"
	"path/filepath"
	"strings"

	"github.com/kvrouter/kvrouter/internal/replay"
	"github.com/kvrouter/kvrouter/internal/report"
)

// save writes the result, and sums up a sweep.
func (p *replayPlan) save(out resultOutput, runs []*replay.Result, maxRate *float64) error {
	data, err := marshalResult(runs[0])
	if p.findRate || len(p.loads) > 1 {
		sweep := replay.NewSweep(runs)
		sweep.MaxRate = maxRate
		data, err = marshalResult(sweep)
	}
	if err != nil {
		return err
	}
	if out.stdout != nil {
		if _, err := out.stdout.Write(data); err != nil {
			return err
		}
	} else if path := p.resultPath(out, runs[0]); path != "" {
		if err := writeOutput(out.text, path, data, p.appendResult); err != nil {
			return err
		}
	}
	if len(runs) == 1 {
		return nil
	}
	summary, err := report.ParseRuns("", data)
	if err != nil {
		return err
	}
	fmt.Fprintln(out.text)
	return report.Summary(summary).WriteText(out.text)
}

// marshalResult gives one line, so that appended results are JSON Lines.
func marshalResult[T any](result T) ([]byte, error) {
	data, err := json.Marshal(result)
	return append(data, '\n'), err
}

// resultPath names the result file as vllm bench serve does. Without a result, it gives a name in the same folder.
func (f *replayFlags) resultPath(out resultOutput, r *replay.Result) string {
	if !f.saveResult && !f.appendResult {
		return out.file
	}
	name := "result.json"
	if r != nil {
		concurrency := ""
		if r.Load.Concurrency > 0 {
			concurrency = fmt.Sprint("-concurrency", r.Load.Concurrency)
		}
		rate := "inf"
		if r.Load.Rate > 0 {
			if rate = fmt.Sprint(r.Load.Rate); !strings.ContainsAny(rate, ".e") {
				rate += ".0"
			}
		}
		name = fmt.Sprintf("%s-%sqps%s-%s-%s.json", path.Base(cmp.Or(r.Label, r.Backend)), rate, concurrency, path.Base(r.Model), r.Date)
	}
	if filepath.IsAbs(f.resultName) {
		return f.resultName
	}
	return filepath.Join(f.resultDir, cmp.Or(f.resultName, name))
}
