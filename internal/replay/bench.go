package replay

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/kvrouter/kvrouter/internal/dataset"
	"github.com/kvrouter/kvrouter/internal/metrics"
	"github.com/kvrouter/kvrouter/internal/workload"
)

// shareGPTRows is how many conversations are used by default: each is held in memory, and measured by the server.
const shareGPTRows = 1000

// Options say what is sent and what is kept. The zero value sends each row once, to a cold cache.
type Options struct {
	Rows     int  // how many to send; if there are fewer, they repeat
	NoRepeat bool // stop at the end of the data instead
	Turns    int  // at most this many of each conversation, each on the model's real answer; 0 means 1

	ClosedLoop bool // join the rows into conversations, for loads that have Agents

	Path         string // empty: chat for prompts and conversations, text completions for the rest
	RawPrompts   bool   // prompts are meant to go without a chat template
	OutputTokens int    // replaces every row's own
	IgnoreEOS    bool
	Extra        Fields // added to every request
	RequestID    string // the start of each X-Request-Id; empty for none

	Seed      uint64
	Warmups   int  // requests sent, and not measured, before the first run
	WarmCache bool // send no cache_salt
	Timeout   time.Duration

	Goodput     Objectives
	Percentiles []float64 // beside the median; nil means the 99th
	Detailed    bool      // keep every request in the Result

	Metrics *metrics.Metrics // if not nil, it gets every request but the warm-ups
}

// Bench is a data set that has been checked against a server.
type Bench struct {
	Data Data

	client        *Client
	source        dataset.Source
	options       Options
	path          string
	write         writer
	chosen        []row                   // ShareGPT's rows, which the server's tokenizer selects; nil for data that is streamed
	conversations []workload.Conversation // of a closed loop
	warnings      []Warning
	warmed        bool
}

// Data describes the rows that a run sends.
type Data struct {
	Name     string         `json:"name"`
	Format   dataset.Format `json:"format"`
	Total    int            `json:"rows"`      // in the data set
	Rows     int            `json:"rows_used"` // each counted once
	Requests int            `json:"requests"`  // that those rows make
	Skipped  int            `json:"rows_skipped"`
	Unused   []string       `json:"unused_fields,omitempty"`

	input, output distribution
	span          time.Duration
	duplicates    map[int]bool // the places of rows whose prompt came before
}

type row struct {
	dataset.Item
	answerTokens []int
}

func isChat(path string) bool { return strings.HasSuffix(path, "/chat/completions") }

// Prepare reads all the data once, so that a broken row stops a benchmark before it starts.
func Prepare(ctx context.Context, client *Client, source dataset.Source, options Options) (*Bench, error) {
	options.Turns, options.Timeout = max(1, options.Turns), cmp.Or(options.Timeout, time.Hour)
	if options.Percentiles == nil {
		options.Percentiles = []float64{99}
	}
	b := &Bench{client: client, source: source, options: options, path: cmp.Or(options.Path, TextPath)}
	b.Data = Data{Name: source.Name, Format: source.Format, duplicates: map[int]bool{}}
	if options.Path == "" && !options.RawPrompts && (source.Format == dataset.Prompts || options.Turns > 1) {
		b.path = ChatPath
	}
	if strings.ContainsFunc(options.RequestID+options.Path, func(c rune) bool { return c <= ' ' || c > '~' }) {
		return nil, UsageError("--endpoint and --request-id-prefix must be ASCII without spaces")
	}
	if options.Turns > 1 && !isChat(b.path) {
		return nil, UsageError("--turns needs the chat endpoint")
	}
	survey := b.survey
	if options.ClosedLoop {
		survey = b.gatherConversations
	}
	err := survey(ctx)
	if err == nil && !source.Format.HasText() {
		b.write, err = client.writer(ctx, b.path, source.Corpus)
	}
	return b, err
}

// UsageError is a request that cannot apply to the data.
type UsageError string

func (e UsageError) Error() string { return string(e) }

func (b *Bench) survey(ctx context.Context) error {
	d, skipped, seen := &b.Data, map[string]int{}, map[uint64]bool{}
	var omitted dataset.Omissions
	var renamed, untemplated, elsewhere int
	wanted, route := b.options.Rows, b.path
	if d.Format == dataset.ShareGPT {
		wanted = cmp.Or(wanted, shareGPTRows)
	}
	for item, err := range b.source.Items {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		d.Total++
		if d.Rows == wanted && wanted > 0 {
			continue
		}
		r := b.admit(ctx, item)
		switch {
		case r.Skip != "":
			skipped[r.Skip]++
			continue
		case r.Body != nil && b.options.Path != "" && b.pathOf(item) != b.path:
			return UsageError(fmt.Sprintf("%v: this request is not for %s: leave out --endpoint and --backend", item.Place, b.path))
		case (r.Model != "" || r.Body["model"] != nil) && !b.client.modelGiven && !b.keepsModel(item):
			renamed++
		case d.Format == dataset.ShareGPT:
			b.chosen = append(b.chosen, r)
		case r.Turns != nil && !isChat(b.path) && !b.options.RawPrompts:
			untemplated++
		}
		if path := b.pathOf(item); path != b.path {
			route, elsewhere = path, elsewhere+1
		}
		d.add(r, b.options, seen)
		omitted.Add(item)
	}
	if elsewhere == d.Rows { // whole requests choose their own route
		b.path = route
	}
	for _, reason := range slices.Sorted(maps.Keys(skipped)) {
		d.Skipped += skipped[reason]
		b.warn(true, "rows_skipped", "skipped %d rows with %s", skipped[reason], reason)
	}
	switch {
	case d.Rows == 0 && d.Skipped > 0:
		return fmt.Errorf("%s has no row that can run: %s", d.Name, b.warnings[0].Message)
	case d.Rows == 0:
		return fmt.Errorf("%s has no rows", d.Name)
	case b.options.Turns > 1 && d.Requests == d.Rows:
		return UsageError(fmt.Sprintf("--turns cannot apply: no row of %s has a second turn", d.Name))
	}
	d.Unused = omitted.Unused
	for _, caveat := range omitted.Caveats() {
		b.warn(true, "rows_changed", "%s", caveat)
	}
	b.warn(b.source.OtherFiles != nil, "files_skipped", "these are no data files, and are left out: %q", b.source.OtherFiles)
	b.warn(renamed > 0, "model_replaced", "%d rows name a model that the server lacks, and go to %q", renamed, b.client.Model)
	b.warn(untemplated > 0, "no_chat_template", "prompts go to %s without a chat template: use --backend openai-chat, or confirm with --skip-chat-template", b.path)
	b.warn(b.chosen != nil && b.client.noTokenizer, "estimated_lengths", "the server has no /tokenize, so rows were chosen and answers sized at 4 bytes a token")
	return nil
}

func (b *Bench) warn(when bool, code, format string, args ...any) {
	b.warnings = warn(b.warnings, when, code, format, args...)
}

// admit decides whether a row can run on this server. ShareGPT's limits are those of vllm bench serve.
func (b *Bench) admit(ctx context.Context, item dataset.Item) row {
	r, limit := row{Item: item}, b.client.MaxModelLen
	if r.Skip == "" && limit > 0 && r.Prompt > 0 && r.Prompt+r.outputLength(0, b.options) > limit {
		r.Skip = fmt.Sprintf("more tokens than the model's limit of %d", limit)
	}
	if r.Answers == nil {
		return r
	}
	tokens := func(text string) int {
		if n, ok := b.client.tokenize(ctx, TextPath, text); ok {
			return n
		}
		return dataset.Estimate(len(text))
	}
	for _, answer := range r.Answers[:min(len(r.Answers), b.options.Turns)] {
		r.answerTokens = append(r.answerTokens, tokens(answer))
	}
	input, output := tokens(r.Turns[0]), r.outputLength(0, b.options)
	if input < 4 || input > 1024 || input+output > 2048 || output < 4 && b.options.OutputTokens == 0 {
		r.Skip = "a prompt outside 4 to 1,024 tokens, an answer under 4 or a total over 2,048"
	}
	return r
}

func (d *Data) add(r row, o Options, seen map[uint64]bool) {
	text := r.Text()
	if hash := xxh3.HashString(text); text != "" && seen[hash] {
		d.duplicates[d.Rows] = true
	} else {
		seen[hash] = true
	}
	d.Rows++
	d.Requests += max(1, min(o.Turns, len(r.Turns)))
	d.span = r.Arrival
	d.input.add(float64(cmp.Or(r.Prompt, dataset.Estimate(len(text)))))
	if output := r.outputLength(0, o); output > 0 {
		d.output.add(float64(output))
	}
}

// rows reads, once, the rows that the survey counted.
func (b *Bench) rows(ctx context.Context) iter.Seq2[row, error] {
	return func(yield func(row, error) bool) {
		for _, r := range b.chosen {
			if !yield(r, nil) {
				return
			}
		}
		if b.chosen != nil {
			return
		}
		left := b.Data.Rows
		for item, err := range b.source.Items {
			if r := b.admit(ctx, item); err != nil || r.Skip == "" {
				if left--; !yield(r, err) || left == 0 {
					return
				}
			}
		}
		yield(row{}, fmt.Errorf("%s changed during the run", b.Data.Name))
	}
}
