// Package usage keeps one record of each request in files, and sums those files.
//
// A file has one JSON object on each line. Its name holds the time at which it began and the id of the process that wrote it,
// so gateways may share a folder, and a copy of a file is known as one.
package usage

import (
	"strconv"
	"time"

	"github.com/kvrouter/kvrouter/internal/jsonscan"
)

// version is that of the records' format. Members may be added to a version, but not changed.
const version = 1

// Record is what one request used. The id is the only text of the client's in it.
type Record struct {
	Time                   time.Time // of its end
	ID, Tenant, Key        string    // Key is a key's id.
	Model, Pool, Precision string
	Outcome                string

	Prompt, Cached, Output int  // tokens; the cached ones are part of the prompt
	Estimated              bool // No replica reported the tokens.
}

func (r *Record) appendLine(line []byte) []byte {
	text := func(opening, value string) {
		line = jsonscan.AppendEscaped(append(line, opening...), []byte(value))
	}
	number := func(opening string, value int) {
		line = strconv.AppendInt(append(line, opening...), int64(max(value, 0)), 10)
	}
	number(`{"v":`, version)
	line = r.Time.UTC().Truncate(time.Millisecond).AppendFormat(append(line, `,"time":"`...), time.RFC3339Nano)
	text(`","id":"`, r.ID)
	text(`","tenant":"`, r.Tenant)
	text(`","key":"`, r.Key)
	text(`","model":"`, r.Model)
	text(`","pool":"`, r.Pool)
	text(`","precision":"`, r.Precision)
	text(`","outcome":"`, r.Outcome)
	number(`","prompt_tokens":`, r.Prompt)
	number(`,"cached_tokens":`, r.Cached)
	number(`,"output_tokens":`, r.Output)
	if r.Estimated {
		line = append(line, `,"estimated":true`...)
	}
	return append(line, "}\n"...)
}
