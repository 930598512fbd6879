pools: [{name: a, backends: ["http://a:8000"]}]
colour: red
# error: router.yaml:2: colour: unknown key; use one of: admin, aliases, cluster, cors, failover, limits, listen, pools, routing, tenants, timeouts, tls, usage, version
