package status

import (
	"strings"
	"time"
)

var actionNotes = map[string]string{
	"refuse": "The prompt gets a 422.",
	"salt":   "Requests with the prefix bypass the cache.",
	"trial":  "The prompt runs salted and beside no other suspect, until it is answered.",
	"test":   "Hits on the prefix run one at a time, until one does no harm.",
}

// QuarantineText is the output of router quarantine.
func QuarantineText(entries, suspects []Entry) string {
	var t text
	if len(entries) == 0 {
		t.row("Nothing is contained.")
	} else {
		t.row("ID", "ACTION", "UNTIL", "REQUEST", "REPLICAS LOST", "EFFECT")
	}
	rows := func(all []Entry) {
		for _, e := range all {
			t.row(e.ID, e.Action, e.Until.Format(time.RFC3339), e.Request, strings.Join(e.Replicas, " "), actionNotes[e.Action])
		}
	}
	rows(entries)
	if len(suspects) > 0 {
		t.section("SUSPECT", "ACTION", "UNTIL", "REQUEST", "REPLICAS LOST", "EFFECT")
		rows(suspects)
	}
	return t.String()
}
