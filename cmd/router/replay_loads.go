package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/kvrouter/kvrouter/internal/agents"
	"github.com/kvrouter/kvrouter/internal/dataset"
	"github.com/kvrouter/kvrouter/internal/replay"
)

// searchStep is how long a search tries each rate, unless the user says.
const searchStep = 30 * time.Second

// adapt sets the options and the loads that depend on the data.
func (p *replayPlan) adapt(data dataset.Source) error {
	for _, name := range []string{"speed", "self-timed"} {
		if p.Changed(name) && !data.Timed {
			return cannotApply(name, data)
		}
	}
	o := &p.options
	o.Rows, o.Turns, o.Seed, o.OutputTokens, o.ClosedLoop = p.selection.Rows, p.selection.Turns, p.selection.Seed, p.selection.Output, p.agents != nil
	if o.ClosedLoop && data.Format.HasText() {
		return fmt.Errorf("%w: conversations with text run with --turns and --max-concurrency", cannotApply("agents", data))
	}
	if o.ClosedLoop && o.Goodput == (replay.Objectives{}) {
		o.Goodput = replay.Objectives{TTFT: defaultTTFT, TPOT: defaultTPOT}
	}
	if !p.Changed("ignore-eos") {
		o.IgnoreEOS = !data.Format.HasText()
	}
	if o.Path == "" && !o.RawPrompts && (p.templateArgs != "" || o.ClosedLoop || data.Format == dataset.Generated && data.Timed) {
		o.Path = replay.ChatPath
	}
	if p.templateArgs != "" && !strings.HasSuffix(o.Path, "/chat/completions") {
		return errors.New("--chat-template-kwargs needs the chat endpoint")
	}
	if p.findRate && o.Rows == 0 {
		p.duration = cmp.Or(p.duration, searchStep)
	}
	// vllm bench serve ignores BurstGPT's timestamps.
	p.planLoads(data.Timed && data.Format != dataset.Generated && p.dataName != "burstgpt")
	return nil
}

// planLoads lists every combination of the pace and the concurrency.
func (p *replayPlan) planLoads(timedByDefault bool) {
	for _, n := range p.agents {
		p.loads = append(p.loads, replay.Load{Agents: n, Duration: cmp.Or(p.duration, agents.DefaultDuration), MaxPause: p.maxPause})
	}
	if p.agents != nil {
		return
	}
	var paces []replay.Load
	for _, rate := range p.rates {
		if math.IsInf(rate, 1) {
			rate = 0
		}
		paces = append(paces, replay.Load{Rate: rate})
	}
	for _, speed := range p.speeds {
		paces = append(paces, replay.Load{Speed: speed})
	}
	switch {
	case paces != nil:
	case p.findRate:
		paces = []replay.Load{{Rate: 1}}
	case p.selfTimed || timedByDefault && !p.notTimed && !p.Changed("self-timed"):
		paces = []replay.Load{{Speed: 1}}
	default:
		paces = []replay.Load{{}}
	}
	if p.concurrencies == nil {
		p.concurrencies = []int{0}
	}
	for _, load := range paces {
		for _, load.Concurrency = range p.concurrencies {
			load.Burstiness, load.Duration = p.burstiness, p.duration
			p.loads = append(p.loads, load)
		}
	}
}
