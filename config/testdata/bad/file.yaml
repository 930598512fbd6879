pools:
  - name: a
    file: replicas.txt
# error: router.yaml:3: pools[0].file: discovery is not available: only "backends" is supported; list the replicas' URLs there
