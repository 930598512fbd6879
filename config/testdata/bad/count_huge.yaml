pools: [{name: a, backends: ["http://a:8000"]}]
limits: {queue: 99999999999}
# error: router.yaml:2: limits.queue: "99999999999" is too large
