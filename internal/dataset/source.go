package dataset

import (
	"bufio"
	"errors"
	"fmt"
	"iter"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/kvrouter/kvrouter/internal/workload"
)

// Source is a data set that can be read any number of times.
type Source struct {
	Name   string
	Format Format
	Timed  bool     // rows have arrival times
	Dated  bool     // those are dates, not numbers
	Hashed bool     // rows name their blocks
	Corpus []string // lines of text from which to write prompts; nil means generated prose

	OtherFiles []string // of a folder: what it holds beside data

	// Items starts over each time, and ends after an error. Timed rows come in order of arrival, the first at zero.
	Items iter.Seq2[Item, error]
}

// FromRows makes a timed Source of generated rows.
func FromRows(name string, rows []workload.Row) Source {
	return Source{Name: name, Format: Generated, Timed: true, Items: func(yield func(Item, error) bool) {
		for _, row := range rows {
			row.Arrival -= rows[0].Arrival
			if !yield(Item{Row: row}, nil) {
				return
			}
		}
	}}
}

// WorkloadNames lists what Workload generates.
func WorkloadNames() []string { return append(workload.Names(), workload.CodingName) }

// Workload generates one of the planner's workloads, within a context limit if that is not zero.
func Workload(name string, requests, limit int, seed uint64) (Source, error) {
	if name == workload.CodingName {
		all, err := workload.Coding(seed, limit)
		return Source{Name: name, Format: Agents, Items: func(yield func(Item, error) bool) {
			for _, c := range all {
				if !yield(Item{Conversation: c}, nil) {
					return
				}
			}
		}}, err
	}
	options := workload.Options{Seed: seed, Requests: requests}
	rows, err := workload.Generate(name, options)
	if limit > 0 && slices.ContainsFunc(rows, func(r workload.Row) bool { return r.Prompt+r.Output > limit }) {
		options.MaxContext = limit
		rows, err = workload.Generate(name, options)
	}
	return FromRows(name, rows), err
}

// Shape describes prompts made of a shared prefix and a part of their own. Lengths are in tokens.
type Shape struct {
	Prefixes, Prefix int // how many different prefixes there are, and their length
	Input, Output    int
	Spread           Spread
}

// Spread is the share by which each length varies, uniformly, up and down.
type Spread struct{ Input, Output float64 }

// Generate makes n rows. The prefixes are used equally often, in random order.
func (s Shape) Generate(name string, n int, seed uint64) (Source, error) {
	switch {
	case s.Prefix < 0 || s.Input < 1 || s.Output < 1 || max(s.Prefix, s.Input, s.Output) > maxTokens:
		return Source{}, fmt.Errorf("%s: a prefix of %d, %d more tokens in and %d out: the last two must be from 1 to %d, and the prefix at least 0",
			name, s.Prefix, s.Input, s.Output, maxTokens)
	case !(min(s.Spread.Input, s.Spread.Output) >= 0 && max(s.Spread.Input, s.Spread.Output) < 1):
		return Source{}, fmt.Errorf("%s: the range ratio must be at least 0 and below 1", name)
	case s.Prefix > 0 && (s.Prefixes < 1 || s.Prefixes > n):
		return Source{}, fmt.Errorf("%s: %d prompts can have 1 to %[2]d prefixes, not %d", name, n, s.Prefixes)
	}
	return Source{Name: name, Format: Generated, Items: func(yield func(Item, error) bool) {
		random := rand.New(rand.NewPCG(seed, 0))
		vary := func(n int, spread float64) int {
			low, high := int(float64(n)*(1-spread)), int(math.Ceil(float64(n)*(1+spread)))
			return max(1, low+random.IntN(high-low+1))
		}
		var order []int
		for i := range n {
			row := workload.Row{Prompt: s.Prefix + vary(s.Input, s.Spread.Input), Output: vary(s.Output, s.Spread.Output)}
			if s.Prefix > 0 {
				if i%s.Prefixes == 0 {
					order = random.Perm(s.Prefixes)
				}
				row.Blocks, row.BlockSize = []uint64{uint64(order[i%s.Prefixes])}, s.Prefix
			}
			if !yield(Item{Row: row}, nil) {
				return
			}
		}
	}}, nil
}

// ReadCorpus reads the lines of a text file that are not blank.
func ReadCorpus(path string) ([]string, error) {
	const maxLines = 10_000 // each is measured with the server's tokenizer
	file, err := openRereadable(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	r, err := text(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	var lines []string
	scanner := bufio.NewScanner(r)
	for number := 1; scanner.Scan() && len(lines) <= maxLines; number++ {
		if !utf8.Valid(scanner.Bytes()) {
			return nil, fmt.Errorf("%s, line %d: %w", path, number, errEncoding)
		}
		if line := strings.TrimSpace(scanner.Text()); line != "" {
			lines = append(lines, line)
		}
	}
	if err = scanner.Err(); errors.Is(err, bufio.ErrTooLong) || err == nil && (len(lines) < 2 || len(lines) > maxLines) {
		err = fmt.Errorf("the text must have 2 to %d lines, each under 64 KiB", maxLines)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return lines, nil
}
