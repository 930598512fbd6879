routing: {spill: false}
# error: router.yaml: pools: no replica is given; pass --backend URL, or list pools with their backends in a configuration file
