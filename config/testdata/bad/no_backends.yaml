pools:
  - name: a
# error: router.yaml:2: pools[0].backends: lists no replica; add a URL such as "http://gpu-1:8000", or use file, dns or kubernetes: {service: NAME}
