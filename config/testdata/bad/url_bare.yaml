pools:
  - name: a
    backends: ["gpu-1:8000"]
# error: router.yaml:3: pools[0].backends[0]: "gpu-1:8000" must begin with http:// or https://
