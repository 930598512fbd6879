package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kvrouter/kvrouter/internal/dataset"
	"github.com/kvrouter/kvrouter/internal/replay"
	"github.com/kvrouter/kvrouter/internal/workload"
)

const (
	// defaultRows is how many prompts are generated, unless the user says.
	defaultRows = 1000
	// searchStep is how long a search tries each rate, unless the user says.
	searchStep = 30 * time.Second
	// ownLengths, as --custom-output-len, leaves each row its own output length.
	ownLengths = -1
)

// dataChoice is the data that the flags name.
type dataChoice struct {
	name      string // of generated data; empty for a file
	path      string
	published *dataset.Published
	format    dataset.Format // that the file must have; empty for any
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
		{"timed-trace-chunk-hash-size", string(dataset.Trace), 512, "tokens for each of a row's hash_ids"},
	}
}

func shapeNames() []string { return []string{"random", "sonnet", "prefix-repetition"} }

func (f *replayFlags) addDataFlags() {
	o := &f.options
	f.StringVar(&f.dataset, "dataset", "", "a `NAME|FILE`: "+dataNames()+"; - is standard input (default random)")
	f.StringVar(&f.dataName, "dataset-name", "", "the data, by its name in vllm bench serve")
	f.StringVar(&f.dataPath, "dataset-path", "", "the `FILE` for --dataset-name, or the text for sonnet")
	f.StringVar(&f.dataDir, "data-dir", "", "where published data sets are kept (default: $ROUTER_DATA_DIR, or the user's cache)")
	f.IntVar(&o.Rows, "num-prompts", 0, "rows to send (default: a whole file, or 1000 if generated or ShareGPT)")
	f.BoolVar(&o.NoRepeat, "no-oversample", false, "stop at the end of the data, rather than repeat it")
	f.Bool("disable-shuffle", true, "send rows in the file's order, as replay always does")
	f.IntVar(&o.Turns, "turns", 1, "turns of each conversation, each on the model's real answer")
	f.Uint64Var(&o.Seed, "seed", 0, "of generated data and of arrivals")
	f.BoolVar(&o.RawPrompts, "skip-chat-template", false, "send prompts as they are, as text completions")
	f.Int("input-len", 0, "tokens in each prompt of random or sonnet")
	f.Int("output-len", 0, "tokens in each answer, for any data")
	for _, flag := range lengthFlags() {
		f.Int(flag.name, flag.value, flag.kind+": "+flag.usage)
	}
	f.Func("random-range-ratio", "random: lengths vary by this `share`, up and down; or {\"input\": 0.3, \"output\": 0.5}", f.readSpread)
	f.Float64("timed-trace-sec-multiplier", 0, "trace: seconds in a unit of its timestamps (default: 0.001 for Mooncake, or 1)")
}

func (f *replayFlags) readSpread(value string) error {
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
	return strings.Join(slices.Concat([]string{"mt-bench", "sharegpt-dummy", "mooncake", "azure"}, shapeNames(), workload.Names()), ", ")
}

func (p *replayPlan) chooseData() error {
	given := cmp.Or(p.dataset, p.dataName)
	if given == "" && p.dataPath == "" {
		given = "random"
	}
	name, path := strings.ReplaceAll(strings.ToLower(given), "_", "-"), p.dataPath
	if name == "hf" && strings.HasSuffix(path, "/mt-bench") {
		name, path = "mt-bench", ""
	}
	format, needsFile := map[string]dataset.Format{
		"": "", "sharegpt": dataset.ShareGPT, "custom": dataset.Prompts, "spec-bench": dataset.Prompts, "burstgpt": dataset.Trace, "timed-trace": dataset.Trace,
	}[name]
	switch published, isPublished := dataset.Lookup(name); {
	case isPublished:
		p.data.published = &published
	case slices.Contains(shapeNames(), name) || slices.Contains(workload.Names(), name):
		p.data.name = name
	case needsFile && path == "" && format == dataset.ShareGPT:
		return errors.New("sharegpt needs its file in --dataset-path: the usual one is ShareGPT_V3_unfiltered_cleaned_split.json, from " +
			"https://huggingface.co/datasets/anon8231489123/ShareGPT_Vicuna_unfiltered. --dataset sharegpt-dummy fetches 500 short conversations in its format")
	case needsFile && path == "":
		return fmt.Errorf("%s needs its file in --dataset-path", given)
	case needsFile:
		p.data.format = format
	case p.dataset == "":
		return fmt.Errorf("--dataset-name %s is not supported: of Hugging Face's data sets there is philschmid/mt-bench, and others can be given as JSON Lines", given)
	default:
		p.data.path = given
	}
	switch {
	case path != "" && !needsFile && name != "sonnet":
		return fmt.Errorf("--dataset-path cannot apply to %s: to run the file, give it to --dataset", given)
	case p.Lookup("disable-shuffle").Value.String() == "false":
		return errors.New("--disable-shuffle=false is not supported: rows go in the file's order")
	}
	p.data.path = cmp.Or(p.data.path, path)
	if p.data.name != "" {
		return p.suit(dataset.Source{Name: name, Format: dataset.Generated, Timed: slices.Contains(workload.Names(), name)}, name)
	}
	return nil
}

// openData opens the data file, if there is one, and checks the flags against it.
func (p *replayPlan) openData(ctx context.Context) (file *dataset.File, err error) {
	if p.data.name != "" {
		return nil, nil
	}
	if p.data.published != nil {
		if p.data.path, err = p.data.published.Fetch(ctx, p.dataDir); err != nil {
			return nil, err
		}
	}
	multiplier, _ := p.GetFloat64("timed-trace-sec-multiplier")
	trace := dataset.TraceOptions{BlockSize: p.length("timed-trace-chunk-hash-size"), Unit: time.Duration(multiplier * float64(time.Second))}
	if trace.BlockSize < 1 || p.Changed("timed-trace-sec-multiplier") && trace.Unit < 1 {
		return nil, usageError(errors.New("--timed-trace-chunk-hash-size and --timed-trace-sec-multiplier must be above 0"))
	}
	if file, err = dataset.Open(p.data.path, trace); errors.Is(err, fs.ErrNotExist) {
		return nil, usageError(fmt.Errorf("%s is neither a file nor one of %s", p.data.path, dataNames()))
	} else if err != nil {
		return nil, err
	}
	if p.data.published != nil {
		file.Name = p.data.published.Name
	}
	if p.data.format != "" && file.Format != p.data.format {
		err = fmt.Errorf("%s has the format %q, not that of %s: give it to --dataset", file.Name, file.Format, cmp.Or(p.dataName, p.dataset))
	}
	if err = cmp.Or(err, p.suit(file.Source, string(file.Format))); err != nil {
		return nil, usageError(errors.Join(err, file.Close()))
	}
	return file, nil
}

func (f *replayFlags) length(name string) int {
	n, _ := f.GetInt(name)
	return n
}

// suit refuses the flags that cannot apply to a kind of data, and sets the defaults that depend on it.
func (p *replayPlan) suit(data dataset.Source, kind string) error {
	applies := map[string]bool{
		"input-len": kind == "random" || kind == "sonnet", "random-range-ratio": kind == "random",
		"timed-trace-sec-multiplier": data.Format == dataset.Trace && !data.Dated, "turns": data.Format.HasText() || p.options.Turns == 1,
		"speed": data.Timed, "self-timed": data.Timed,
	}
	output := []string{"output-len"}
	for _, flag := range lengthFlags() {
		if applies[flag.name] = flag.kind == kind; strings.HasSuffix(flag.name, "-output-len") {
			output = append(output, flag.name)
		}
	}
	applies["timed-trace-chunk-hash-size"] = data.Hashed
	for _, name := range slices.Sorted(maps.Keys(applies)) {
		if p.Changed(name) && !applies[name] {
			return fmt.Errorf("--%s cannot apply to %s (%s)", name, data.Name, data.Format)
		}
	}
	o := &p.options
	switch output = slices.DeleteFunc(output, func(name string) bool { return !p.Changed(name) }); {
	case len(output) > 1:
		return fmt.Errorf("--%s and --%s cannot be used together", output[0], output[1])
	case p.Changed("input-len") && p.Changed(kind+"-input-len"):
		return fmt.Errorf("--input-len and --%s-input-len cannot be used together", kind)
	case len(output) == 0 || output[0] == "custom-output-len" && p.length(output[0]) == ownLengths:
	case p.length(output[0]) < 1:
		return fmt.Errorf("--%s must be at least 1", output[0])
	case !slices.Contains(shapeNames(), kind):
		o.OutputTokens = p.length(output[0])
	}
	if !p.Changed("ignore-eos") {
		o.IgnoreEOS = !data.Format.HasText()
	}
	if o.Path == "" && !o.RawPrompts && (p.templateArgs != "" || slices.Contains(workload.Names(), kind)) {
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

// source returns the file's rows, or generates rows for a model with the given context limit.
func (p *replayPlan) source(file *dataset.File, limit int) (source dataset.Source, err error) {
	if file != nil {
		return file.Source, nil
	}
	name, rows := p.data.name, cmp.Or(p.options.Rows, defaultRows)
	length := func(what string) int {
		if p.Changed(what) {
			return p.length(what)
		}
		return p.length(name + "-" + what)
	}
	shape := dataset.Shape{Prefixes: 1, Prefix: length("prefix-len"), Input: length("input-len"), Output: length("output-len")}
	switch name {
	case "random":
		shape.Spread = p.spread
	case "sonnet":
		if shape.Input -= shape.Prefix; shape.Input < 1 {
			return source, fmt.Errorf("sonnet's input length includes its prefix of %d tokens: raise it, or lower --sonnet-prefix-len", shape.Prefix)
		}
	case "prefix-repetition":
		shape.Prefixes, shape.Input = length("num-prefixes"), length("suffix-len")
		if !p.Changed("prefix-repetition-num-prefixes") {
			shape.Prefixes = min(shape.Prefixes, rows)
		}
	default:
		return dataset.Workload(name, rows, limit, p.options.Seed)
	}
	if source, err = shape.Generate(name, rows, p.options.Seed); err == nil && p.data.path != "" {
		source.Name += " from " + p.data.path
		source.Corpus, err = dataset.ReadCorpus(p.data.path)
	}
	return source, err
}
