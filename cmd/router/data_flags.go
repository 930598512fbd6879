package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/kvrouter/kvrouter/internal/dataset"
)

// ownLengths, as --custom-output-len, leaves each row its own output length.
const ownLengths = -1

// dataFlags choose the data of replay and plan.
type dataFlags struct {
	*pflag.FlagSet
	dataset, dataName string
	dataPath, dataDir string
	selection         dataset.Selection
	spread            dataset.Spread
}

// lengthFlag is a flag that applies to one kind of data: a generator's name, or a file's format.
type lengthFlag struct {
	name, kind string
	value      int
	usage      string
}

func lengthFlags() []lengthFlag {
	return []lengthFlag{
		{"random-input-len", "random", 1024, "tokens in each prompt, after the prefix"},
		{"random-output-len", "random", 128, "tokens in each answer"},
		{"random-prefix-len", "random", 0, "tokens in the prefix that all prompts share"},
		{"sonnet-input-len", "sonnet", 550, "tokens in each prompt, with the prefix"},
		{"sonnet-output-len", "sonnet", 150, "tokens in each answer"},
		{"sonnet-prefix-len", "sonnet", 200, "tokens in the prefix that all prompts share"},
		{"prefix-repetition-prefix-len", "prefix-repetition", 256, "tokens in each prefix"},
		{"prefix-repetition-suffix-len", "prefix-repetition", 256, "tokens after the prefix"},
		{"prefix-repetition-num-prefixes", "prefix-repetition", 10, "different prefixes"},
		{"prefix-repetition-output-len", "prefix-repetition", 128, "tokens in each answer"},
		{"custom-output-len", string(dataset.Prompts), 0, "tokens in each answer (default: the row's, or 256)"},
		{"hf-output-len", string(dataset.Prompts), 0, "as --custom-output-len"},
		{"spec-bench-output-len", string(dataset.Prompts), 0, "as --custom-output-len"},
		{"sharegpt-output-len", string(dataset.ShareGPT), 0, "tokens in each answer (default: as recorded)"},
		{"timed-trace-chunk-hash-size", string(dataset.Trace), 0, "tokens for each of a row's hash_ids (default: 512, or 16 for Bailian); with any size but 512, timestamps default to seconds"},
	}
}

func shapeNames() []string { return []string{"random", "sonnet", "prefix-repetition"} }

func (f *dataFlags) register(flags *pflag.FlagSet, preset string) {
	f.FlagSet = flags
	f.StringVar(&f.dataset, "dataset", "", "a `NAME|FILE`, or a folder: "+dataNames()+"; - is standard input (default "+preset+"; with --agents, coding)")
	f.StringVar(&f.dataName, "dataset-name", "", "the data, by its name in vllm bench serve")
	f.StringVar(&f.dataPath, "dataset-path", "", "the `FILE` for --dataset-name, or the text for sonnet")
	f.StringVar(&f.dataDir, "data-dir", "", "where published data sets are kept (default: $ROUTER_DATA_DIR, or the user's cache)")
	f.IntVar(&f.selection.Rows, "num-prompts", 0, "rows to take (default: a whole file, or as many as suit generated data)")
	f.IntVar(&f.selection.Turns, "turns", 1, "turns of each conversation that has text")
	f.Uint64Var(&f.selection.Seed, "seed", 0, "of generated data, arrivals and agents")
	f.Int("input-len", 0, "tokens in each prompt of random or sonnet")
	f.Int("output-len", 0, "tokens in each answer, for any data")
	for _, flag := range lengthFlags() {
		f.Int(flag.name, flag.value, flag.kind+": "+flag.usage)
	}
	f.Func("random-range-ratio", "random: lengths vary by this `share`, up and down; or {\"input\": 0.3, \"output\": 0.5}", f.readSpread)
	f.Float64("timed-trace-sec-multiplier", 0, "trace: seconds in a unit of its timestamps (default: 0.001 for AIPerf and for Mooncake with blocks of 512, or 1)")
}

func (f *dataFlags) readSpread(value string) error {
	if share, err := strconv.ParseFloat(value, 64); err == nil {
		f.spread = dataset.Spread{Input: share, Output: share}
		return nil
	}
	var each struct{ Input, Output *float64 }
	if json.Unmarshal([]byte(value), &each) != nil || each.Input == nil || each.Output == nil {
		return errors.New(`want a number, or {"input": 0.3, "output": 0.5}`)
	}
	f.spread = dataset.Spread{Input: *each.Input, Output: *each.Output}
	return nil
}

func dataNames() string {
	return strings.Join(slices.Concat([]string{"mt-bench", "sharegpt-dummy", "mooncake", "azure"}, shapeNames(), dataset.WorkloadNames()), ", ")
}

func (f *dataFlags) length(name string) int {
	n, _ := f.GetInt(name)
	return n
}

// suit refuses the flags that cannot apply to a kind of data, and reads the output length that they set.
func (f *dataFlags) suit(data dataset.Source, kind string) error {
	applies := map[string]bool{
		"input-len": kind == "random" || kind == "sonnet", "random-range-ratio": kind == "random", "output-len": data.Format != dataset.Agents,
		"timed-trace-sec-multiplier": data.Timed && !data.Dated && (data.Format == dataset.Trace || data.Format == dataset.Prompts),
		"turns":                      data.Format.HasText() || f.selection.Turns == 1,
	}
	output := []string{"output-len"}
	for _, flag := range lengthFlags() {
		applies[flag.name] = flag.kind == kind
		if strings.HasSuffix(flag.name, "-output-len") {
			output = append(output, flag.name)
		}
	}
	applies["timed-trace-chunk-hash-size"] = data.Hashed
	for _, name := range slices.Sorted(maps.Keys(applies)) {
		if f.Changed(name) && !applies[name] {
			return cannotApply(name, data)
		}
	}
	switch output = slices.DeleteFunc(output, func(name string) bool { return !f.Changed(name) }); {
	case data.Format == dataset.Agents && !f.Changed("agents"):
		return fmt.Errorf("%s holds agents' conversations, which run in a closed loop: give --agents", data.Name)
	case len(output) > 1:
		return fmt.Errorf("--%s and --%s cannot be used together", output[0], output[1])
	case f.Changed("input-len") && f.Changed(kind+"-input-len"):
		return fmt.Errorf("--input-len and --%s-input-len cannot be used together", kind)
	case len(output) == 0 || output[0] == "custom-output-len" && f.length(output[0]) == ownLengths:
	case f.length(output[0]) < 1:
		return fmt.Errorf("--%s must be at least 1", output[0])
	case !slices.Contains(shapeNames(), kind):
		f.selection.Output = f.length(output[0])
	}
	return nil
}

func cannotApply(flag string, data dataset.Source) error {
	return fmt.Errorf("--%s cannot apply to %s (%s)", flag, data.Name, data.Format)
}
