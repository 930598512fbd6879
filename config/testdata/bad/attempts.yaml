pools: [{name: a, backends: ["http://a:8000"]}]
failover: {attempts: 0}
# error: router.yaml:2: failover.attempts: "0" must be above 0
