pools: [{name: a, backends: ["http://a:8000"]}]
admin:
  token:
# error: router.yaml:3: admin.token: has no value; give it one or remove it
