package replay

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/kvrouter/kvrouter/internal/sse"
	"github.com/kvrouter/kvrouter/internal/workload"
)

const tokenizeTimeout = time.Minute

// tokenize counts a prompt's tokens through /tokenize. Once the server has refused that, it is not asked again.
func (c *Client) tokenize(ctx context.Context, path, text string) (tokens int, ok bool) {
	if c.noTokenizer {
		return 0, false
	}
	var counted struct {
		Count int `json:"count"`
	}
	body, err := c.fetch(ctx, tokenizeTimeout, "/tokenize", marshal(promptFields(c.Model, path, text)))
	ok = err == nil && json.Unmarshal(body, &counted) == nil && counted.Count > 0
	c.noTokenizer = !ok
	return counted.Count, ok
}

// count is tokenize for any server: failing that route, it asks for one token and reads the usage.
func (c *Client) count(ctx context.Context, path, text string) (int, error) {
	if tokens, ok := c.tokenize(ctx, path, text); ok {
		return tokens, nil
	}
	fields := promptFields(c.Model, path, text)
	fields["max_tokens"] = marshal(1)
	body, err := c.fetch(ctx, tokenizeTimeout, path, marshal(fields))
	if err != nil {
		return 0, cmp.Or(c.explain(err), fmt.Errorf("measuring the tokenizer of %s: %w", c.URL, err))
	}
	if usage := sse.Parse(body).Usage; usage.Exact {
		return usage.PromptTokens, nil
	}
	return 0, errors.New("the server offers neither /tokenize nor usage, so prompts cannot be made to a length")
}

// ruler is how a server counts generated prose.
type ruler struct {
	scale    float64 // words for each token
	overhead int     // the chat template and special tokens
}

func (c *Client) ruler(ctx context.Context, path string) (ruler, error) {
	if r, ok := c.rulers[path]; ok {
		return r, nil
	}
	// The samples have a seed of their own, so that they warm no cache for the run.
	prose, words := workload.Prose{Seed: math.MaxUint64 / 3}, min(1500, cmp.Or(c.MaxModelLen, math.MaxInt)/2)
	short, err := c.count(ctx, path, "the")
	if err != nil {
		return ruler{}, err
	}
	long, err := c.count(ctx, path, prose.Text(workload.Row{Prompt: words}, 0))
	if err != nil {
		return ruler{}, err
	}
	if long <= short {
		return ruler{}, fmt.Errorf("the server counts %d tokens for one word and %d for %d, so prompts cannot be made to a length", short, long, words)
	}
	c.rulers[path] = ruler{float64(words-1) / float64(long-short), short - 1}
	return c.rulers[path], nil
}

// writer makes the text of a row that has lengths alone. Another seed gives other text.
type writer func(row workload.Row, index int, seed uint64) string

// writer returns one whose prompts, template included, have their row's length on this server.
func (c *Client) writer(ctx context.Context, path string, lines []string) (writer, error) {
	r, err := c.ruler(ctx, path)
	if err != nil {
		return nil, err
	}
	text := corpus{lines: lines, tokens: make([]int, len(lines))}
	for i, line := range lines {
		// Templates trim the prompt, so a word follows the line's end.
		tokens, err := c.count(ctx, path, line+"\nthe")
		if err != nil {
			return nil, err
		}
		text.tokens[i] = max(1, tokens-r.overhead-1)
	}
	return func(row workload.Row, index int, seed uint64) string {
		row.Prompt = max(1, row.Prompt-r.overhead)
		if lines != nil {
			return text.write(row, index, seed)
		}
		return workload.Prose{Seed: seed, Scale: r.scale}.Text(row, index)
	}, nil
}

// corpus writes prompts from lines whose lengths are known.
type corpus struct {
	lines  []string
	tokens []int
}

func (c corpus) write(row workload.Row, index int, seed uint64) string {
	var text strings.Builder
	done := 0
	fill := func(end int, random *rand.Rand) {
		for done < end {
			i := random.IntN(len(c.lines))
			line, tokens := []rune(c.lines[i]), min(c.tokens[i], end-done)
			text.WriteString(string(line[:max(1, len(line)*tokens/c.tokens[i])]) + "\n")
			done += tokens
		}
	}
	for _, id := range row.Blocks {
		fill(min(done+row.BlockSize, row.Prompt), rand.New(rand.NewPCG(seed, id)))
	}
	fill(row.Prompt, rand.New(rand.NewPCG(^seed, uint64(index))))
	return strings.TrimSpace(text.String())
}
