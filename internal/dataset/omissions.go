package dataset

import (
	"fmt"
	"maps"
	"slices"
)

const mostUnused = 40 // fields that are named

// Omissions gathers what rows hold that does not run as it was recorded.
type Omissions struct {
	Unused  []string // fields
	caveats map[string]int
}

// Add notes a row that runs.
func (o *Omissions) Add(item Item) {
	for _, name := range item.Unused {
		if len(o.Unused) < mostUnused && !slices.Contains(o.Unused, name) {
			o.Unused = append(o.Unused, name)
		}
	}
	for _, caveat := range item.Caveats {
		if o.caveats == nil {
			o.caveats = map[string]int{}
		}
		o.caveats[caveat]++
	}
}

// Caveats returns each caveat with its count.
func (o *Omissions) Caveats() (sentences []string) {
	for _, caveat := range slices.Sorted(maps.Keys(o.caveats)) {
		sentences = append(sentences, fmt.Sprintf("%s (%d×)", caveat, o.caveats[caveat]))
	}
	return sentences
}
