pools: [{name: a, backends: ["http://a:8000"]}]
timeouts: {stall: soon}
# error: router.yaml:2: timeouts.stall: "soon" must be a duration, such as 50ms, 30s, 5m or 1h
