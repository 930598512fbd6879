pools: [{name: a, backends: ["http://a:8000"]}]
admin:
  token: *hunter2
# error: router.yaml:3: admin.token: refers to an anchor that does not exist; put quotes around text that begins with "*"
