pools: [{name: a, backends: ["http://a:8000"]}]
tenants:
  - keys: [hunter2]
# error: router.yaml:3: tenants[0].name: is missing; every tenant needs a name
