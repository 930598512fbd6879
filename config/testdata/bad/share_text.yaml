pools: [{name: a, backends: ["http://a:8000"]}]
failover: {retry_budget: some}
# error: router.yaml:2: failover.retry_budget: "some" must be a share, such as 0.2 or 20%
