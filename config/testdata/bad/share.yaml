pools: [{name: a, backends: ["http://a:8000"]}]
failover: {retry_budget: 20}
# error: router.yaml:2: failover.retry_budget: "20" must be a share from 0 to 1, such as 0.2
