pools: [{name: a, backends: ["http://a:8000"]}]
tenants: [{name: t, keys: a, hunter2}]
# error: router.yaml:2: tenants[0].<hidden>: unknown key; use one of: keys, max_concurrency, name, precision, priority
