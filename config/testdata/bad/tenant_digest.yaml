pools: [{name: a, backends: ["http://a:8000"]}]
tenants: [{name: t, keys: ["sha256:abc"]}]
# error: router.yaml:2: tenants[0].keys[0]: must have 64 hexadecimal digits after sha256:
