pools: [{name: a, backends: ["http://a:8000"]}]
colour: red
# error: router.yaml:2: colour: unknown key; use one of: admin, aliases, failover, limits, listen, pools, routing, tenants, timeouts, version
