groups:
  # The budget is 1% of requests over 30 days. Requests that the client got wrong or left in time do not count,
  # nor do those that run no model, or a benchmark's own view.
  - name: kvrouter-objectives
    rules:
      - record: job:router_objectives_missed:ratio_rate5m
        expr: |
          1 - sum by (job) (rate(router_objectives_met_total{gen_ai_operation_name!~"tokenize|.+_response"}[5m]))
            / sum by (job) (rate(router_requests_total{gen_ai_operation_name!~"tokenize|.+_response", outcome=~"ok|rejected|failed", job!="kvrouter-replay"}[5m])
              or rate(router_objectives_abandoned_total{gen_ai_operation_name!~"tokenize|.+_response"}[5m]))
      - record: job:router_objectives_missed:ratio_rate30m
        expr: |
          1 - sum by (job) (rate(router_objectives_met_total{gen_ai_operation_name!~"tokenize|.+_response"}[30m]))
            / sum by (job) (rate(router_requests_total{gen_ai_operation_name!~"tokenize|.+_response", outcome=~"ok|rejected|failed", job!="kvrouter-replay"}[30m])
              or rate(router_objectives_abandoned_total{gen_ai_operation_name!~"tokenize|.+_response"}[30m]))
      - record: job:router_objectives_missed:ratio_rate1h
        expr: |
          1 - sum by (job) (rate(router_objectives_met_total{gen_ai_operation_name!~"tokenize|.+_response"}[1h]))
            / sum by (job) (rate(router_requests_total{gen_ai_operation_name!~"tokenize|.+_response", outcome=~"ok|rejected|failed", job!="kvrouter-replay"}[1h])
              or rate(router_objectives_abandoned_total{gen_ai_operation_name!~"tokenize|.+_response"}[1h]))
      - record: job:router_objectives_missed:ratio_rate6h
        expr: |
          1 - sum by (job) (rate(router_objectives_met_total{gen_ai_operation_name!~"tokenize|.+_response"}[6h]))
            / sum by (job) (rate(router_requests_total{gen_ai_operation_name!~"tokenize|.+_response", outcome=~"ok|rejected|failed", job!="kvrouter-replay"}[6h])
              or rate(router_objectives_abandoned_total{gen_ai_operation_name!~"tokenize|.+_response"}[6h]))

      - alert: RouterObjectivesBurningFast
        expr: job:router_objectives_missed:ratio_rate1h > 14.4 * 0.01 and job:router_objectives_missed:ratio_rate5m > 14.4 * 0.01
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests missed their objectives in the last hour."
          description: Run `router status` to see which pool is slow or failing.
      - alert: RouterObjectivesBurningSlowly
        expr: job:router_objectives_missed:ratio_rate6h > 6 * 0.01 and job:router_objectives_missed:ratio_rate30m > 6 * 0.01
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests missed their objectives in the last 6 hours."
          description: The dashboards show the misses by pool and by prompt length.

  - name: kvrouter-fleet
    rules:
      - alert: RouterPoolUnserved
        expr: max by (job, pool) (router_pool_healthy_replicas) == 0 and sum by (job, pool) (router_pool_demand) > 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Pool {{ $labels.pool }} has demand but no healthy replica.
          description: Run `router status` to see why each is down.
      - alert: RouterKVPressure
        expr: avg by (job, pool) (avg_over_time(router_replica_kv_usage[2m])) > 0.9
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: The KV caches of pool {{ $labels.pool }} are {{ $value | humanizePercentage }} full.
          description: Requests will wait or be preempted. Add replicas, or move long contexts to FP8.
      - alert: RouterReplicaSignalLost
        expr: |
          max by (job, pool, replica) (router_replica_state{state="healthy"}) == 1
            unless on (job, replica) router_replica_kv_usage
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: Replica {{ $labels.replica }} of pool {{ $labels.pool }} reports no KV usage.
          description: Routing relies on the router's own counts. Run `router check` to see what is missing.
      - alert: RouterReplicaFlapping
        expr: max by (job, pool, replica) (changes(router_replica_state{state="down"}[15m])) >= 4
        labels: {severity: ticket}
        annotations:
          summary: Replica {{ $labels.replica }} of pool {{ $labels.pool }} keeps going down.
          description: Drain it, and see whether `router quarantine` lists a request that kills replicas.

  - name: kvrouter-gateway
    rules:
      - alert: RouterReloadFailed
        expr: router_last_reload_ok == 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: Gateway {{ $labels.instance }} refused its new configuration.
          description: It runs on the old one, but would not restart. Run `router check --offline` on the file.
      - alert: RouterUsageNotRecorded
        expr: router_usage_ok == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: Gateway {{ $labels.instance }} cannot write its usage records.
          description: They wait in memory and are then lost. Free space in usage.dir; the log has the cause.
      - alert: RouterDiscoveryFailing
        expr: router_discovery_ok == 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: Gateway {{ $labels.instance }} cannot discover the replicas of pool {{ $labels.pool }}.
          description: It keeps the last good list, but misses new replicas. Its log has the cause.
      - alert: RouterMetricsAbsent
        expr: absent(router_queue_length)
        for: 5m
        labels: {severity: page}
        annotations:
          summary: No gateway's metrics are arriving.
          description: Either every gateway is down, or the scrape or the collector is.
