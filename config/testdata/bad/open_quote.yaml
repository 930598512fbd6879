pools: [{name: a, backends: ["http://a:8000"]}]
admin:
  token: "hunter2
# error: router.yaml:3: not valid YAML: could not find end character of double-quoted text; check the indentation, quotes and brackets
