pools: [{name: a, backends: ["http://a:8000"]}]
tenants: [{name: t, keys: a, hunter2}]
# error: router.yaml:2: tenants[0].<hidden>: unknown key; use one of: isolate_cache, keys, keys_file, max_concurrency, models, name, pools, precision, priority, requests_per_minute, slo, tokens_per_day, tokens_per_minute, tokens_per_month
