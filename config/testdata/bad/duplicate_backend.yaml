pools:
  - name: a
    backends: ["http://a"]
  - name: b
    backends: ["http://A:80/v1/"]
# error: router.yaml:5: pools[1].backends[0]: "http://A:80" is listed twice, first at router.yaml:3: pools[0].backends[0]; keep one
