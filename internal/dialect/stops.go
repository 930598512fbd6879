package dialect

import "strings"

// longestStart bounds the search for a stop string that the answer has begun.
const longestStart = 1024

// unfinishedStops returns what is missing from each stop string that text ends in the middle of.
// The new replica looks only at its own output, so it cannot find those.
func unfinishedStops(text string, stops []string) (rests []string) {
	for _, stop := range stops {
		for n := min(len(stop)-1, len(text), longestStart); n > 0; n-- {
			if strings.HasSuffix(text, stop[:n]) {
				rests = append(rests, stop[n:])
			}
		}
	}
	return rests
}

// admit returns the part of the new replica's text that the client is to get now, and whether a stop string ends it.
func (s *Seam) admit(text string, last bool) (out string, stopped bool) {
	for len(text) > 0 && len(s.repeated) > 0 && text[0] == s.repeated[0] {
		text, s.repeated = text[1:], s.repeated[1:]
	}
	if text != "" {
		s.repeated = ""
	}
	s.withheld += text
	undecided := false
	for _, rest := range s.stops {
		if strings.HasPrefix(s.withheld, rest) {
			if !s.stopIncluded {
				rest = ""
			}
			return rest, true
		}
		undecided = undecided || strings.HasPrefix(rest, s.withheld)
	}
	if undecided && !last {
		return "", false
	}
	out, s.withheld, s.stops = s.withheld, "", nil
	return out, false
}
