pools: [{dns: "192.0.2.1:8000"}]
# error: router.yaml:1: pools[0].dns: "192.0.2.1:8000" is an address, not a name; list it in backends
