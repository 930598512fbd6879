package quality

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/kvrouter/kvrouter/internal/dataset"
	"github.com/kvrouter/kvrouter/internal/replay"
	"github.com/kvrouter/kvrouter/internal/workload"
)

// prompt is one request, with its tokens.
type prompt struct {
	chat
	tokens []int
	text   string // its words, without the template
}

func messages(system, user string) json.RawMessage {
	list := []map[string]string{{"role": "system", "content": system}, {"role": "user", "content": user}}
	if system == "" {
		list = list[1:]
	}
	return encode(list)
}

// chatOf returns a row's first request, and names the parts of the row that it leaves out.
func chatOf(item dataset.Item) (c chat, unused []string) {
	unused = slices.Clone(item.Unused)
	if len(item.Turns) > 1 {
		unused = append(unused, "later turns")
	}
	if item.Answers != nil || item.Output > 0 || item.Outputs != nil {
		unused = append(unused, "the recorded answer or its length")
	}
	if item.Body == nil {
		return chat{Messages: messages(item.System, item.Turns[0])}, unused
	}
	body := maps.Clone(item.Body)
	c = chat{body["messages"], body["tools"], body["chat_template_kwargs"]}
	if !item.Chat() {
		c.Messages = messages("", item.Text())
	}
	for _, used := range []string{"messages", "prompt", "tools", "chat_template_kwargs"} {
		delete(body, used)
	}
	return c, slices.AppendSeq(unused, maps.Keys(body))
}

// whyUnfit says why a row's tokens cannot be forced, as in "3 rows have …". It is empty if they can.
func whyUnfit(item dataset.Item) string {
	var list []struct{ Content []struct{ Type string } }
	_ = json.Unmarshal(item.Body["messages"], &list) // content that is a string has no parts
	for _, message := range list {
		for _, part := range message.Content {
			if part.Type != "text" {
				return "media"
			}
		}
	}
	if !item.Chat() && strings.HasPrefix(string(item.Body["prompt"]), "[") {
		return "a list as their prompt"
	}
	return item.Skip
}

// readPrompts takes the first rows that can run and have at most longest tokens.
func (r *Result) readPrompts(ctx context.Context, baseline replica, source dataset.Source, wanted, longest int) (prompts []prompt, err error) {
	if !source.Format.HasText() {
		return nil, replay.UsageError(source.Name + " has lengths but no text, and quality needs real prompts: try --dataset mt-bench")
	}
	var omitted dataset.Omissions
	skipped, unused, seen := map[string]int{}, map[string]bool{}, map[string]bool{}
	for item, err := range source.Items {
		if err != nil {
			return nil, err
		}
		if reason := whyUnfit(item); reason != "" {
			skipped[reason]++
			continue
		}
		c, fields := chatOf(item)
		tokens, err := baseline.tokenize(ctx, c)
		switch key := string(encode(tokens)); {
		case err != nil:
			return nil, fmt.Errorf("%v: %w", item.Place, err)
		case len(tokens) > longest:
			skipped[fmt.Sprintf("over %d tokens", longest)]++
		case seen[key]: // a copy is no new evidence, and would narrow the intervals
			skipped["the same prompt as an earlier row"]++
		default:
			prompts, seen[key] = append(prompts, prompt{c, tokens, item.Text()}), true
			omitted.Add(item)
			for _, field := range fields {
				unused[field] = true
			}
		}
		if len(prompts) == wanted {
			break
		}
	}
	var reasons []string
	for _, reason := range slices.Sorted(maps.Keys(skipped)) {
		reasons = append(reasons, fmt.Sprintf("%d with %s", skipped[reason], reason))
	}
	if prompts == nil {
		return nil, replay.UsageError(fmt.Sprintf("no row of %s can be used: %s", source.Name, strings.Join(reasons, ", ")))
	}
	r.warn(reasons != nil, "rows_skipped", "rows were left out: %s", strings.Join(reasons, ", "))
	r.warn(omitted.Caveats() != nil, "rows_changed", "%s", strings.Join(omitted.Caveats(), "; "))
	r.warn(len(unused) > 0, "unused_fields", "these parts of the rows are not used: %q", slices.Sorted(maps.Keys(unused)))
	r.warn(source.OtherFiles != nil, "files_skipped", "these are no data files, and are left out: %q", source.OtherFiles)
	r.warn(len(prompts) < wanted, "few_rows", "%d prompts were asked for, but the data has %d", wanted, len(prompts))
	return prompts, nil
}

// filler is generated text with facts in it, which brings a question to a chosen length.
type filler struct {
	words []string
	facts []fact  // the first is the one that is asked for
	depth float64 // of that fact, from 0 to 1
}

func newFiller(seed uint64, tokens int, depth float64) filler {
	text := workload.Prose{Seed: seed}.Text(workload.Row{Prompt: tokens}, 0)
	return filler{strings.Fields(text), newFacts(rand.New(rand.NewPCG(seed, 0))), depth}
}

// text spreads the facts evenly over the first words.
func (f filler) text(words int) string {
	text := slices.Clone(f.words[:words])
	for i, fact := range f.facts {
		depth := f.depth + float64(i)/float64(len(f.facts))
		text = slices.Insert(text, int(float64(words)*(depth-float64(int(depth)))), "\n"+fact.String()+"\n")
	}
	return strings.Join(text, " ")
}

// pad puts as much of the filler before a question as fits in length tokens. If the question alone is longer, so is the prompt.
func (f filler) pad(ctx context.Context, baseline replica, question string, c chat, length int) (prompt, error) {
	for words := len(f.words); ; {
		c.Messages = messages("", f.text(words)+"\n\n"+question)
		tokens, err := baseline.tokenize(ctx, c)
		if err != nil || len(tokens) <= length || words == 0 {
			return prompt{chat: c, tokens: tokens}, err
		}
		words = words * length / len(tokens)
	}
}
