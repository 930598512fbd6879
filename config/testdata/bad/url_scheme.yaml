pools:
  - name: a
    backends: ["grpc://a"]
# error: router.yaml:3: pools[0].backends[0]: "grpc://a" must begin with http:// or https://
