pools: [{name: a, backends: ["http://a:8000"]}]
limits: {body: 64M}
# error: router.yaml:2: limits.body: "64M" is ambiguous; write MiB for powers of 1024 or MB for powers of 1000
