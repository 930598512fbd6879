pools: [{name: a, backends: ["http://a:8000"]}]
tenants: [{name: t, keys: [k, "sha256:8254c329a92850f6d539dd376f4816ee2764517da5e0235514af433164480d7a"]}]
# error: router.yaml:2: tenants[0].keys[1]: is the same key as tenants[0].keys[0]; a key belongs to one tenant, once
