package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/kvrouter/kvrouter/internal/dataset"
	"github.com/kvrouter/kvrouter/internal/workload"
)

// defaultRows is how many prompts are generated, unless the user says.
const defaultRows = 1000

// dataChoice is the data that the flags name.
type dataChoice struct {
	name      string // of generated data; empty for a file
	path      string
	published *dataset.Published
	format    dataset.Format // that the file must have; empty for any
}

// openData is data that suits the flags. If it is to be generated, its Source has no items yet.
type openData struct {
	dataChoice
	dataset.Source
	file *dataset.File
}

func (d *openData) close() {
	if d.file != nil {
		_ = d.file.Close() // it was only read
	}
}

// choose reads which data the flags name. Without any, it is the preset.
func (f *dataFlags) choose(preset string) (c dataChoice, err error) {
	if f.Changed("dataset") && f.Changed("dataset-name") {
		return c, errors.New("--dataset and --dataset-name cannot be used together")
	}
	given := cmp.Or(f.dataset, f.dataName)
	if given == "" && f.dataPath == "" {
		if given = preset; f.Changed("agents") {
			given = workload.CodingName
		}
	}
	name, path := strings.ReplaceAll(strings.ToLower(given), "_", "-"), f.dataPath
	if name == "hf" && strings.HasSuffix(path, "/mt-bench") {
		name, path = "mt-bench", ""
	}
	format, needsFile := map[string]dataset.Format{
		"": "", "sharegpt": dataset.ShareGPT, "custom": dataset.Prompts, "spec-bench": dataset.Prompts, "burstgpt": dataset.Trace, "timed-trace": dataset.Trace,
	}[name]
	switch published, isPublished := dataset.Lookup(name); {
	case isPublished:
		c.published = &published
	case slices.Contains(shapeNames(), name) || slices.Contains(dataset.WorkloadNames(), name):
		c.name = name
	case needsFile && path == "" && format == dataset.ShareGPT:
		return c, errors.New("sharegpt needs its file in --dataset-path: the usual one is ShareGPT_V3_unfiltered_cleaned_split.json, from " +
			"https://huggingface.co/datasets/anon8231489123/ShareGPT_Vicuna_unfiltered. --dataset sharegpt-dummy fetches 500 short conversations in its format")
	case needsFile && path == "":
		return c, fmt.Errorf("%s needs its file in --dataset-path", given)
	case needsFile:
		c.format = format
	case f.dataset == "":
		return c, fmt.Errorf("--dataset-name %s is not supported: of Hugging Face's data sets there is philschmid/mt-bench, and others can be given as Parquet or JSON Lines", given)
	default:
		c.path = given
	}
	switch {
	case path != "" && !needsFile && name != "sonnet":
		return c, fmt.Errorf("--dataset-path cannot apply to %s: to run the file, give it to --dataset", given)
	case f.Changed("num-prompts") && f.selection.Rows < 1, f.selection.Turns < 1:
		return c, errors.New("--num-prompts and --turns must be at least 1")
	}
	c.path = cmp.Or(c.path, path)
	return c, nil
}

// open opens the data file, if there is one, and checks the flags against the data.
func (f *dataFlags) open(ctx context.Context, choice dataChoice) (_ *openData, err error) {
	data, kind := &openData{dataChoice: choice}, choice.name
	switch choice.name {
	case "":
		data.file, err = f.openFile(ctx, choice)
		if err != nil {
			return nil, err
		}
		data.Source, kind = data.file.Source, string(data.file.Format)
	case workload.CodingName:
		data.Source = dataset.Source{Name: choice.name, Format: dataset.Agents}
	default:
		data.Source = dataset.Source{Name: choice.name, Format: dataset.Generated, Timed: slices.Contains(workload.Names(), choice.name)}
	}
	if choice.format != "" && data.Format != choice.format {
		err = fmt.Errorf("%s has the format %q, not that of %s: give it to --dataset", data.Name, data.Format, cmp.Or(f.dataName, f.dataset))
	}
	if err = cmp.Or(err, f.suit(data.Source, kind)); err != nil {
		data.close()
		return nil, usageError(err)
	}
	return data, nil
}

func (f *dataFlags) openFile(ctx context.Context, choice dataChoice) (file *dataset.File, err error) {
	if choice.published != nil {
		choice.path, err = choice.published.Fetch(ctx, f.dataDir)
		if err != nil {
			return nil, err
		}
	}
	multiplier, _ := f.GetFloat64("timed-trace-sec-multiplier")
	trace := dataset.TraceOptions{BlockSize: f.length("timed-trace-chunk-hash-size"), Unit: time.Duration(multiplier * float64(time.Second))}
	if f.Changed("timed-trace-chunk-hash-size") && trace.BlockSize < 1 || f.Changed("timed-trace-sec-multiplier") && trace.Unit < 1 {
		return nil, usageError(errors.New("--timed-trace-chunk-hash-size and --timed-trace-sec-multiplier must be above 0"))
	}
	if file, err = dataset.Open(choice.path, trace); errors.Is(err, fs.ErrNotExist) {
		return nil, usageError(fmt.Errorf("%s is neither a file nor one of %s", choice.path, dataNames()))
	} else if err == nil && choice.published != nil {
		file.Name = choice.published.Name
	}
	return file, err
}

// source returns the file's rows, or generates rows for a model with the given context limit.
func (f *dataFlags) source(data *openData, limit int) (source dataset.Source, err error) {
	if data.file != nil {
		return data.Source, nil
	}
	name, rows := data.name, cmp.Or(f.selection.Rows, defaultRows)
	length := func(what string) int {
		if f.Changed(what) {
			return f.length(what)
		}
		return f.length(name + "-" + what)
	}
	shape := dataset.Shape{Prefixes: 1, Prefix: length("prefix-len"), Input: length("input-len"), Output: length("output-len")}
	switch name {
	case "random":
		shape.Spread = f.spread
	case "sonnet":
		shape.Input -= shape.Prefix
		if shape.Input < 1 {
			return source, fmt.Errorf("sonnet's input length includes its prefix of %d tokens: raise it, or lower --sonnet-prefix-len", shape.Prefix)
		}
	case "prefix-repetition":
		shape.Prefixes, shape.Input = length("num-prefixes"), length("suffix-len")
		if !f.Changed("prefix-repetition-num-prefixes") {
			shape.Prefixes = min(shape.Prefixes, rows)
		}
	default:
		return dataset.Workload(name, rows, limit, f.selection.Seed)
	}
	if source, err = shape.Generate(name, rows, f.selection.Seed); err == nil && data.path != "" {
		source.Name += " from " + data.path
		source.Corpus, err = dataset.ReadCorpus(data.path)
	}
	return source, err
}
