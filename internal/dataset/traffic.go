package dataset

import (
	"fmt"
	"maps"
	"slices"

	"github.com/kvrouter/kvrouter/internal/workload"
)

// Traffic is a data set in memory, as lengths without text. It has either rows or conversations.
type Traffic struct {
	Rows          []workload.Row // in order of arrival
	Conversations []workload.Conversation
	Skipped       int      // rows
	Notes         []string // all that was left out or estimated, in sentences
}

func (t *Traffic) note(when bool, format string, args ...any) {
	if when {
		t.Notes = append(t.Notes, fmt.Sprintf(format, args...))
	}
}

// Load reads the first rows that can run, or all if limit is 0.
func (s Source) Load(limit int) (t Traffic, err error) {
	if !s.Timed && s.Format != Agents {
		return t, fmt.Errorf("%s has no arrival times: give a Mooncake, Azure or BurstGPT trace, or a capture", s.Name)
	}
	skipped, emptyTurns := map[string]int{}, 0
	for item, err := range s.Items {
		switch emptyTurns += item.EmptyTurns; {
		case err != nil:
			return t, err
		case item.Skip != "":
			skipped[item.Skip]++
			t.Skipped++
		case item.Conversation != nil:
			t.Conversations = append(t.Conversations, item.Conversation)
		default:
			t.Rows = append(t.Rows, item.Row)
		}
		if limit > 0 && len(t.Rows)+len(t.Conversations) == limit {
			break
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(skipped)) {
		t.note(true, "skipped %d rows with %s", skipped[reason], reason)
	}
	used := len(t.Rows) + len(t.Conversations)
	if used == 0 {
		return t, fmt.Errorf("%s has no row with both input and output", s.Name)
	}
	t.note(emptyTurns > 0, "skipped %d turns with no input or no output", emptyTurns)
	t.note(used < limit, "the data set has only %d rows", used)
	t.note(s.OtherFiles != nil, "these are no data files, and are left out: %q", s.OtherFiles)
	workload.MarkShared(t.Conversations)
	return t, nil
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
	if t.Conversations = kept; kept == nil {
		return fmt.Errorf("no conversation has a first turn within the context limit of %d tokens", limit)
	}
	t.note(cut > 0, "%d conversations end early at the context limit of %d tokens, which leaves out %d of %d turns", cut, limit, lost, turns)
	return nil
}
