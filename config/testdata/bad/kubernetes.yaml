pools:
  - name: a
    kubernetes: {service: llama}
# error: router.yaml:3: pools[0].kubernetes: discovery is not available: only "backends" is supported; list the replicas' URLs there
