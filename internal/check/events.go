package check

import (
	"context"
	"net"

	"github.com/kvrouter/kvrouter/internal/fleet"
	"github.com/kvrouter/kvrouter/internal/kvevents"
)

// checkEvents connects to each publisher of KV events that a replica has.
func (f *findings) checkEvents(ctx context.Context, r *Replica, pages fleet.Pages, engines int, options Options) {
	if r.pool.KVEvents.Off {
		return
	}
	host, _, _ := net.SplitHostPort(r.endpoint.Address())
	sources, err := kvevents.Find(pages, host, r.pool.KVEvents.Port, engines)
	if err != nil {
		f.add(Advice, "kv_events_unreachable", "Its KV events cannot be followed, so its cache is estimated: %v.", err)
	}
	ctx, cancel := context.WithTimeout(ctx, options.Timeout)
	defer cancel()
	for _, source := range sources {
		if err := source.Probe(ctx, options.Dial); err != nil {
			f.add(Advice, "kv_events_unreachable", "Its KV events cannot be followed, so its cache is estimated: %v. "+
				"vLLM listens only at endpoints with a *, such as tcp://*:5557, and the router must reach those ports.", err)
			return
		}
		r.Publishers = append(r.Publishers, source.Address)
	}
	if len(sources) > 0 && sources[0].Replay == "" && r.pool.KVEvents.Port == 0 {
		f.add(Advice, "kv_events_no_replay", "KV events that get lost cannot be asked for again. Add a replay_endpoint to --kv-events-config.")
	}
}

// judgePublishers finds replicas that would be taken for each other, as when containers on one host all publish on one port.
func (f *findings) judgePublishers(replicas []Replica) {
	owners := map[string]string{}
	for _, r := range replicas {
		for _, address := range r.Publishers {
			if first, taken := owners[address]; taken {
				f.add(Problem, "kv_events_shared", "%s and %s both name %s for their KV events. Give each its own port, or set kv_events: off.", first, r.URL, address)
			}
			owners[address] = r.URL
		}
	}
}
