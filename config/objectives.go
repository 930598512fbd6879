package config

import (
	"maps"
	"slices"
	"time"

	"github.com/goccy/go-yaml/ast"
)

// Objectives replace those of routing.slo for one model or tenant. A nil replaces nothing, and a zero sets no objective.
type Objectives struct {
	TTFT, TPOT *time.Duration
}

// With returns s with the objectives that o sets.
func (s SLO) With(o Objectives) SLO {
	if o.TTFT != nil {
		s.TTFT = *o.TTFT
	}
	if o.TPOT != nil {
		s.TPOT = *o.TPOT
	}
	return s
}

func objectivesReader(d *decoder, o *Objectives) reader {
	parse := func(text string) (*time.Duration, error) {
		value, err := parseDuration(text)
		return &value, err
	}
	return d.section(fields{"ttft": scalar(d, &o.TTFT, parse), "tpot": scalar(d, &o.TPOT, parse)})
}

func modelObjectivesReader(d *decoder, c *Config) reader {
	return func(section string, node ast.Node) {
		c.ModelSLOs = map[string]Objectives{}
		for _, e := range d.entries(section, node, 0) {
			var o Objectives
			d.origins[member(section, e.name)] = origin{line: e.line}
			objectivesReader(d, &o)(member(section, e.name), e.value)
			c.ModelSLOs[e.name] = o
		}
	}
}

func checkModelObjectives(r *report, c Config) {
	for _, model := range slices.Sorted(maps.Keys(c.ModelSLOs)) {
		key := member("routing.slo.models", model)
		checkModel(r, key, model, c)
		checkObjectives(r, key, c.ModelSLOs[model])
	}
}

func checkObjectives(r *report, key string, o Objectives) {
	set := SLO{}.With(o)
	notNegative(r, key+".ttft", set.TTFT)
	notNegative(r, key+".tpot", set.TPOT)
}
