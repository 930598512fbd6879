pools: [{name: a, backends: ["http://a:8000"]}]
admin:
  token:hunter2
# error: router.yaml:2: admin: must be a section of "key: value" lines, with a space after each colon
