pools: [{name: a, backends: ["http://a:8000"]}]
routing: {policy: round_robn}
# error: router.yaml:2: routing.policy: "round_robn" is not a policy; did you mean "round-robin"?
