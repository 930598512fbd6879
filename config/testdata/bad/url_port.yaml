pools:
  - name: a
    backends: ["http://a:80000"]
# error: router.yaml:3: pools[0].backends[0]: "http://a:80000" is not a URL such as "http://gpu-1:8000"
