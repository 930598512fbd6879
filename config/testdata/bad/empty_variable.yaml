pools: [{name: a, backends: ["http://a:8000"]}]
admin:
  token: ${EMPTY}
# error: router.yaml:3: admin.token: the environment variable EMPTY is empty
