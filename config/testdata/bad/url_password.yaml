pools:
  - name: a
    backends: ["http://me:hunter2@a"]
# error: router.yaml:3: pools[0].backends[0]: "http://…a" must have no user, password or query; a key goes in the pool's api_key
