pools: [{name: a, backends: ["http://a:8000"]}]
admin:
  token: ${ABSENT}
# error: router.yaml:3: admin.token: the environment variable ABSENT is not set
