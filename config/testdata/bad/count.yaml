pools: [{name: a, backends: ["http://a:8000"]}]
limits:
  queue: 4,096
# error: router.yaml:3: limits.queue: "4,096" must be a whole number in plain digits, such as 4096
