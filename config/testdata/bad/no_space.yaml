pools: [{name: a, backends: ["http://a:8000"]}]
admin: {"token:hunter2"}
# error: router.yaml:2: admin.token: needs a space after the colon
