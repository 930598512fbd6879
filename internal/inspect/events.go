package inspect

import "github.com/kvrouter/kvrouter/internal/jsonscan"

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
