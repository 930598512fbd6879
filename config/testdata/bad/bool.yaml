pools: [{name: a, backends: ["http://a:8000"]}]
routing: {spill: maybe}
# error: router.yaml:2: routing.spill: "maybe" must be true or false
