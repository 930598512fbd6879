pools: [{name: a, backends: ["http://a:8000"]}]
timeouts: {stall: 60}
# error: router.yaml:2: timeouts.stall: "60" needs a unit: ms, s, m or h
