pools: [{name: a, backends: ["http://a:8000"]}]
limits: {body: 2GiB}
# error: router.yaml:2: limits.body_memory: 1073741824 bytes cannot hold one body of limits.body, 2147483648 bytes; raise it
