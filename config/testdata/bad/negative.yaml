pools: [{name: a, backends: ["http://a:8000"]}]
limits: {queue: -1}
# error: router.yaml:2: limits.queue: "-1" must not be negative
