package main

import (
	"fmt"
	"math"
	"slices"

	"github.com/kvrouter/kvrouter/internal/agents"
	"github.com/kvrouter/kvrouter/internal/replay"
)

func (f *replayFlags) checkRanges() error {
	positive := func(values ...float64) bool {
		return !slices.ContainsFunc(values, func(v float64) bool { return !(v > 0) })
	}
	for _, rule := range []struct {
		flag, want string
		ok         bool
	}{
		{"disable-shuffle", "true: rows go in the file's order", f.Lookup("disable-shuffle").Value.String() == "true"},
		{"agents", fmt.Sprint("from 1 to ", agents.MaxAgents), !slices.ContainsFunc(f.agents, func(n int) bool { return n < 1 || n > agents.MaxAgents })},
		{"max-pause", "at least 0", f.maxPause >= 0},
		{"num-warmups", "at least 0", f.options.Warmups >= 0},
		{"ready-check-timeout-sec", "at least 0", f.wait >= 0},
		{"port", "from 1 to 65535", f.port > 0 && f.port < 1<<16},
		{"request-rate", "above 0", positive(f.rates...)},
		{"speed", "above 0, and finite", positive(f.speeds...) && !slices.Contains(f.speeds, math.Inf(1))},
		{"burstiness", "above 0", positive(f.burstiness)},
		{"max-concurrency", "at least 1", !slices.ContainsFunc(f.concurrencies, func(n int) bool { return n < 1 })},
		{"duration", "above 0", f.duration > 0},
		{"request-timeout", "above 0", f.options.Timeout > 0},
		{"attainment", "above 0 and at most 1", f.attainment > 0 && f.attainment <= 1},
		{"metric-percentiles", "from 0 to 100", !slices.ContainsFunc(f.options.Percentiles, func(p float64) bool { return !(p >= 0 && p <= 100) })},
		{"percentile-metrics", "among ttft, tpot, itl and e2el", !slices.ContainsFunc(f.metrics, func(m string) bool { return !slices.Contains(replay.Metrics(), m) })},
	} {
		if f.Changed(rule.flag) && !rule.ok {
			return fmt.Errorf("--%s must be %s", rule.flag, rule.want)
		}
	}
	return nil
}

// checkPairs refuses a flag that the others leave without effect.
func (f *replayFlags) checkPairs() error {
	for _, pair := range [][2]string{
		{"url", "host"}, {"url", "port"}, {"result-json", "save-result"}, {"result-json", "append-result"},
		{"request-rate", "speed"}, {"request-rate", "self-timed"}, {"no-self-timed", "speed"}, {"no-self-timed", "self-timed"},
		{"find-rate", "speed"}, {"find-rate", "self-timed"},
		{"agents", "request-rate"}, {"agents", "max-concurrency"}, {"agents", "speed"}, {"agents", "self-timed"}, {"agents", "no-self-timed"},
		{"agents", "find-rate"}, {"agents", "num-warmups"}, {"agents", "no-oversample"},
	} {
		if f.Changed(pair[0]) && f.Changed(pair[1]) {
			return fmt.Errorf("--%s and --%s cannot be used together", pair[0], pair[1])
		}
	}
	named := f.saveResult || f.appendResult
	limited := slices.ContainsFunc(f.rates, func(rate float64) bool { return !math.IsInf(rate, 1) })
	for _, rule := range []struct {
		flag, needs string
		ok          bool
	}{
		{"burstiness", "a finite --request-rate", limited || f.findRate || f.burstiness == 1},
		{"find-rate", "--goodput", f.Changed("goodput")},
		{"find-rate", "one concurrency and one finite rate to start from, or none", len(f.concurrencies) < 2 && (f.rates == nil || len(f.rates) == 1 && limited)},
		{"attainment", "--goodput", f.Changed("goodput") || f.Changed("agents")},
		{"max-pause", "--agents", f.Changed("agents")},
		{"result-dir", "--save-result", named},
		{"result-filename", "--save-result", named},
		{"save-detailed", "--result-json or --save-result", named || f.resultJSON != ""},
		{"metadata", "--result-json or --save-result", named || f.resultJSON != ""},
	} {
		if f.Changed(rule.flag) && !rule.ok {
			return fmt.Errorf("--%s needs %s", rule.flag, rule.needs)
		}
	}
	return nil
}
