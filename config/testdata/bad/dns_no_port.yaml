pools: [{dns: llama.internal}]
# error: router.yaml:1: pools[0].dns: "llama.internal" needs the replicas' port, such as ":8000"
