package main

// Grafana's names for units.
const (
	seconds   = "s"
	share     = "percentunit"
	perSecond = "reqps"
	count     = "short"
)

var (
	ttft     = ofRequest("gen_ai_server_time_to_first_token_seconds")
	tpot     = ofRequest("gen_ai_server_time_per_output_token_seconds")
	itl      = ofRequest("router_inter_token_latency_seconds")
	duration = ofRequest("gen_ai_server_request_duration_seconds")
	queue    = ofRequest("router_queue_duration_seconds")
	tokens   = ofRequest("gen_ai_client_token_usage")
	prompts  = tokens.where(`gen_ai_token_type="input"`)
	requests = ofRequest("router_requests_total")
	cached   = ofRequest("router_cache_actual_tokens_total")
	spills   = ofRequest("router_spills_total")
	kvUsage  = ofPool("router_replica_kv_usage")
	state    = ofPool("router_replica_state")
)

const metHelp = "Requests that succeeded within their objectives, of those that succeeded, failed, were rejected, or were left after too long a wait."

func met(by ...string) query {
	const runsModel = `gen_ai_operation_name!~"tokenize|.+_response"`
	judged := requests.where(runsModel).where(`outcome=~"ok|rejected|failed"`)
	abandoned := ofRequest("router_objectives_abandoned_total").where(runsModel)
	return ofRequest("router_objectives_met_total").where(runsModel).rate(by...).over(aggregate("sum", judged.rates()+" or "+abandoned.rates(), by))
}

func hitRate(hits metric, by ...string) query {
	return hits.rate(by...).over(prompts.part("sum").rate(by...))
}

func spread(m metric) []query {
	return []query{m.percentile(50, "pool"), m.percentile(95, "pool"), m.percentile(99, "pool")}
}

func boards() []board { return []board{overview(), precision(), routing(), replicas()} }

func overview() board {
	return board{"overview", "overview and objectives", [][]panel{{
		figure("Requests", perSecond, "Requests that ended, whatever the outcome.", requests.rate()),
		figure("Objectives met", share, metHelp, met()),
		figure("TTFT p95", seconds, "Time to the first token.", ttft.percentile(95)),
		figure("TPOT p95", seconds, "Time per output token.", tpot.percentile(95)),
		figure("Queued", count, "Requests waiting in the router, for any pool.", ofGateway("router_queue_length").sum()),
		figure("Healthy replicas", count, "Replicas that take requests.", aggregate("sum", ofPool("router_pool_healthy_replicas").max("pool").expr, nil)),
	}, {
		chart("Objectives met", share, metHelp, met().named("all"), met("pool")),
		chart("Requests by outcome", perSecond, "Rejected: no replica was asked. Failed: one was, in vain.", requests.rate("outcome")),
	}, {
		chart("Time to first token", seconds, "From arrival, so it includes the router's queue.", spread(ttft)...),
		chart("Time per output token", seconds, "Each request's mean, by the replica's count of tokens.", spread(tpot)...),
	}, {
		chart("Gap between events (ITL)", seconds, "An event may hold several tokens. A high p99 means stalls.", spread(itl)...),
		chart("Wait in the router", seconds, "Requests wait here while every suitable replica is full.", queue.percentile(95, "pool"), queue.mean("pool").named("mean")),
		chart("Duration", seconds, "From arrival to the end.", spread(duration)...),
	}, {
		chart("Tokens per second", count, "Counted as each request ends.", tokens.part("sum").rate("gen_ai_token_type")),
		chart("Tokens per second by tenant", count, "Of all pools and models. Empty unless tenants are configured.", ofGateway("router_tenant_tokens_total").rate("tenant", "gen_ai_token_type")),
		chart("Refusals", perSecond, "By the router itself, of all pools and models.", ofGateway("router_refusals_total").rate("reason")),
	}}}
}

func precision() board {
	const compare = "Compare within one length: the precisions get different traffic."
	return board{"precision", "FP8 against BF16", [][]panel{{
		chart("FP8 threshold", count, "Prompts from this many tokens prefer FP8. Absent while FP8 wins at no length.", ofGateway("router_fp8_min_tokens").avg().named("tokens")),
		chart("Prompt length", count, "Mean tokens.", prompts.mean("precision")),
		chart("Spills", share, "The share of a precision's requests whose length preferred the other.", spills.rate("precision").over(requests.where(`precision!=""`).rate("precision"))),
	}, {
		chart("Mean time per output token", seconds, compare, tpot.mean("length", "precision")),
		chart("Mean time to first token", seconds, compare, ttft.mean("length", "precision")),
	}, {
		chart("Time per output token, p95", seconds, compare, tpot.percentile(95, "length", "precision")),
		chart("Time to first token, p95", seconds, compare, ttft.percentile(95, "length", "precision")),
	}, {
		chart("Requests", perSecond, "Successes, by prompt length.", requests.where(`outcome="ok"`).rate("length", "precision")),
		chart("Objectives met", share, metHelp, met("length", "precision")),
		chart("Cache hits", share, "FP8 holds twice the tokens, so it should keep prefixes longer.", hitRate(cached, "precision")),
	}}}
}

func routing() board {
	const hitHelp = "Cached tokens, of all prompt tokens. Needs vLLM's --enable-prompt-tokens-details."
	return board{"routing", "cache and routing", [][]panel{{
		chart("Cache hits, predicted and actual", share, hitHelp+" A gap means other traffic on the replicas, or restarts.",
			hitRate(cached, "pool").named("actual"), hitRate(ofRequest("router_cache_predicted_tokens_total"), "pool").named("predicted")),
		chart("Cache hits by prompt length", share, hitHelp, hitRate(cached, "length")),
	}, {
		chart("Conversations", count, "Seated ones run, or are cached and expected back. Waiting ones found no room: add replicas or a host cache.",
			aggregate("sum", ofPool("router_replica_conversations").max("pool", "replica").expr, []string{"pool"}).named("seated"),
			ofGateway("router_queue_conversations").sum().named("waiting")),
		chart("Working set", share, "The cache that a replica's conversations need, of what it may give them. Near 100%, new ones wait.",
			ofPool("router_replica_working_set_tokens").max("pool", "replica").over(ofPool("router_replica_seat_capacity_tokens").max("pool", "replica"))),
		chart("Cache misses", perSecond, "Requests that found less than half of their prompt: it was new, evicted, or cached elsewhere.",
			ofRequest("router_cache_misses_total").rate("cause")),
	}, {
		chart("Source of the cache index", count, "Replicas whose cache is known from KV events, or only estimated.",
			aggregate("sum", ofPool("router_replica_cache_source").max("pool", "replica", "source").expr, []string{"pool", "source"})),
		chart("Error of the cache index", share, "Expected against reported cached tokens, as a share of the prompt.", ofPool("router_replica_cache_error").max("pool", "replica")),
		chart("Split requests", perSecond, "Requests whose prompt one replica was to compute for another.", ofGateway("router_splits_total").rate("result")),
	}, {
		chart("Requests by pool", perSecond, "By their last attempt.", requests.where(`pool!=""`).rate("pool")),
		chart("Spills", perSecond, "Requests that a pool took although their length preferred the other precision.", spills.where(`pool!=""`).rate("pool")),
		chart("Error of predicted TTFT", share, "The cost model's recent relative error, in each gateway.", ofGateway("router_ttft_prediction_error").max("instance")),
	}, {
		chart("Retries and resumes", perSecond, "Attempts after a request's first, by what ended the one before.",
			ofGateway("router_retries_total").rate("reason"), ofGateway("router_resumes_total").rate().named("resumed answers")),
		chart("Queue and quarantine", count, "Requests that wait, and entries for requests that kill replicas.",
			ofGateway("router_queue_length").sum().named("queued"), ofGateway("router_quarantine_entries").sum().named("in quarantine")),
		chart("Reloads", perSecond, "A failed reload leaves the old configuration in force.", ofGateway("router_reloads_total").rate("result")),
	}}}
}

func replicas() board {
	return board{"replicas", "replicas", [][]panel{{
		chart("Replicas by state", count, "A replica on which gateways disagree counts in both states.",
			aggregate("sum", state.max("pool", "replica", "state").expr, []string{"pool", "state"})),
		chart("Demand", count, "Requests on a pool or waiting for it: the signal for an autoscaler.", ofPool("router_pool_demand").sum("pool")),
	}, {
		chart("KV cache in use", share, "Held by live requests. Near 100%, requests wait or are preempted.", kvUsage.max("pool", "replica")),
		chart("In flight", count, "The gateways' requests on each replica.", ofPool("router_replica_in_flight").sum("pool", "replica")),
	}, {
		chart("Waiting in the replica", count, "Its own queue, with others' traffic.", ofPool("router_replica_waiting").max("pool", "replica")),
		chart("Down", count, "1 while any gateway takes the replica for down. router status says why.", state.where(`state="down"`).max("pool", "replica")),
	}}}
}
