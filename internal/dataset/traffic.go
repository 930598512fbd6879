package dataset

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/kvrouter/kvrouter/internal/workload"
)

// Selection says which rows to load, and how. The zero value takes each row's first turn.
type Selection struct {
	Rows   int      // the first so many that can run; 0 for all
	Turns  int      // of each row with text; 0 means 1
	Output int      // replaces every row's own length
	Models []string // if any, only the rows of these
	Seed   uint64   // of the arrivals that rows without any are given
}

// Traffic is a data set in memory, as lengths without text. It has either rows or conversations.
type Traffic struct {
	Rows           []workload.Row // in order of arrival
	Conversations  []workload.Conversation
	Total, Skipped int      // rows that were read, and those of them that cannot run
	Unused         []string // fields
	Notes          []string // all else that was left out or estimated, in sentences
}

func (t *Traffic) note(when bool, format string, args ...any) {
	if when {
		t.Notes = append(t.Notes, fmt.Sprintf(format, args...))
	}
}

// Load reads the data into memory. Rows that have no times arrive at random, one a second on average.
func (s Source) Load(choice Selection) (t Traffic, err error) {
	var omitted Omissions
	var arrival time.Duration
	skipped, used, random := map[string]int{}, 0, rand.New(rand.NewPCG(choice.Seed, 0))
	for item, err := range s.Items {
		t.Total++
		if err != nil {
			return t, err
		}
		if item.Skip == "" && choice.Models != nil && !slices.Contains(choice.Models, item.Model) {
			item.Skip = fmt.Sprintf("the model %.80q", item.Model)
		}
		if item.Skip != "" {
			skipped[item.Skip]++
			t.Skipped++
			continue
		}
		if !s.Timed {
			item.Arrival, arrival = arrival, arrival+time.Duration(random.ExpFloat64()*float64(time.Second))
		}
		if item.content().incomplete {
			item.Caveats = append(item.Caveats, partLeftOut)
		}
		omitted.Add(item)
		t.add(item, choice)
		if used++; used == choice.Rows {
			break
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(skipped)) {
		t.note(true, "skipped %d rows with %s", skipped[reason], reason)
	}
	if used == 0 {
		return t, fmt.Errorf("%s has no row that can run: %s", s.Name, cmp.Or(strings.Join(t.Notes, "; "), "it is empty"))
	}
	t.Unused, t.Notes = omitted.Unused, append(t.Notes, omitted.Caveats()...)
	t.note(used < choice.Rows, "the data set has only %d rows", used)
	t.note(choice.Turns > 1 && len(t.Rows) == used, "no row has a second turn")
	t.note(s.OtherFiles != nil, "these are no data files, and are left out: %q", s.OtherFiles)
	t.note(s.Format.HasText(), "lengths are estimated at %d bytes a token", bytesPerToken)
	slices.SortStableFunc(t.Rows, func(a, b workload.Row) int { return cmp.Compare(a.Arrival, b.Arrival) })
	workload.MarkShared(t.Conversations)
	return t, nil
}

func (t *Traffic) add(item Item, choice Selection) {
	switch {
	case item.Conversation != nil:
		t.Conversations = append(t.Conversations, item.Conversation)
	case item.Turns == nil && item.Body == nil:
		item.Output = cmp.Or(choice.Output, item.Output)
		t.Rows = append(t.Rows, item.Row)
	default:
		t.Rows = append(t.Rows, item.estimate(choice)...)
	}
}

// estimate turns text into a row for each turn. A turn arrives as the answer to the last one ends.
func (i Item) estimate(choice Selection) (rows []workload.Row) {
	const blockSize = 16
	row, text := i.Row, append(slices.Clone(i.Body["tools"]), i.Text()...)
	row.BlockSize = blockSize
	for turn := range max(1, min(choice.Turns, len(i.Turns))) {
		if turn > 0 {
			answer := bytes.Repeat([]byte{' '}, row.Output*bytesPerToken)
			text, row.Arrival = append(append(text, answer...), i.Turns[turn]...), row.End()
		}
		recorded := 0
		if i.Answers != nil {
			recorded = Estimate(len(i.Answers[turn]))
		}
		row.Prompt, row.Output = max(1, Estimate(len(text))), cmp.Or(choice.Output, i.StatedOutput(turn), recorded, DefaultOutput)
		row.Blocks = nil
		id := uint64(0)
		for block := range slices.Chunk(text, blockSize*bytesPerToken) {
			id = xxh3.HashSeed(block, id)
			row.Blocks = append(row.Blocks, id)
		}
		rows = append(rows, row)
	}
	return rows
}

// ByModel divides the rows or the conversations by the model that they name, which may be none.
func (t *Traffic) ByModel() map[string]Traffic {
	if t.Rows == nil {
		return map[string]Traffic{"": {Conversations: t.Conversations}}
	}
	groups := map[string]Traffic{}
	for _, row := range t.Rows {
		groups[row.Model] = Traffic{Rows: append(groups[row.Model].Rows, row)}
	}
	return groups
}

// Converse readies the traffic for a closed loop: it joins rows into conversations, and cuts each at a context limit, unless that is 0.
func (t *Traffic) Converse(limit int) error {
	if t.Rows != nil {
		t.Rows, t.Conversations = nil, workload.Conversations(t.Rows)
	}
	if limit == 0 {
		return nil
	}
	var kept []workload.Conversation
	cut, lost, turns := 0, 0, 0
	for _, whole := range t.Conversations {
		c := whole.Within(limit)
		if turns += whole.Turns(); c.Turns() < whole.Turns() {
			cut, lost = cut+1, lost+whole.Turns()-c.Turns()
		}
		if c != nil {
			kept = append(kept, c)
		}
	}
	t.Conversations = kept
	if kept == nil {
		return fmt.Errorf("no conversation has a first turn within the context limit of %d tokens", limit)
	}
	t.note(cut > 0, "%d conversations end early at the context limit of %d tokens, which leaves out %d of %d turns", cut, limit, lost, turns)
	return nil
}
