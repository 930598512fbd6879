pools:
  - name: a
    backends: ["http://a"]
  - name: a
    backends: ["http://b"]
# error: router.yaml:4: pools[1].name: "a" is already the name at pools[0].name; choose another
