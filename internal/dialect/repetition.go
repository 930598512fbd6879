package dialect

import (
	"errors"
	"strings"
)

// ErrDiffers reports that an answer that was asked for again does not begin with the text that the client has.
var ErrDiffers = errors.New("the answer could not be continued, and a new one began differently")

// repetition is the filter for a replica that gives the whole answer again. Text must come as before.
// A thought that does not is sent as a new one, unless the client already has text.
type repetition struct {
	inText bool   // The output that is compared is text, and not reasoning.
	sent   string // what the client has of it, without leading white space
	same   int    // how much of that has come again
	over   bool   // From here on all output is new.
}

func newRepetition(thought, text string, inText bool) *repetition {
	if inText {
		return &repetition{inText: true, sent: trimLeft(text)}
	}
	return &repetition{sent: thought}
}

func (r *repetition) admit(thought, text string, closes bool) (delta, error) {
	switch {
	case r.over:
		return delta{thought: thought, text: text}, nil
	case r.inText:
		rest, differs := r.compare(text, closes)
		if differs {
			return delta{}, ErrDiffers
		}
		return delta{text: rest}, nil
	}
	rest, differs := r.compare(thought, closes || text != "")
	return delta{thought: rest, text: text, newThought: differs && rest != ""}, nil
}

// compare returns the part of the output that is new. If it differs from what was sent, that is all the output so far.
func (r *repetition) compare(output string, last bool) (rest string, differs bool) {
	if r.same == 0 {
		output = trimLeft(output)
	}
	missing := r.sent[r.same:]
	n := commonRunes(output, missing)
	if n == len(output) && !last {
		r.same += n
		return "", false
	}
	r.over = true
	if n == len(missing) || n == len(output) && strings.TrimSpace(missing[n:]) == "" {
		return output[n:], false
	}
	return r.sent[:r.same] + output, true
}
