package dialect

import (
	"strings"
	"unicode/utf8"
)

// longestStart bounds the search for a stop string that the answer has begun.
const longestStart = 1024

var errNotText = notContinued("the engine took the rest of the text for reasoning")

// sequel is the filter for a replica that goes on from the answer so far.
type sequel struct {
	inText       bool   // The client's answer ends in text, and nothing has been added to it yet.
	repeated     string // white space that the client has and the replica will write again
	stops        []unfinishedStop
	stopIncluded bool
	withheld     string // until it is known not to complete a stop string
}

// unfinishedStop is a stop string that the text so far ends in the middle of.
// The new replica looks only at its own output, so it cannot find it.
type unfinishedStop struct{ whole, rest string }

func unfinishedStops(text string, stops []string) (found []unfinishedStop) {
	for _, stop := range stops {
		for n := min(len(stop)-1, len(text), longestStart); n > 0; n-- {
			if strings.HasSuffix(text, stop[:n]) {
				found = append(found, unfinishedStop{stop, stop[n:]})
			}
		}
	}
	return found
}

func (s *sequel) admit(thought, text string, closes bool) (delta, error) {
	if s.inText && thought != "" {
		return delta{}, errNotText
	}
	n := commonRunes(text, s.repeated)
	text, s.repeated = text[n:], s.repeated[n:]
	if text != "" {
		s.repeated = ""
	}
	s.withheld += text
	undecided := false
	for _, stop := range s.stops {
		if strings.HasPrefix(s.withheld, stop.rest) {
			if s.stopIncluded {
				return delta{text: stop.rest, stop: stop.whole}, nil
			}
			return delta{stop: stop.whole}, nil
		}
		undecided = undecided || strings.HasPrefix(stop.rest, s.withheld)
	}
	if undecided && !closes {
		return delta{thought: thought}, nil
	}
	text, s.withheld, s.stops = s.withheld, "", nil
	s.inText = s.inText && text == "" && !closes
	return delta{thought: thought, text: text}, nil
}

// commonRunes returns the length in bytes of the whole characters that a and b begin with.
func commonRunes(a, b string) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	for n > 0 && n < len(a) && !utf8.RuneStart(a[n]) {
		n--
	}
	return n
}
