pools: [{name: a, backends: ["http://a:8000"]}]
tenants:
  - name: t
# error: router.yaml:3: tenants[0].keys: lists no key; add one, such as ["${SEARCH_KEY}"]
