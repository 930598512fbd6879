package main

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kvrouter/kvrouter/internal/agents"
	"github.com/kvrouter/kvrouter/internal/replay"
)

// replayFlags holds replay's command line.
type replayFlags struct {
	dataFlags
	lists wordLists

	server                   replay.Server
	host, backend            string
	port, wait               int
	model, servedModel       string
	options                  replay.Options
	extraBody, templateArgs  string
	rates, speeds            []float64
	concurrencies, agents    []int
	burstiness, attainment   float64
	duration, maxPause       time.Duration
	selfTimed, notTimed      bool
	findRate, quiet          bool
	metrics                  []string
	label, resultJSON        string
	resultDir, resultName    string
	saveResult, appendResult bool
}

// samplingFlags become the request fields of the same names.
func samplingFlags() []string {
	return []string{"temperature", "top-p", "top-k", "min-p", "frequency-penalty", "presence-penalty", "repetition-penalty"}
}

func newReplayFlags(command *cobra.Command) *replayFlags {
	f := &replayFlags{dataFlags: dataFlags{FlagSet: command.Flags()}}
	f.SortFlags = false
	f.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		if name = strings.ReplaceAll(name, "_", "-"); name == "base-url" {
			name = "url"
		}
		return pflag.NormalizedName(name)
	})
	command.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return usageError(explainUnsupported(err)) })
	o := &f.options

	f.StringVar(&f.server.URL, "url", "", "the server's `URL`; --base-url is the same")
	f.StringVar(&f.host, "host", "127.0.0.1", "the server's host, without --url")
	f.IntVar(&f.port, "port", 8000, "the server's port, without --url")
	f.StringVar(&f.model, "model", "", "the model (default: the first that the server lists)")
	f.StringVar(&f.servedModel, "served-model-name", "", "the model's name in requests, if it is not --model")
	f.StringVar(&f.server.APIKey, "api-key", "", "the API key (default: $OPENAI_API_KEY)")
	f.lists.add(f.FlagSet, "header", "headers for each request, as `NAME=VALUE`")
	f.StringVar(&f.backend, "backend", "", "openai for text completions, or openai-chat (default: what suits the data)")
	f.StringVar(&o.Path, "endpoint", "", "the route, such as /v1/chat/completions")
	f.server.TLS = new(tls.Config)
	f.BoolVar(&f.server.TLS.InsecureSkipVerify, "insecure", false, "accept any TLS certificate")
	f.IntVar(&f.wait, "ready-check-timeout-sec", 0, "wait this long for the server to start")

	f.register(f.FlagSet, "random")
	f.BoolVar(&o.NoRepeat, "no-oversample", false, "stop at the end of the data, rather than repeat it")
	f.Bool("disable-shuffle", true, "send rows in the file's order, as replay always does")
	f.BoolVar(&o.RawPrompts, "skip-chat-template", false, "send prompts as they are, as text completions")

	f.Float64SliceVar(&f.rates, "request-rate", nil, "requests a second, or inf; a `list` sweeps")
	f.Float64Var(&f.burstiness, "burstiness", 1, "of --request-rate: 1 is Poisson, less is burstier, inf is even")
	f.IntSliceVar(&f.concurrencies, "max-concurrency", nil, "conversations at once; a `list` sweeps")
	f.Float64SliceVar(&f.speeds, "speed", nil, "keep the data's own timing, this many times as fast; a `list` sweeps")
	f.BoolVar(&f.selfTimed, "self-timed", false, "keep the data's own timing (default for trace files)")
	f.BoolVar(&f.notTimed, "no-self-timed", false, "send a trace as fast as the other limits allow")
	f.DurationVar(&f.duration, "duration", 0, "let no request fall due after this long; without --num-prompts, data repeats until then")
	f.IntSliceVar(&f.agents, "agents", nil, "run a closed loop of this many agents, for 20m or --duration; a `list` sweeps")
	f.DurationVar(&f.maxPause, "max-pause", agents.DefaultMaxPause, "cut an agent's longer pauses to this")
	f.IntVar(&o.Warmups, "num-warmups", 0, "requests to send first, and not measure")
	f.BoolVar(&o.WarmCache, "warm-cache", false, "send no cache_salt, so that earlier traffic can hit")
	f.DurationVar(&o.Timeout, "request-timeout", time.Hour, "fail a request that takes longer")
	f.lists.add(f.FlagSet, "goodput", "objectives as `NAME:MS`, for ttft, tpot and e2el")
	f.Float64Var(&f.attainment, "attainment", 0.9, "the share of requests that must meet --goodput; if given, a miss exits with 3")
	f.BoolVar(&f.findRate, "find-rate", false, "search for the highest rate that meets --goodput")

	f.BoolVar(&o.IgnoreEOS, "ignore-eos", false, "make every answer as long as asked (default for data without text)")
	for _, name := range samplingFlags() {
		f.Float64(name, 0, "sampling parameter (default: the server's)")
	}
	f.StringVar(&f.extraBody, "extra-body", "", "a `JSON` object of fields to add to each request")
	f.StringVar(&f.templateArgs, "chat-template-kwargs", "", "a `JSON` object of arguments for the chat template")
	f.StringVar(&o.RequestID, "request-id-prefix", "", "send X-Request-Id headers that start with this")

	f.StringVar(&f.resultJSON, "result-json", "", resultJSONUsage)
	f.BoolVar(&o.Detailed, "save-detailed", false, "add every request to the saved result")
	f.BoolVar(&f.saveResult, "save-result", false, "save the result under the name that vllm bench serve would use")
	f.BoolVar(&f.appendResult, "append-result", false, "as --save-result, but add a line to the file")
	f.StringVar(&f.resultDir, "result-dir", "", "the folder for --save-result")
	f.StringVar(&f.resultName, "result-filename", "", "the name for --save-result")
	f.StringVar(&f.label, "label", "", "the run's name in its result")
	f.lists.add(f.FlagSet, "metadata", "`KEY=VALUE` pairs to save with the result")
	f.StringSliceVar(&f.metrics, "percentile-metrics", []string{"ttft", "tpot", "itl"}, "the latencies to print; e2el is the fourth")
	f.Float64SliceVar(&o.Percentiles, "metric-percentiles", nil, "a `list` of percentiles to print and save (default 99)")
	f.BoolVar(&f.quiet, "disable-tqdm", false, "show no progress bar")
	refuseRepeats(f.FlagSet, "header", "goodput", "metadata")
	return f
}

// plan checks all that can be checked without the data or the server.
func (f *replayFlags) plan(args []string) (*replayPlan, error) {
	p := &replayPlan{replayFlags: f, metadata: map[string]string{}}
	for _, step := range []func() error{func() error { return f.lists.adopt(args) }, f.checkRanges, f.checkPairs, p.readLists, f.readTarget, f.readFields} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	var err error
	p.data, err = f.choose("random")
	if err != nil {
		return nil, err
	}
	if (f.saveResult || f.appendResult) && f.resultDir != "" {
		return p, os.MkdirAll(f.resultDir, 0o777)
	}
	return p, nil
}

func (p *replayPlan) readLists() error {
	goodput := &p.options.Goodput
	for _, word := range p.lists.words("goodput") {
		for objective := range strings.SplitSeq(word, ",") {
			name, value, _ := strings.Cut(objective, ":")
			bound := map[string]*time.Duration{"ttft": &goodput.TTFT, "tpot": &goodput.TPOT, "e2el": &goodput.E2EL}[name]
			d, err := time.ParseDuration(value + "ms")
			if bound == nil || err != nil || d <= 0 {
				return fmt.Errorf("--goodput %q: want ttft, tpot or e2el, a colon and milliseconds, as in ttft:500", objective)
			}
			if *bound != 0 {
				return fmt.Errorf("--goodput gives %s twice", name)
			}
			*bound = d
		}
	}
	p.server.Header = http.Header{}
	for name, set := range map[string]func(key, value string){"header": p.server.Header.Add, "metadata": func(key, value string) { p.metadata[key] = value }} {
		for _, word := range p.lists.words(name) {
			key, value, ok := strings.Cut(word, "=")
			if !ok || key == "" {
				return fmt.Errorf("--%s takes pairs such as NAME=VALUE", name)
			}
			set(strings.TrimSpace(key), strings.TrimSpace(value))
		}
	}
	return nil
}

func (f *replayFlags) readTarget() error {
	s, o := &f.server, &f.options
	s.URL = cmp.Or(s.URL, net.JoinHostPort(f.host, strconv.Itoa(f.port)))
	s.Model, s.APIKey, s.Wait = cmp.Or(f.servedModel, f.model), cmp.Or(s.APIKey, os.Getenv("OPENAI_API_KEY")), time.Duration(f.wait)*time.Second
	route, known := map[string]string{"": "", "openai": replay.TextPath, "vllm": replay.TextPath, "openai-chat": replay.ChatPath}[f.backend]
	if !known {
		return fmt.Errorf("--backend %s is not supported: choose openai or openai-chat", f.backend)
	}
	for _, path := range []string{replay.ChatPath, replay.TextPath} {
		if o.Path == "" && strings.HasSuffix(s.URL, path) {
			o.Path = path
		}
	}
	switch o.Path = cmp.Or(o.Path, route); {
	case o.Path != "" && (o.Path[0] != '/' || !strings.HasSuffix(o.Path, "/completions")):
		return fmt.Errorf("--endpoint %s is not supported: choose %s or %s", o.Path, replay.ChatPath, replay.TextPath)
	case route != "" && strings.HasSuffix(o.Path, "/chat/completions") != (route == replay.ChatPath):
		return fmt.Errorf("--backend %s does not go with the endpoint %s", f.backend, o.Path)
	}
	_, err := replay.ParseURL(s.URL)
	return err
}

func (f *replayFlags) readFields() error {
	extra := replay.Fields{}
	for _, name := range samplingFlags() {
		if value := json.RawMessage(f.Lookup(name).Value.String()); !json.Valid(value) {
			return fmt.Errorf("--%s must be a finite number", name)
		} else if f.Changed(name) {
			extra[strings.ReplaceAll(name, "-", "_")] = value
		}
	}
	if f.templateArgs != "" {
		extra["chat_template_kwargs"] = json.RawMessage(f.templateArgs)
		if json.Unmarshal([]byte(f.templateArgs), &replay.Fields{}) != nil {
			return errors.New("--chat-template-kwargs must be a JSON object")
		}
	}
	if f.Changed("ignore-eos") {
		extra["ignore_eos"] = strconv.AppendBool(nil, f.options.IgnoreEOS) // also over a whole request's own
	}
	var body replay.Fields
	if f.extraBody != "" && (json.Unmarshal([]byte(f.extraBody), &body) != nil || body == nil) {
		return errors.New("--extra-body must be a JSON object")
	}
	for name, value := range body {
		if extra[name] != nil && !bytes.Equal(extra[name], value) {
			return fmt.Errorf("--extra-body and --%s both set %q", strings.ReplaceAll(name, "_", "-"), name)
		}
		extra[name] = value
	}
	for _, name := range []string{"model", "prompt", "messages", "max_tokens", "max_completion_tokens", "stream", "stream_options"} {
		if extra[name] != nil {
			return fmt.Errorf("--extra-body cannot set %q, which replay sets itself", name)
		}
	}
	f.options.Extra = extra
	return nil
}
