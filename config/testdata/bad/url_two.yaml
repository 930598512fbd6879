pools:
  - name: a
    backends: ["http://a,http://b"]
# error: router.yaml:3: pools[0].backends[0]: "http://a,http://b" must be one URL; give each replica an entry or a flag of its own
