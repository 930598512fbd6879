pools: [{name: a, backends: ["http://a:8000"]}]
admin:
  token: !hunter2 x
# error: router.yaml:3: admin.token: has a YAML tag; put quotes around text that begins with "!"
