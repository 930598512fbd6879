pools: [{name: a, backends: ["http://a:8000"]}]
routing:
policy: cost
# error: router.yaml:3: policy: unknown key here; did you mean routing.policy? Check the indentation
