# promtool test rules rules_test.yml
# A check without exp_alerts demands silence.
rule_files: [rules.yml]

tests:
  - name: an outage pages, and the page ends soon after it
    interval: 1m
    input_series:
      - {series: 'router_requests_total{job="r",outcome="ok"}', values: 0+80x30 2500+100x30}
      - {series: 'router_requests_total{job="r",outcome="failed"}', values: 0+20x30 600x30}
      - {series: 'router_objectives_met_total{job="r"}', values: 0+80x30 2500+100x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: RouterObjectivesBurningFast
        exp_alerts:
          - exp_labels: {severity: page, job: r}
            exp_annotations:
              summary: 20% of requests missed their objectives in the last hour.
              description: Run `router status` to see which pool is slow or failing.
      - {eval_time: 37m, alertname: RouterObjectivesBurningFast}

  - name: a slow burn is a ticket, not a page, and counting tokens does not hide it
    interval: 1m
    input_series:
      - {series: 'router_requests_total{job="r",outcome="ok"}', values: 0+100x60}
      - {series: 'router_objectives_met_total{job="r"}', values: 0+92x60}
      - {series: 'router_requests_total{job="r",outcome="ok",gen_ai_operation_name="tokenize"}', values: 0+100x60}
      - {series: 'router_objectives_met_total{job="r",gen_ai_operation_name="tokenize"}', values: 0+100x60}
    alert_rule_test:
      - {eval_time: 50m, alertname: RouterObjectivesBurningFast}
      - eval_time: 50m
        alertname: RouterObjectivesBurningSlowly
        exp_alerts:
          - exp_labels: {severity: ticket, job: r}
            exp_annotations:
              summary: 8% of requests missed their objectives in the last 6 hours.
              description: The dashboards show the misses by pool and by prompt length.

  - name: a hung fleet pages although every client leaves, and so does a full disk
    interval: 1m
    input_series:
      - {series: 'router_requests_total{job="r",outcome="cancelled"}', values: 0+100x30}
      - {series: 'router_objectives_abandoned_total{job="r"}', values: 0+100x30}
      - {series: 'router_objectives_met_total{job="r"}', values: 0x30}
      - {series: 'router_usage_ok{job="r",instance="a"}', values: 0x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: RouterObjectivesBurningFast
        exp_alerts:
          - exp_labels: {severity: page, job: r}
            exp_annotations:
              summary: 100% of requests missed their objectives in the last hour.
              description: Run `router status` to see which pool is slow or failing.
      - eval_time: 2m
        alertname: RouterUsageNotRecorded
        exp_alerts:
          - exp_labels: {severity: page, job: r, instance: a}
            exp_annotations:
              summary: Gateway a cannot write its usage records.
              description: They wait in memory and are then lost. Free space in usage.dir; the log has the cause.

  - name: clients' mistakes and benchmarks burn nothing
    interval: 1m
    input_series:
      - {series: 'router_requests_total{job="r",outcome="ok"}', values: 0+100x60}
      - {series: 'router_requests_total{job="r",outcome="client_error"}', values: 0+100x60}
      - {series: 'router_requests_total{job="r",outcome="cancelled"}', values: 0+100x60}
      - {series: 'router_objectives_met_total{job="r"}', values: 0+100x60}
      - {series: 'router_requests_total{job="kvrouter-replay",outcome="failed"}', values: 0+100x60}
      - {series: 'router_objectives_met_total{job="kvrouter-replay"}', values: 0x60}
    alert_rule_test:
      - {eval_time: 50m, alertname: RouterObjectivesBurningFast}
      - {eval_time: 50m, alertname: RouterObjectivesBurningSlowly}

  - name: a pool at zero matters only with demand
    interval: 1m
    input_series:
      - {series: 'router_pool_healthy_replicas{job="r",pool="long"}', values: 0x10}
      - {series: 'router_pool_demand{job="r",pool="long"}', values: 1x10}
      - {series: 'router_pool_healthy_replicas{job="r",pool="idle"}', values: 0x10}
      - {series: 'router_pool_demand{job="r",pool="idle"}', values: 0x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: RouterPoolUnserved}
      - eval_time: 6m
        alertname: RouterPoolUnserved
        exp_alerts:
          - exp_labels: {severity: page, job: r, pool: long}
            exp_annotations:
              summary: Pool long has demand but no healthy replica.
              description: Run `router status` to see why each is down.

  - name: KV pressure is of a pool, not of one replica
    interval: 1m
    input_series:
      - {series: 'router_replica_kv_usage{job="r",pool="long",replica="a"}', values: 0.95x20}
      - {series: 'router_replica_kv_usage{job="r",pool="short",replica="b"}', values: 0.99x20}
      - {series: 'router_replica_kv_usage{job="r",pool="short",replica="c"}', values: 0.3x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: RouterKVPressure}
      - eval_time: 11m
        alertname: RouterKVPressure
        exp_alerts:
          - exp_labels: {severity: ticket, job: r, pool: long}
            exp_annotations:
              summary: The KV caches of pool long are 95% full.
              description: Requests will wait or be preempted. Add replicas, or move long contexts to FP8.

  - name: only a healthy replica can lose its signal
    interval: 1m
    input_series:
      - {series: 'router_replica_state{job="r",pool="p",replica="a",state="healthy"}', values: 1x20}
      - {series: 'router_replica_kv_usage{job="r",pool="p",replica="a"}', values: 0.5x4 stale}
      - {series: 'router_replica_state{job="r",pool="p",replica="b",state="healthy"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 12m, alertname: RouterReplicaSignalLost}
      - eval_time: 16m
        alertname: RouterReplicaSignalLost
        exp_alerts:
          - exp_labels: {severity: ticket, job: r, pool: p, replica: a}
            exp_annotations:
              summary: Replica a of pool p reports no KV usage.
              description: Routing relies on the router's own counts. Run `router check` to see what is missing.

  - name: one restart is no flapping
    interval: 1m
    input_series:
      - {series: 'router_replica_state{job="r",pool="p",replica="a",state="down"}', values: 0 1 0 1 0x30}
      - {series: 'router_replica_state{job="r",pool="p",replica="b",state="down"}', values: 0 1 1 0x30}
    alert_rule_test:
      - eval_time: 5m
        alertname: RouterReplicaFlapping
        exp_alerts:
          - exp_labels: {severity: ticket, job: r, pool: p, replica: a}
            exp_annotations:
              summary: Replica a of pool p keeps going down.
              description: Drain it, and see whether `router quarantine` lists a request that kills replicas.
      - {eval_time: 25m, alertname: RouterReplicaFlapping}

  - name: a refused file, until it is mended
    interval: 1m
    input_series:
      - {series: 'router_last_reload_ok{job="r",instance="g"}', values: 1 0x7 1x5}
    alert_rule_test:
      - eval_time: 7m
        alertname: RouterReloadFailed
        exp_alerts:
          - exp_labels: {severity: ticket, job: r, instance: g}
            exp_annotations:
              summary: Gateway g refused its new configuration.
              description: It runs on the old one, but would not restart. Run `router check --offline` on the file.
      - {eval_time: 10m, alertname: RouterReloadFailed}

  - name: a source that fails for long, but not one that is restarted
    interval: 1m
    input_series:
      - {series: 'router_discovery_ok{job="r",instance="g",pool="long"}', values: 1 0x7}
      - {series: 'router_discovery_ok{job="r",instance="g",pool="short"}', values: 1x5 0x2}
    alert_rule_test:
      - eval_time: 7m
        alertname: RouterDiscoveryFailing
        exp_alerts:
          - exp_labels: {severity: ticket, job: r, instance: g, pool: long}
            exp_annotations:
              summary: Gateway g cannot discover the replicas of pool long.
              description: It keeps the last good list, but misses new replicas. Its log has the cause.

  - name: silence
    interval: 1m
    input_series:
      - {series: 'router_queue_length{job="r"}', values: 0x5 stale}
    alert_rule_test:
      - {eval_time: 8m, alertname: RouterMetricsAbsent}
      - eval_time: 12m
        alertname: RouterMetricsAbsent
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: No gateway's metrics are arriving.
              description: Either every gateway is down, or the scrape or the collector is.
