pools: [{name: a, backends: ["http://a:8000"]}]
tenants:
  - name: t
    keys: [k]
    priority: bach
# error: router.yaml:5: tenants[0].priority: "bach" is not a priority; did you mean "batch"?
