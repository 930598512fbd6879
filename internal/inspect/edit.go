package inspect

import (
	"bytes"
	"slices"

	"github.com/kvrouter/kvrouter/internal/jsonscan"
)

// Edit changes one member of a body on its way out.
type Edit struct {
	field  Field
	value  []byte
	insert int // if set, value goes in at this offset and replaces nothing
}

// Set gives a member a JSON value, adding it if it is absent.
func Set(field Field, value []byte) Edit { return Edit{field: field, value: value} }

var includeUsage = []byte(`{"include_usage":true}`)

// AskUsage returns the edit that makes a stream report its usage. There is none if the client has asked,
// or has sent options that the replica will refuse.
func (r *Request) AskUsage() (Edit, bool) {
	options := r.Value(streamOptions)
	switch {
	case !r.Stream || !r.Format.HasChoices() || options != nil && (options[0] != '{' || boolean(memberOf(options, "include_usage"))):
		return Edit{}, false
	case options == nil:
		return Set(streamOptions, includeUsage), true
	}
	// continuous_usage_stats does nothing without include_usage, and must go on doing nothing.
	rest := jsonscan.Rewrite(options, func(key string, value []byte) []byte {
		if key == "include_usage" || key == "continuous_usage_stats" {
			return nil
		}
		return value
	})
	if len(rest) == len("{}") {
		return Set(streamOptions, includeUsage), true
	}
	return Set(streamOptions, slices.Concat(rest[:len(rest)-1], []byte(","), includeUsage[1:])), true
}

var comma = []byte(",")

// Splice appends the edited body to pieces, without copying it. The client's privileged members are left out.
// Of two edits to one field the later counts.
func (r *Request) Splice(pieces [][]byte, edits []Edit) [][]byte {
	if e := lastEdit(edits, Model); r.Format == Form && e != nil {
		return append(pieces, r.formWith(text(e.value)))
	}
	if r.Format == Form || r.Format == Empty {
		return append(pieces, r.body)
	}
	from, removed := 0, 0
	replace := func(start, end int, with []byte) {
		pieces, from = append(pieces, r.body[from:start]), end
		if with != nil {
			pieces = append(pieces, with)
		}
	}
	for i := range r.members {
		m := &r.members[i]
		if m.role == privileged {
			start, end := r.removal(m, int(m.index) == removed)
			replace(start, end, nil)
			removed++
		} else if e := lastEdit(edits, m.field); e == nil || m != r.last(m.field) {
			continue
		} else if e.insert > 0 {
			replace(e.insert, e.insert, e.value)
		} else {
			replace(int(m.value), int(m.end), e.value)
		}
	}
	var added []byte
	for i, e := range edits {
		if m := r.last(e.field); (m == nil || m.role == privileged) && lastEdit(edits, e.field) == &edits[i] {
			added = append(append(append(append(slices.Grow(added, 64), `,"`...), e.field...), `":`...), e.value...)
		}
	}
	if removed == r.total {
		added = bytes.TrimPrefix(added, comma)
	}
	if added != nil {
		replace(r.end, r.end, added)
	}
	return append(pieces, r.body[from:])
}

func lastEdit(edits []Edit, field Field) *Edit {
	for i, edit := range slices.Backward(edits) {
		if edit.field == field {
			return &edits[i]
		}
	}
	return nil
}

// removal is a member's span with one comma: the one before it, unless no member is left there.
func (r *Request) removal(m *member, leading bool) (start, end int) {
	start, end = int(m.start), int(m.end)
	if leading {
		return start, end + bytes.IndexByte(r.body[end:r.end], ',') + 1
	}
	return bytes.LastIndexByte(r.body[:start], ','), end
}

// reportMode makes vLLM announce a request's cache hits as if they were new blocks.
const reportMode = "kv_cache_report_mode"

// KeepEventsTrue returns the edits for a replica whose KV events are followed.
// A session id in the body would override the gateway's tag, and a report mode would spoil its count of blocks.
func (r *Request) KeepEventsTrue() (edits []Edit) {
	if r.Value(sessionID) != nil {
		edits = append(edits, Set(sessionID, []byte("null")))
	}
	if arguments := r.Value(engineArguments); memberOf(arguments, reportMode) != nil {
		edits = append(edits, Set(engineArguments, jsonscan.Rewrite(arguments, func(key string, value []byte) []byte {
			if key == reportMode {
				return nil
			}
			return value
		})))
	}
	return edits
}
