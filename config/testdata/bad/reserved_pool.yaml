pools:
  - backends: ["http://a"]
  - name: fp8
    backends: ["http://b"]
# error: router.yaml:3: pools[1].name: "fp8" is taken by the replicas of the pool that has no name; name that pool
