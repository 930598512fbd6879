pools: [{name: a, backends: ["http://a:8000"]}]
tenants:
  - name: t
    keys: [""]
# error: router.yaml:4: tenants[0].keys[0]: is empty
