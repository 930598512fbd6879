package metrics

import (
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// Snapshot is the gateway's state at a scrape. What is nil or absent has no series.
type Snapshot struct {
	Replicas        []Replica
	Pools           []Pool
	Sources         []Source
	Queued          int
	Held            int      // of those, the conversations that wait for room in a cache
	FP8MinTokens    int      // the length from which FP8 is preferred, in tokens; 0 if there is none
	PredictionError *float64 // the cost model's recent relative error
	Contained       int      // entries in quarantine
	DroppedLines    int64    // of the log, since the start
	Cluster         *Cluster
	Usage           *Usage
}

// Usage says whether usage records reach the disk.
type Usage struct {
	OK   bool
	Lost int64
}

// Cluster is the gateway's view of the other gateways.
type Cluster struct {
	Sharing bool
	Peers   int
}

// Replica is one replica's part of a Snapshot.
type Replica struct {
	ID       string
	Pool     string
	State    string // healthy, down or draining
	InFlight int
	KVUsage  *float64
	Waiting  *float64

	CacheSource string
	CacheError  *float64

	Seated, WorkingSet int
	SeatCapacity       *int
}

// Pool is one pool's part of a Snapshot. It may have no replica.
type Pool struct {
	Name    string
	Healthy int
	Demand  float64
}

// Source says whether a configured pool's list of replicas is up to date.
type Source struct {
	Pool string
	OK   bool
}

func (m *Metrics) observeSnapshot(b *builder, snapshot func() Snapshot) {
	var (
		state      = b.gauge("router.replica.state", "1 for the state that a replica is in, 0 for the others.")
		inFlight   = b.gauge("router.replica.in_flight", "The router's requests on a replica.")
		kvUsage    = b.gauge("router.replica.kv_usage", "The share of its KV cache that a replica reports in use.")
		waiting    = b.gauge("router.replica.waiting", "Requests that a replica reports as waiting.")
		source     = b.gauge("router.replica.cache_source", "1 for the source of what the router knows of a replica's cache.")
		cacheError = b.gauge("router.replica.cache_error", "How far expected cache hits were from reported ones, as a share of the prompt.")
		seated     = b.gauge("router.replica.conversations", "Conversations that run on a replica, or are cached there and expected back.")
		workingSet = b.gauge("router.replica.working_set_tokens", "The cache that a replica's conversations need.")
		capacity   = b.gauge("router.replica.seat_capacity_tokens", "The working set up to which a replica admits conversations.")
		healthy    = b.gauge("router.pool.healthy_replicas", "A pool's replicas that take requests.")
		demand     = b.gauge("router.pool.demand", "Requests on a pool or waiting for it.")
		sourceOK   = b.gauge("router.discovery.ok", "0 while a pool's source of replicas fails, else 1.")
		queued     = b.gauge("router.queue.length", "Requests waiting in the router.")
		held       = b.gauge("router.queue.conversations", "Queued requests that wait for room in a cache.")
		fp8From    = b.gauge("router.fp8_min_tokens", "The length from which requests prefer FP8.")
		ttftError  = b.gauge("router.ttft_prediction_error", "The cost model's recent relative error.")
		contained  = b.gauge("router.quarantine.entries", "Requests and prefixes contained for killing replicas.")
		sharing    = b.gauge("router.cluster.sharing", "1 while the gateway shares through Valkey, 0 while it is on its own.")
		peers      = b.gauge("router.cluster.peers", "The other gateways that it hears.")
		dropped    = b.total("router.log.dropped", "Lines that the log did not take.")
		reloadOK   = b.gauge("router.last_reload_ok", "0 if the last reload failed, else 1.")
		usageOK    = b.gauge("router.usage.ok", "0 while usage records cannot be written, else 1.")
		usageLost  = b.total("router.usage.lost_records", "Usage records that were dropped because the disk took none.")
	)
	b.collect(func(o metric.Observer) {
		ifKnown := func(gauge metric.Float64Observable, value *float64, options ...metric.ObserveOption) {
			if value != nil {
				o.ObserveFloat64(gauge, *value, options...)
			}
		}
		s := snapshot()
		for _, r := range s.Replicas {
			id, pool := attribute.String("replica", r.ID), attribute.String("pool", r.Pool)
			for _, name := range [...]string{"healthy", "down", "draining"} {
				o.ObserveFloat64(state, oneIf(r.State == name), metric.WithAttributes(id, pool, attribute.String("state", name)))
			}
			labels := metric.WithAttributes(id, pool)
			o.ObserveFloat64(inFlight, float64(r.InFlight), labels)
			ifKnown(kvUsage, r.KVUsage, labels)
			ifKnown(waiting, r.Waiting, labels)
			o.ObserveFloat64(seated, float64(r.Seated), labels)
			o.ObserveFloat64(workingSet, float64(r.WorkingSet), labels)
			if r.SeatCapacity != nil {
				o.ObserveFloat64(capacity, float64(*r.SeatCapacity), labels)
			}
			ifKnown(cacheError, r.CacheError, labels)
			o.ObserveFloat64(source, 1, metric.WithAttributes(id, pool, attribute.String("source", r.CacheSource)))
		}
		for _, p := range s.Pools {
			labels := metric.WithAttributes(attribute.String("pool", p.Name))
			o.ObserveFloat64(healthy, float64(p.Healthy), labels)
			o.ObserveFloat64(demand, p.Demand, labels)
		}
		for _, source := range s.Sources {
			o.ObserveFloat64(sourceOK, oneIf(source.OK), metric.WithAttributes(attribute.String("pool", source.Pool)))
		}
		o.ObserveFloat64(queued, float64(s.Queued))
		o.ObserveFloat64(held, float64(s.Held))
		if s.FP8MinTokens > 0 {
			o.ObserveFloat64(fp8From, float64(s.FP8MinTokens))
		}
		ifKnown(ttftError, s.PredictionError)
		o.ObserveFloat64(contained, float64(s.Contained))
		if c := s.Cluster; c != nil {
			o.ObserveFloat64(sharing, oneIf(c.Sharing))
			o.ObserveFloat64(peers, float64(c.Peers))
		}
		o.ObserveInt64(dropped, s.DroppedLines)
		if u := s.Usage; u != nil {
			o.ObserveFloat64(usageOK, oneIf(u.OK))
			o.ObserveInt64(usageLost, u.Lost)
		}
		o.ObserveFloat64(reloadOK, oneIf(!m.reloadFailed.Load()))
	})
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
