pools: [{name: a, backends: ["http://a:8000"]}]
tenants:
  - name: t
    keys: [hunter2]
  - name: u
    keys: [hunter2]
# error: router.yaml:6: tenants[1].keys[0]: is the same key as tenants[0].keys[0]; a key belongs to one tenant, once
