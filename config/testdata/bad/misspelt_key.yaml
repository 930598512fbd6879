pools: [{name: a, backends: ["http://a:8000"]}]
routing:
  polcy: cost
# error: router.yaml:3: routing.polcy: unknown key; did you mean "policy"?
