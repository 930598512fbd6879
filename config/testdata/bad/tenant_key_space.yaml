pools: [{name: a, backends: ["http://a:8000"]}]
tenants:
  - name: t
    keys: [Bearer hunter2]
# error: router.yaml:4: tenants[0].keys[0]: must be printable ASCII without spaces; leave out "Bearer", and give each key an entry of its own
