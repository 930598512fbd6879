package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// explainUnsupported says why a flag of vllm bench serve is missing here.
func explainUnsupported(err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return err
	}
	name := strings.ReplaceAll(unknown.GetSpecifiedName(), "_", "-")
	for reason, prefixes := range map[string][]string{
		"tokens are counted by the server, so leave it out": {"tokenizer", "trust-remote-code", "skip-tokenizer-init"},
		"give --request-rate a list, or use --find-rate":    {"ramp-up-"},
		"name one adapter with --model":                     {"lora-"},
		"router report --html draws saved runs":             {"plot-", "timeline-"},
		"send request fields with --extra-body":             {"use-beam-search", "logprobs"},
		"download the data as Parquet or JSON Lines, and give it to --dataset": {
			"hf-", "no-stream", "blazedit-", "bfcl-", "speed-bench-", "spec-bench-category", "timed-trace-label-",
		},
		"replay sends text to completion routes, and nothing else": {
			"random-mm-", "random-batch-size", "no-reranker", "asr-", "enable-multimodal-chat", "custom-ensure-", "profile", "probe-request-rate",
		},
	} {
		if slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
			return fmt.Errorf("--%s of vllm bench serve is not supported: %s", name, reason)
		}
	}
	return err
}

// wordLists are flags that take several words, as in --goodput ttft:500 tpot:50.
// The parser takes all but the first for arguments, so each use notes how many arguments came before it.
type wordLists struct{ uses []listUse }

type listUse struct {
	flag  string
	words []string
	after int
}

func (l *wordLists) add(flags *pflag.FlagSet, name, usage string) {
	flags.Func(name, usage, func(word string) error {
		l.uses = append(l.uses, listUse{name, []string{word}, flags.NArg()})
		return nil
	})
}

// adopt gives each argument to the list that came last before it.
func (l *wordLists) adopt(args []string) error {
	for i, use := range slices.Backward(l.uses) {
		l.uses[i].words, args = slices.Concat(use.words, args[use.after:]), args[:use.after]
	}
	if len(args) > 0 {
		return fmt.Errorf("unexpected argument %q: a data file goes after --dataset, and a switch is turned off as in --ignore-eos=false", args[0])
	}
	return nil
}

func (l *wordLists) words(flag string) (words []string) {
	for _, use := range l.uses {
		if use.flag == flag {
			words = append(words, use.words...)
		}
	}
	return words
}
