pools: [{name: a, backends: ["http://a:8000"]}]
tenants:
  - name: t
    keys: [k]
  - name: t
    keys: [l]
# error: router.yaml:5: tenants[1].name: "t" is already the name at tenants[0].name; choose another
