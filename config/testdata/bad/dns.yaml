pools:
  - name: a
    dns: llama.internal
# error: router.yaml:3: pools[0].dns: discovery is not available: only "backends" is supported; list the replicas' URLs there
