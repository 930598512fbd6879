package inspect

import "github.com/kvrouter/kvrouter/internal/jsonscan"

// Splittable reports whether one replica can compute the prompt for another. That takes one prompt, which both render
// to the same tokens and which the engine reads exactly once.
func (r *Request) Splittable() bool {
	generates := r.Format.HasChoices() || r.Format == Responses || r.Format == Anthropic
	if !generates || r.Sequences > 1 || r.Media > 0 || r.MaxTokens == 1 || r.BadLimit() {
		return false
	}
	for _, field := range [...]Field{"echo", "best_of", "use_beam_search", "prompt_logprobs", "prompt_embeds"} {
		if !r.featureIsOff(field) {
			return false
		}
	}
	return r.Format != Responses || r.Value(PreviousResponse) == nil && !r.Background() && !r.hasServerTools()
}

// hasServerTools reports whether vLLM may run a tool itself, and then generate again with the same ticket.
func (r *Request) hasServerTools() (found bool) {
	if list := r.Value(tools); list != nil {
		s := jsonscan.New(list)
		for range s.Elements {
			kind := text(memberOf(s.Skip(), "type"))
			found = found || kind != "function" && kind != "custom" && kind != "namespace"
		}
	}
	return found
}

// PrefillOnly returns the edits that make a replica compute the prompt, and answer with one token and no stream.
func (r *Request) PrefillOnly(transfer []byte) []Edit {
	edits := []Edit{Transfer(transfer), Set(Stream, []byte("false")), Set(r.limitField(), []byte("1"))}
	if r.Format.HasChoices() {
		edits = append(edits, Set(streamOptions, []byte("null")), Set(minTokens, []byte("0")))
	}
	if r.Format == Responses {
		edits = append(edits, Set(store, []byte("false")))
	}
	return edits
}

// Transfer returns the edit that gives a replica the gateway's own parameters for a KV transfer.
func Transfer(parameters []byte) Edit { return Set(kvTransfer, parameters) }

// WithoutTransfer returns a reply without any parameters for a KV transfer.
func WithoutTransfer(reply []byte) []byte {
	if parameters := memberOf(reply, string(kvTransfer)); len(parameters) == 0 || parameters[0] != '{' {
		return reply
	}
	return jsonscan.Rewrite(reply, func(key string, value []byte) []byte {
		if key == string(kvTransfer) {
			return []byte("null")
		}
		return value
	})
}
