pools: [{name: a, backends: ["http://a:8000"]}]
timeouts: {connect: 0s}
# error: router.yaml:2: timeouts.connect: "0s" must be above 0
