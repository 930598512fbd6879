pools:
  - name: a
    backends: ["http://a/v1/chat/completions"]
# error: router.yaml:3: pools[0].backends[0]: "http://a/v1/chat/completions" names one route of the API; end it before /v1
