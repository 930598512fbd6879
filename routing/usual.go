package routing

const (
	// usualHorizons is how many horizons a replica's usual load averages over. More is steadier, and slower to see
	// that conversations have left.
	usualHorizons = 4
	// largeBatch is the batch from which a replica's present load is as good an average as its usual one.
	largeBatch = 64
)

// usualLoad is a replica's batch, averaged over the time of its last few answers.
type usualLoad struct{ batch }

func (u *usualLoad) follow(present batch, elapsed, horizon float64) {
	recent := elapsed / (elapsed + usualHorizons*horizon)
	u.add(recent*(present.sequences-u.sequences), recent*(present.context-u.context))
}

// usualRelevance is how much more the replicas' usual load foretells than their present one, from 0 to 1.
// On an idle fleet it foretells nothing, and a large batch is an average already.
func usualRelevance(offers []offer) float64 {
	requests := 0.0
	for i := range offers {
		requests += offers[i].requests() / float64(len(offers))
	}
	return min(requests, 1) / (1 + requests*requests/(largeBatch*largeBatch))
}
