package proxy

import (
	"slices"
	"strings"
	"time"

	"github.com/kvrouter/kvrouter/internal/cluster"
	"github.com/kvrouter/kvrouter/internal/status"
)

// drainAfterlife is how long a departed replica's drain stands, for gateways that are slower to drop it.
const drainAfterlife = time.Minute

// drain starts or ends the draining of a pool, or of a replica named by id or URL. It returns the ids of those meant.
func (d *dispatcher) drain(target string, draining bool) (ids []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.setDraining(target, draining)
}

// drainWhenFound is drain for another gateway's word, which may come before this one has discovered the target.
// It is not kept if it is about to lapse, as it does for a replica that has left.
func (d *dispatcher) drainWhenFound(target string, draining, lasting bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.drains, target)
	if ids := d.setDraining(target, draining); len(ids) == 0 && lasting {
		d.drains[target] = draining
	}
}

func (d *dispatcher) setDraining(target string, draining bool) (ids []string) {
	for _, p := range d.replicas {
		if p.listed && (target == p.id || target == p.poolName() || target == p.host || target == p.address || strings.TrimSuffix(target, "/") == p.url) {
			if p.draining, ids = draining, append(ids, p.id); target == p.poolName() {
				d.drains[target] = draining
			}
		}
	}
	d.review(d.now())
	return ids
}

// shareDrain names the pool too, if that was the target, for the replicas that have yet to join it.
func (g *Gateway) shareDrain(target string, ids []string, draining bool) {
	if slices.ContainsFunc(g.dispatcher.replicaViews(), func(v status.Replica) bool { return v.Pool == target }) {
		ids = append([]string{target}, ids...)
	}
	marks := make([]cluster.Mark, len(ids))
	for i, name := range ids {
		marks[i] = cluster.Mark{Kind: cluster.Drain, Name: name, On: draining}
	}
	g.cluster.Set(marks...)
}

// lapseDrain keeps a departed replica's drain from the next to have its address.
func (d *dispatcher) lapseDrain(p *replica) {
	if p.draining && d.byID[p.id] == nil {
		d.cluster.Lapse(cluster.Drain, p.id, drainAfterlife)
	}
}
