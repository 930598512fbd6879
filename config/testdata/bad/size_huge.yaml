pools: [{name: a, backends: ["http://a:8000"]}]
limits: {body: 9999999TiB}
# error: router.yaml:2: limits.body: "9999999TiB" is too large
