pools: [{dns: "http://me:canary@llama:8000"}]
# error: router.yaml:1: pools[0].dns: "http://…llama:8000" must have no user, password or query; a key goes in the pool's api_key
