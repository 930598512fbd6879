pools: [{name: a, backends: ["http://a:8000"]}]
routing:
  policy: ${ADMIN_TOKEN}
# error: router.yaml:3: routing.policy: "${ADMIN_TOKEN}" is not a policy; use one of: cost, round-robin, least-requests
