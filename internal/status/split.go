package status

import "fmt"

// Transfers is a replica's part in split requests.
type Transfers struct {
	Role      string `json:"role"`      // prefill, decode or both
	Connector string `json:"connector"` // empty if it has none
	Done      int    `json:"done"`
	Failed    int    `json:"failed"`
	Paused    bool   `json:"paused"` // after several failures in a row
}

func (t *Transfers) String() string {
	if t.Connector == "" {
		return "role " + t.Role + ": no connector"
	}
	text := fmt.Sprintf("role %s: %d transfers over %s, %d failed", t.Role, t.Done, t.Connector, t.Failed)
	if t.Paused {
		text += ", paused"
	}
	return text
}

// Legs says why one replica computed a request's prompt for another.
type Legs struct {
	Cost      float64 `json:"cost"`       // of both legs
	WholeCost float64 `json:"whole_cost"` // of the best replica for the whole request
	Transfer  float64 `json:"predicted_transfer_ms"`
}

// splitReason is a sentence for a request whose last attempt was the second leg of a split.
func (r *Request) splitReason() string {
	if r.Split == nil || len(r.History) < 2 {
		return ""
	}
	prefiller := r.History[len(r.History)-2].Replica
	if !r.priced() {
		return fmt.Sprintf(" %s computed its prompt.", prefiller)
	}
	return fmt.Sprintf(" %s computed its prompt: with a transfer of %s the two cost %s, and one replica for the whole %s.",
		prefiller, latency(&r.Split.Transfer), seconds(r.Split.Cost), seconds(r.Split.WholeCost))
}
