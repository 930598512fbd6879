pools: [{name: a, backends: ["http://a:8000"]}]
routing:
  spill: ${ADMIN_TOKEN}
# error: router.yaml:3: routing.spill: "${ADMIN_TOKEN}" must be true or false
